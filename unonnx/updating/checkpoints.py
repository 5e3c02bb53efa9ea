"""A .safetensors or .bpk file, read one tensor at a time."""

import json
import math
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import cbor2
import numpy as np

from unonnx.codegen.bundle.weights import BURNPACK_ALIGNMENT, BURNPACK_MAGIC, dtype_code
from unonnx.codegen.ir.dtypes import SUPPORTED, Array, DType
from unonnx.errors import UsageError
from unonnx.locations import LFS_POINTER

_DTYPES = {dtype_code(dtype): dtype for dtype in SUPPORTED}
_MAX_INDEX_BYTES = 100_000_000


@dataclass(frozen=True)
class Entry:
    file: Path
    offset: int
    dtype: DType
    shape: tuple[int, ...]

    def load(self) -> Array:
        count = math.prod(self.shape)
        return np.fromfile(self.file, self.dtype, count, offset=self.offset).reshape(self.shape)


def read_checkpoint(path: Path) -> dict[str, Entry]:
    """Raises UsageError. Neither format's own library reads bfloat16 into NumPy piece by piece."""
    try:
        with path.open("rb") as file:
            head = file.read(32)
            if head.startswith(LFS_POINTER):
                raise ValueError("it is a Git LFS pointer; fetch it with `git lfs pull`")
            if head.startswith((b"PK\x03\x04", b"\x80\x02\x8a")):
                raise ValueError(
                    "it is a pickle, which is never loaded; save the model with "
                    "safetensors.torch.save_file(model.state_dict(), FILE)"
                )
            read = _burnpack if head.startswith(BURNPACK_MAGIC) else _safetensors
            index, start = read(file, head)
        return {key: _entry(path, start, key, fields) for key, fields in index.items()}
    except OSError as error:
        raise UsageError(f"Can't read {path.name}: {error.strerror}.") from None
    except (AttributeError, LookupError, RecursionError, TypeError, struct.error, cbor2.CBORError):
        raise UsageError(f"Can't use {path.name}: its list of tensors is damaged.") from None
    except ValueError as error:
        raise UsageError(f"Can't use {path.name}: {error}.") from None


def _safetensors(file: BinaryIO, head: bytes) -> tuple[dict[str, Any], int]:
    if head[8:9] != b"{":
        raise ValueError("it is neither a .safetensors nor a .bpk file")
    (size,) = struct.unpack_from("<Q", head)
    index = json.loads(_index(file, 8, size))
    index.pop("__metadata__", None)
    return index, 8 + size


def _burnpack(file: BinaryIO, head: bytes) -> tuple[dict[str, Any], int]:
    (size,) = struct.unpack_from("<I", head, 6)
    end = 10 + size
    return cbor2.loads(_index(file, 10, size))["tensors"], end + -end % BURNPACK_ALIGNMENT


def _index(file: BinaryIO, start: int, size: int) -> bytes:
    file.seek(start)
    if len(index := file.read(min(size, _MAX_INDEX_BYTES))) < size:
        raise ValueError("it is cut short")
    return index


def _entry(path: Path, data_start: int, key: str, fields: dict[str, Any]) -> Entry:
    code = fields["dtype"]
    dtype = _DTYPES.get("BOOL" if isinstance(code, dict) and "Bool" in code else str(code))
    if dtype is None:
        raise ValueError(f"{key!r} has the unsupported type {code}")
    shape, (start, end) = tuple(fields["shape"]), fields["data_offsets"]
    numbers = (*shape, start, end)
    if not isinstance(key, str) or not all(isinstance(n, int) and n >= 0 for n in numbers):
        raise TypeError
    if end - start != math.prod(shape) * dtype.itemsize:
        raise ValueError(f"the data of {key!r} doesn't fit its shape")
    if data_start + end > path.stat().st_size:
        raise ValueError("it is cut short")
    return Entry(path, data_start + start, dtype, shape)
