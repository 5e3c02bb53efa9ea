"""Write weights files one tensor at a time, so that memory doesn't follow the model's size."""

import json
import math
import struct
from collections.abc import Mapping, Set
from pathlib import Path
from typing import Any, BinaryIO

import cbor2
import numpy as np

from unonnx.codegen.emit.fields import Stored
from unonnx.codegen.ir.dtypes import BFLOAT16, BOOL, FLOAT16, DType
from unonnx.codegen.ir.graph import Value

_BURNPACK_ALIGNMENT = 256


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


def _write_data(
    file: BinaryIO, tensors: Mapping[str, Stored], halved: Set[Value], entries: dict[str, Any]
) -> None:
    base = file.tell()
    for name, stored in tensors.items():
        assert stored.value.constant
        array = stored.value.constant.load().astype(_dtype(stored, halved), copy=False)
        file.write(bytes(base + entries[name]["data_offsets"][0] - file.tell()))
        flat = np.ascontiguousarray(array.T if stored.is_transposed else array).reshape(-1)
        file.write(flat.view(np.uint8).data)


def write_safetensors(path: Path, tensors: Mapping[str, Stored], halved: Set[Value]) -> None:
    # The format allows no gaps, so wide elements go first to keep every tensor aligned.
    ordered = dict(sorted(tensors.items(), key=lambda item: -_dtype(item[1], halved).itemsize))
    entries = _layout(ordered, halved, 1)
    header = json.dumps({"__metadata__": {"format": "pt"}, **entries}).encode()
    header += b" " * (-len(header) % 8)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        _write_data(file, ordered, halved, entries)


def write_burnpack(path: Path, tensors: Mapping[str, Stored], halved: Set[Value]) -> None:
    """A 10-byte header, a CBOR index, and each tensor at a multiple of 256 bytes."""
    ordered = dict(sorted(tensors.items()))
    entries = _layout(ordered, halved, _BURNPACK_ALIGNMENT)
    for entry in entries.values():
        entry["shape"] = entry["shape"] or [1]  # Burn has no rank 0.
        if entry["dtype"] == "BOOL":
            entry["dtype"] = {"Bool": "Native"}
    index = cbor2.dumps({"tensors": entries})
    with path.open("wb") as file:
        file.write(struct.pack("<4sHI", b"NRUB", 1, len(index)) + index)
        file.write(bytes(-file.tell() % _BURNPACK_ALIGNMENT))
        _write_data(file, ordered, halved, entries)
