"""Write weights files one tensor at a time, so that memory doesn't follow the model's size."""

import hashlib
import json
import math
import struct
from collections import deque
from collections.abc import Iterator, Mapping, Set
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cbor2
import numpy as np
from numpy.typing import NDArray

from unonnx.codegen.emit.fields import Stored
from unonnx.codegen.ir.dtypes import BFLOAT16, BOOL, FLOAT16, DType
from unonnx.codegen.ir.graph import Value
from unonnx.options import Target

_Piece = bytes | memoryview

_BURNPACK_ALIGNMENT = 256
_WORTH_A_THREAD_BYTES = 2**18
_BACKLOG_BYTES = 2**25
_BAND_ROWS = 128


def dtype_code(dtype: DType) -> str:
    """F32, I64, U8 and so on, as both formats and Burn spell them."""
    special = {BOOL: "BOOL", BFLOAT16: "BF16"}
    return special.get(dtype) or f"{dtype.kind.upper()}{dtype.itemsize * 8}"


def _shape(stored: Stored) -> list[int]:
    shape = [size for size in stored.value.shape if isinstance(size, int)]
    return shape[::-1] if stored.is_transposed else shape


def _dtype(stored: Stored, halved: Set[Value]) -> DType:
    return FLOAT16 if stored.value in halved else stored.value.dtype


def _layout(
    tensors: Mapping[str, Stored], halved: Set[Value], alignment: int
) -> dict[str, dict[str, Any]]:
    entries, end = {}, 0
    for name, stored in tensors.items():
        start = end + -end % alignment
        end = start + math.prod(_shape(stored)) * _dtype(stored, halved).itemsize
        dtype = dtype_code(_dtype(stored, halved))
        entries[name] = {"dtype": dtype, "shape": _shape(stored), "data_offsets": [start, end]}
    return entries


def _transposed(matrix: NDArray[Any]) -> NDArray[Any]:
    """Copied in bands of rows that stay in the cache, which halves the time for a large one."""
    result = np.empty(matrix.shape[::-1], matrix.dtype)
    for at in range(0, len(matrix), _BAND_ROWS):
        result[..., at : at + _BAND_ROWS] = matrix[at : at + _BAND_ROWS].T
    return result


def _data(
    tensors: Mapping[str, Stored], halved: Set[Value], entries: dict[str, Any]
) -> Iterator[_Piece]:
    written = 0
    for name, stored in tensors.items():
        assert stored.value.constant
        array = stored.value.constant.load().astype(_dtype(stored, halved), copy=False)
        start, end = entries[name]["data_offsets"]
        yield bytes(start - written)
        array = _transposed(array) if stored.is_transposed else np.ascontiguousarray(array)
        yield array.reshape(-1).view(np.uint8).data
        written = end


def _safetensors(tensors: Mapping[str, Stored], halved: Set[Value]) -> Iterator[_Piece]:
    # The format allows no gaps, so wide elements go first to keep every tensor aligned.
    ordered = dict(sorted(tensors.items(), key=lambda item: -_dtype(item[1], halved).itemsize))
    entries = _layout(ordered, halved, 1)
    header = json.dumps({"__metadata__": {"format": "pt"}, **entries}).encode()
    header += b" " * (-len(header) % 8)
    yield struct.pack("<Q", len(header)) + header
    yield from _data(ordered, halved, entries)


def _burnpack(tensors: Mapping[str, Stored], halved: Set[Value]) -> Iterator[_Piece]:
    """A 10-byte header, a CBOR index, and each tensor at a multiple of 256 bytes."""
    ordered = dict(sorted(tensors.items()))
    entries = _layout(ordered, halved, _BURNPACK_ALIGNMENT)
    for entry in entries.values():
        entry["shape"] = entry["shape"] or [1]  # Burn has no rank 0.
        if entry["dtype"] == "BOOL":
            entry["dtype"] = {"Bool": "Native"}
    index = cbor2.dumps({"tensors": entries})
    header = struct.pack("<4sHI", b"NRUB", 1, len(index)) + index
    yield header + bytes(-len(header) % _BURNPACK_ALIGNMENT)
    yield from _data(ordered, halved, entries)


_FILES = {"pytorch": ("weights.safetensors", _safetensors), "burn": ("model.bpk", _burnpack)}


def _is_backlog(hashing: deque[tuple[Future[None], int]]) -> bool:
    """Counted in bytes, so that a run of small tensors doesn't leave the hash without work."""
    return len(hashing) > 2 and sum(size for _, size in hashing) > _BACKLOG_BYTES


def write_weights(
    out: Path, target: Target, tensors: Mapping[str, Stored], halved: Set[Value]
) -> dict[str, str]:
    """Returns the file's SHA-256 by its name. That takes as long as writing, so both go at once."""
    name, pieces = _FILES[target]
    digest = hashlib.sha256()
    hashing: deque[tuple[Future[None], int]] = deque()
    with (out / name).open("wb") as file, ThreadPoolExecutor(1) as background:
        for piece in pieces(tensors, halved):
            if hashing or len(piece) >= _WORTH_A_THREAD_BYTES:
                hashing.append((background.submit(digest.update, piece), len(piece)))
            else:
                digest.update(piece)
            file.write(piece)
            # A piece stays in memory until it is hashed.
            while hashing and (hashing[0][0].done() or _is_backlog(hashing)):
                hashing.popleft()[0].result()
    return {name: digest.hexdigest()}
