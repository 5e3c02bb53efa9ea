"""Write weights files one tensor at a time, so that memory doesn't follow the model's size."""

import hashlib
import json
import math
import struct
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cbor2
import numpy as np
from numpy.typing import NDArray

from unonnx.codegen.emit.tensors import Stored
from unonnx.codegen.ir.dtypes import BFLOAT16, BOOL, DType

_Piece = bytes | memoryview

BURNPACK_MAGIC, BURNPACK_ALIGNMENT = b"NRUB", 256
_WORTH_A_THREAD_BYTES = 2**18
_BACKLOG_BYTES = 2**25
_BAND_ROWS = 128


def dtype_code(dtype: DType) -> str:
    """F32, I64, U8 and so on, as both formats and Burn spell them."""
    special = {BOOL: "BOOL", BFLOAT16: "BF16"}
    return special.get(dtype) or f"{dtype.kind.upper()}{dtype.itemsize * 8}"


def _layout(tensors: Mapping[str, Stored], alignment: int) -> dict[str, dict[str, Any]]:
    entries, end = {}, 0
    for name, stored in tensors.items():
        start = end + -end % alignment
        end = start + math.prod(stored.shape) * stored.dtype.itemsize
        dtype = dtype_code(stored.dtype)
        entries[name] = {"dtype": dtype, "shape": stored.shape, "data_offsets": [start, end]}
    return entries


def _transposed(matrix: NDArray[Any]) -> NDArray[Any]:
    """Copied in bands of rows that stay in the cache, which halves the time for a large one."""
    result = np.empty(matrix.shape[::-1], matrix.dtype)
    for at in range(0, len(matrix), _BAND_ROWS):
        result[..., at : at + _BAND_ROWS] = matrix[at : at + _BAND_ROWS].T
    return result


def _data(tensors: Mapping[str, Stored], entries: dict[str, Any]) -> Iterator[_Piece]:
    written = 0
    for name, stored in tensors.items():
        assert stored.value.constant
        array = stored.value.constant.load().astype(stored.dtype, copy=False)
        start, end = entries[name]["data_offsets"]
        yield bytes(start - written)
        array = _transposed(array) if stored.is_transposed else np.ascontiguousarray(array)
        yield array.reshape(-1).view(np.uint8).data
        written = end


def safetensors(tensors: Mapping[str, Stored]) -> Iterator[_Piece]:
    # The format allows no gaps, so wide elements go first to keep every tensor aligned.
    ordered = dict(sorted(tensors.items(), key=lambda item: -item[1].dtype.itemsize))
    entries = _layout(ordered, 1)
    header = json.dumps({"__metadata__": {"format": "pt"}, **entries}).encode()
    header += b" " * (-len(header) % 8)
    yield struct.pack("<Q", len(header)) + header
    yield from _data(ordered, entries)


def burnpack(tensors: Mapping[str, Stored]) -> Iterator[_Piece]:
    """A 10-byte header, a CBOR index, and each tensor at a multiple of 256 bytes."""
    ordered = dict(sorted(tensors.items()))
    entries = _layout(ordered, BURNPACK_ALIGNMENT)
    for entry in entries.values():
        entry["shape"] = entry["shape"] or [1]  # Burn has no rank 0.
        if entry["dtype"] == "BOOL":
            entry["dtype"] = {"Bool": "Native"}
    index = cbor2.dumps({"tensors": entries})
    header = struct.pack("<4sHI", BURNPACK_MAGIC, 1, len(index)) + index
    yield header + bytes(-len(header) % BURNPACK_ALIGNMENT)
    yield from _data(ordered, entries)


def _is_backlog(hashing: deque[tuple[Future[None], int]]) -> bool:
    """Counted in bytes, so that a run of small tensors doesn't leave the hash without work."""
    return len(hashing) > 2 and sum(size for _, size in hashing) > _BACKLOG_BYTES


def write_hashed(file: Path, pieces: Iterable[_Piece]) -> str:
    """Returns the SHA-256. That takes as long as writing, so both go at once."""
    digest = hashlib.sha256()
    hashing: deque[tuple[Future[None], int]] = deque()
    with file.open("wb") as stream, ThreadPoolExecutor(1) as background:
        for piece in pieces:
            if hashing or len(piece) >= _WORTH_A_THREAD_BYTES:
                hashing.append((background.submit(digest.update, piece), len(piece)))
            else:
                digest.update(piece)
            stream.write(piece)
            # A piece stays in memory until it is hashed.
            while hashing and (hashing[0][0].done() or _is_backlog(hashing)):
                hashing.popleft()[0].result()
    return digest.hexdigest()
