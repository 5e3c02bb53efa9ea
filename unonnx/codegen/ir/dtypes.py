"""The element types that generated code can hold."""

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = NDArray[Any]

BOOL: DType = np.dtype(np.bool_)
INT8: DType = np.dtype(np.int8)
INT16: DType = np.dtype(np.int16)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
UINT8: DType = np.dtype(np.uint8)
UINT16: DType = np.dtype(np.uint16)
UINT32: DType = np.dtype(np.uint32)
UINT64: DType = np.dtype(np.uint64)
FLOAT16: DType = np.dtype(np.float16)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
# Equal to FLOAT32 in all but `is_pinned`: it stays float32 when the model is cast as a whole.
PINNED: DType = np.dtype(np.float32, metadata={"is_pinned": True})

HALVES = (FLOAT16, BFLOAT16)
FLOATS = (*HALVES, FLOAT32, FLOAT64)
SIGNED = (INT8, INT16, INT32, INT64)
UNSIGNED = (UINT8, UINT16, UINT32, UINT64)
INTEGERS = (*SIGNED, *UNSIGNED)
SUPPORTED = (BOOL, *INTEGERS, *FLOATS)


def is_pinned(dtype: DType) -> bool:
    return dtype.metadata is not None


def lowest(dtype: DType) -> float:
    """The identity of a maximum."""
    if dtype in INTEGERS:
        return int(np.iinfo(dtype).min)
    return False if dtype == BOOL else -np.inf


def highest(dtype: DType) -> float:
    """The identity of a minimum."""
    if dtype in INTEGERS:
        return int(np.iinfo(dtype).max)
    return True if dtype == BOOL else np.inf
