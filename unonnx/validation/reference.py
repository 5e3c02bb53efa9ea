"""Runs the original model, to say what the right outputs are.

It runs in a helper process, since onnxruntime hangs or aborts on some inputs.
"""

import itertools
import weakref
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import onnx

from unonnx.processes.failures import HostFailed, fault_in_text
from unonnx.processes.helper import Died, Helper, Overdue
from unonnx.validation import room
from unonnx.validation.deadlines import Deadlines
from unonnx.validation.errors import NotRun, OutOfTime
from unonnx.validation.tensors import Tensors

Library = Literal["onnxruntime", "onnx.reference"]

_keys = itertools.count()
# The keys of models that are no longer used. The next request has the helper drop them.
_unused: weakref.WeakKeyDictionary[Helper, list[int]] = weakref.WeakKeyDictionary()


class ReferenceFailed(Exception):
    """The reference can't run the model on these inputs."""


@dataclass(frozen=True)
class _Loading:
    source: str | bytes
    folder: str
    library: Library = "onnxruntime"
    optimize: bool = False
    threads: int = 0
    """0 leaves the number to onnxruntime."""
    coding: dict[str, Any] | None = None
    """For a file with strings or maps: the numbers that stand for them."""


class Reference:
    """A loaded model. Making or running one raises ReferenceFailed, OutOfTime or HostFailed."""

    def __init__(self, helper: Helper, loading: _Loading, deadlines: Deadlines) -> None:
        self._helper, self._loading, self._deadlines = helper, loading, deadlines
        self._key = next(_keys)
        self._unused = _unused.setdefault(helper, [])
        weakref.finalize(self, self._unused.append, self._key)
        self.name = loading.library
        self.seconds = 0.0
        """What the last run took."""
        self._load()

    def run(self, inputs: Tensors, seconds: float | None = None) -> Tensors:
        """`seconds` shortens the deadline."""
        self.get_ready()
        limit = min(seconds or self._deadlines.reference, self._deadlines.reference)
        answer = self._ask("run", limit, inputs=inputs, most_elements=room.most_output_elements())
        if count := answer.get("too_many_elements"):
            raise room.too_many_outputs(count)
        self.seconds = answer["seconds"]
        return dict(answer["outputs"])

    def get_ready(self) -> None:
        """Load the model again, if its helper had to be replaced."""
        if not self._helper.has_started or self._helper.starts != self._loaded_in:
            self._load()

    def beside(self, model: onnx.ModelProto, library: Library | None = None) -> "Reference":
        """A piece or a variant of this model, by default in the same library."""
        source = model.SerializeToString()
        loading = replace(self._loading, source=source, library=library or self.name, coding=None)
        return Reference(self._helper, loading, self._deadlines)

    def optimized(self) -> "Reference":
        """onnxruntime as people deploy it. It shows noise and speed, but never what is right."""
        loading = replace(self._loading, library="onnxruntime", optimize=True, threads=0)
        return Reference(self._helper, loading, self._deadlines)

    def _load(self) -> None:
        answer = self._ask("load", self._deadlines.loading, **vars(self._loading))
        self.onnxruntime_version: str = answer["version"]
        self._loaded_in = self._helper.starts

    def _ask(self, action: str, seconds: float, **request: object) -> dict[str, Any]:
        forget = [self._unused.pop() for _ in range(len(self._unused))]
        try:
            answer = self._helper.ask(
                seconds, action=action, key=self._key, forget=forget, **request
            )
        except Overdue:
            verb = "load" if action == "load" else "finish a run of"
            raise OutOfTime(f"{self.name} did not {verb} the original model", seconds) from None
        except Died as death:
            raise ReferenceFailed(str(death)) from None
        if (error := answer.get("error")) is not None:
            # It writes no file, so such words would be the model's own.
            if (fault := fault_in_text(error)) and fault.cause != "disk_full":
                raise HostFailed(fault)
            raise ReferenceFailed(error)
        return answer


def load_reference(
    model: Path,
    helper: Helper,
    deadlines: Deadlines,
    original: tuple[Path, dict[str, Any]] | None = None,
    threads: int = 0,
) -> Reference:
    """`original` is the file with strings that `model` is the numeric form of, and its coding."""
    loading = _Loading(str(model.absolute()), str(model.absolute().parent), threads=threads)
    file, coding = original or (model, None)
    try:
        return Reference(
            helper, replace(loading, source=str(file.absolute()), coding=coding), deadlines
        )
    except ReferenceFailed as first:
        try:
            # Slow, and wrong on some old opsets, so it is only for what onnxruntime can't load.
            return Reference(helper, replace(loading, library="onnx.reference"), deadlines)
        except ReferenceFailed as second:
            raise NotRun(
                f"No reference can load the model.\nonnxruntime: {first}\nonnx.reference: {second}",
                "check_yourself",
            ) from None
