"""What the probes wrote down during one run.

The file `events` has the lines `enter MARK` before a probed expression and `leave MARK` after
it. Just before `leave` comes a line for each result: `tensor DTYPE BYTES SIZE...` or `other`.
The tensors' bytes follow each other in the file `values`.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from unonnx.validation.tensors import SAFETENSORS_DTYPES, Array

# Rust names types as safetensors does, and Python as NumPy does.
_DTYPES = SAFETENSORS_DTYPES | {dtype.name: dtype for dtype in SAFETENSORS_DTYPES.values()}


@dataclass(frozen=True)
class Recorded:
    """A tensor that stays on disk until it is needed."""

    file: Path
    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    def load(self) -> Array:
        count = int(np.prod(self.shape))
        return np.fromfile(self.file, self.dtype, count, offset=self.offset).reshape(self.shape)


@dataclass(frozen=True)
class Journal:
    calls: list[tuple[int, list[Recorded | None]]] = field(default_factory=list)
    """Each mark that was passed, with its results."""
    unfinished: int | None = None
    """The innermost mark that was entered and never left."""


def read_journal(folder: Path) -> Journal:
    if not (folder / "events").exists():
        return Journal()
    calls: list[tuple[int, list[Recorded | None]]] = []
    results: list[Recorded | None] = []
    entered: list[int] = []
    offset = 0
    # A crash may have cut the last line short.
    for line in (folder / "events").read_text().split("\n")[:-1]:
        match line.split():
            case ["enter", mark]:
                entered.append(int(mark))
            case ["leave", _]:
                calls.append((entered.pop(), results))
                results = []
            case ["tensor", dtype, size, *sizes]:
                shape = tuple(map(int, sizes))
                known = _DTYPES.get(dtype)
                results.append(
                    None if known is None else Recorded(folder / "values", offset, known, shape)
                )
                offset += int(size)
            case _:
                results.append(None)
    return Journal(calls, entered[-1] if entered else None)
