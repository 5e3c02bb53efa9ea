"""What the translations of this domain share: their samples, and the arrays in their attributes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from unonnx.codegen.ir import ops
from unonnx.codegen.ir.dtypes import FLOAT32, Array, DType
from unonnx.codegen.ir.graph import Invalid, Value
from unonnx.codegen.ir.naming import named

DOMAIN = "ai.onnx.ml"


def as_rows(x: Value) -> Value:
    """A vector is one sample."""
    if x.rank not in (1, 2):
        raise Invalid(f"its input has rank {x.rank}, not 1 or 2")
    return ops.with_rank(x, 2)


def array_of(numbers: Sequence[float], tensor: Value | None = None) -> Array:
    """An attribute that newer opsets may give as a tensor, to have it in float64."""
    if tensor is None:
        return np.array(numbers, np.float64)
    assert tensor.constant
    return tensor.constant.load().ravel()


def weight(data: Any, name: str, dtype: DType = FLOAT32) -> Value:
    """A constant for the weights file, however small it is. Training may change one of floats."""
    value = ops.constant(data, dtype, name)
    assert value.constant
    value.constant.is_weight = True
    return value


def table(data: Any, name: str, dtype: DType | None = None) -> Value:
    """A constant that stays fixed. A small one is written in the source, under its name."""
    return named(ops.constant(data, dtype, name), name)


def matrix_of(numbers: Sequence[float], rows: int, name: str) -> Array:
    if rows < 1 or not numbers or len(numbers) % rows:
        raise Invalid(f"its {len(numbers)} {name} don't make {rows} rows")
    return np.array(numbers, np.float32).reshape(rows, -1)


def look_up(entries: Array, positions: Value, name: str) -> Value:
    return ops.take(table(entries, name), positions, 0)
