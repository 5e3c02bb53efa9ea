"""Named arrays, and the files that hold them."""

from collections.abc import Mapping
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from unonnx.report import TensorType

Array = NDArray[Any]
Tensors = dict[str, Array]

# safetensors' own NumPy loader lacks the types that come from ml_dtypes.
SAFETENSORS_DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(np.bool_),
    "BF16": np.dtype(ml_dtypes.bfloat16),
    **{f"F{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{f"I{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"U{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
}
SUPPORTED_DTYPES = frozenset(SAFETENSORS_DTYPES.values())


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "f" or dtype == ml_dtypes.bfloat16


def type_of(array: Array) -> TensorType:
    return TensorType(dtype=array.dtype.name, shape=list(array.shape))


def contiguous(array: Array) -> Array:
    # Not np.ascontiguousarray, which turns rank 0 into rank 1.
    return np.asarray(array, order="C")


def item_name(sequence: str, position: int) -> str:
    return f"{sequence}[{position}]"


def items_of(sequence: str, tensors: Mapping[str, Array]) -> list[Array]:
    names = takewhile(tensors.__contains__, (item_name(sequence, at) for at in count()))
    return [tensors[name] for name in names]


def flattened(values: Mapping[str, Array | list[Array] | None]) -> Tensors:
    """A sequence becomes `NAME[0]`, `NAME[1]` and so on, and an empty optional is left out."""
    tensors: Tensors = {}
    for name, value in values.items():
        if isinstance(value, list):
            tensors |= {item_name(name, at): item for at, item in enumerate(value)}
        elif value is not None:
            tensors[name] = value
    return tensors


def write_safetensors(path: Path, tensors: Mapping[str, Array]) -> None:
    # The library copies each array's memory without looking at its strides.
    safetensors.numpy.save_file({name: contiguous(array) for name, array in tensors.items()}, path)


def read_safetensors(path: Path) -> Tensors:
    """Raises ValueError, naming the cause, for a file that can't be used."""
    try:
        entries = safetensors.deserialize(path.read_bytes())  # type: ignore[no-untyped-call]
    except safetensors.SafetensorError as error:
        raise ValueError(f"it is not a valid .npz or .safetensors file ({error})") from None
    tensors = {}
    for name, entry in entries:
        if (dtype := SAFETENSORS_DTYPES.get(entry["dtype"])) is None:
            raise ValueError(f"{name!r} has the unsupported type {entry['dtype']}")
        tensors[name] = np.frombuffer(entry["data"], dtype).reshape(entry["shape"])
    return tensors
