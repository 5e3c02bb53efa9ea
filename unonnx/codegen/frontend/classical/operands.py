"""What the translations of this domain share: their samples, and the arrays in their attributes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from unonnx.codegen.frontend.stored import Floats
from unonnx.codegen.ir import ops
from unonnx.codegen.ir.derivation import READ, Derived, is_traceable
from unonnx.codegen.ir.dtypes import FLOAT32, Array, DType
from unonnx.codegen.ir.graph import Constant, Invalid, Value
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


def traced(numbers: Sequence[float], tensor: Value | None = None) -> Value:
    """As `array_of`, but a vector that knows its place in the file."""
    if tensor is None:
        tensor = ops.constant(numbers, FLOAT32)
        if isinstance(numbers, Floats) and tensor.constant:
            read = numbers.place | {"dtype": FLOAT32.name, "shape": tensor.shape}
            tensor.constant.load = Derived(tensor.constant.load, READ, read)
    assert tensor.constant
    own = replace(tensor, constant=replace(tensor.constant, is_weight=False))
    return ops.flatten(own)


def titled(value: Value, name: str, is_weight: bool = False) -> Value:
    """A constant, under the name that its field or its variable is to have."""
    assert value.constant
    return named(
        Value(value.dtype, value.shape, constant=Constant(value.constant.load, name, is_weight)),
        name,
    )


def weight(value: Value, name: str) -> Value:
    """A constant that training may change, provided that it can go back into the file."""
    assert value.constant
    return titled(value, name, is_weight=is_traceable(value.constant.load))


def buffer(data: Any, name: str, dtype: DType) -> Value:
    """For the weights file, however small it is. It can't be traced, and so isn't trained."""
    array = np.asarray(data, dtype)
    return Value(dtype, array.shape, constant=Constant(lambda: array, name, is_weight=True))


def table(data: Any, name: str, dtype: DType | None = None) -> Value:
    """A constant that stays fixed. A small one is written in the source, under its name."""
    return titled(ops.constant(data, dtype), name)


def matrix_of(numbers: Value, rows: int, name: str) -> Value:
    (count,) = numbers.shape
    if rows < 1 or not count or count % rows:
        raise Invalid(f"its {count} {name} don't make {rows} rows")
    return ops.reshape(numbers, [rows, count // rows])


def first(numbers: Sequence[float], count: int, name: str) -> Value:
    """onnxruntime passes over any more than it needs."""
    if len(numbers) < count:
        raise Invalid(f"it has {len(numbers)} of the {count} numbers that it needs in {name}")
    return ops.slice(traced(numbers), 0, 0, count)


def look_up(entries: Array, positions: Value, name: str) -> Value:
    return ops.take(table(entries, name), positions, 0)
