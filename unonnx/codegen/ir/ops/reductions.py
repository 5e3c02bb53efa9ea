"""Operators that combine elements along axes."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from unonnx.codegen.ir import dims
from unonnx.codegen.ir.builder import Fold, emit, not_empty
from unonnx.codegen.ir.dtypes import BOOL, INT64, Array, DType, highest, lowest
from unonnx.codegen.ir.emptiness import may_be_empty
from unonnx.codegen.ir.graph import Invalid, Value
from unonnx.codegen.ir.ops.elementwise import broadcast_shapes, same_type
from unonnx.codegen.ir.ops.layout import (
    axis_of,
    full,
    merge_sizes,
    squeeze,
    unsqueeze,
    with_size,
)

_REDUCERS: dict[str, Fold] = {
    "sum": np.sum,
    "mean": np.mean,
    "prod": np.prod,
    "reduce_max": np.max,
    "reduce_min": np.min,
    "logsumexp": np.logaddexp.reduce,
}


def reduce(op: str, x: Value, axes: Sequence[int], keep: bool = True) -> Value:
    """`op` is a key of `_REDUCERS`. No axes means no change."""
    over = tuple(sorted({axis_of(axis, x.rank) for axis in axes}))
    if not over:
        return x
    shape = [1 if at in over else n for at, n in enumerate(x.shape) if keep or at not in over]
    if x.size == 0:
        return full(shape, of_nothing(op, x.dtype), x.dtype)

    def fold(a: Array) -> Array:
        return np.asarray(_REDUCERS[op](a, axis=over, keepdims=keep))

    def host(a: Array) -> Array:
        combine = np.frompyfunc(dims.maximum if op == "reduce_max" else dims.minimum, 2, 1)
        for axis in reversed(over):
            a = np.asarray(combine.reduce(a, axis=axis, keepdims=keep), dtype=object)
        return a

    on_host = {"sum": fold, "prod": fold, "mean": None}.get(op, host) if x.dtype != BOOL else host
    return emit(op, [x], x.dtype, shape, fold=fold, host=on_host, axes=over, keep=keep)


def of_nothing(op: str, dtype: DType) -> float:
    """What a reduction gives for no elements. For a mean, that is onnxruntime's choice."""
    extremes = {"reduce_max": lowest(dtype), "reduce_min": highest(dtype)}
    return {**extremes, "prod": 1, "logsumexp": -np.inf}.get(op, 0)


def divide_by_count(x: Value, count: dims.Dim) -> Value:
    """A float tensor over a host integer."""
    return emit("divide_by_count", [x], x.dtype, x.shape, count=count)


def arg_reduce(op: str, x: Value, axis: int, keep: bool = True) -> Value:
    """`op` is "argmax" or "argmin". Ties give the first position."""
    axis = axis_of(axis, x.rank)
    shape = with_size(x.shape, axis, *[1] * keep)
    if not may_be_empty(*shape):
        not_empty(x.shape[axis])
    fold = np.argmax if op == "argmax" else np.argmin
    return emit(op, [x], INT64, shape, fold=lambda a: fold(a, axis), axis=axis, keep=keep)


def cumulative(op: str, x: Value, axis: int) -> Value:
    """`op` is "cumsum", "cumprod" or "logcumsumexp"."""
    axis = axis_of(axis, x.rank)
    running: dict[str, Fold] = {"cumsum": np.cumsum, "cumprod": np.cumprod}
    fold = partial(running[op], axis=axis) if op in running else None
    return emit(op, [x], x.dtype, x.shape, fold=fold, axis=axis)


def softmax(x: Value, axis: int, log: bool = False) -> Value:
    op = "log_softmax" if log else "softmax"
    return emit(op, [x], x.dtype, x.shape, axis=axis_of(axis, x.rank))


def normalize(x: Value, axis: int, epsilon: float) -> Value:
    """`x` over its Euclidean length along `axis`, or over `epsilon` if that is more."""
    return emit("normalize", [x], x.dtype, x.shape, axis=axis, epsilon=epsilon)


def matmul(a: Value, b: Value) -> Value:
    """As `numpy.matmul`. The node's operands have two axes or more."""
    same_type(a, b)
    if not a.rank or not b.rank:
        raise Invalid("a matrix product needs operands of rank 1 or more")
    if b.rank == 1:
        return squeeze(matmul(a, unsqueeze(b, 1)), -1)
    if a.rank == 1:
        return squeeze(matmul(unsqueeze(a, 0), b), -2)
    inner = merge_sizes(a.shape[-1], b.shape[-2])
    shape = (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    if inner == 0:
        return full(shape, 0, a.dtype)
    return emit("matmul", [a, b], a.dtype, shape)


def einsum(operands: Sequence[Value], terms: Sequence[str], result: str) -> Value:
    """Each term has one ASCII letter for each axis of its operand. Sizes of 1 broadcast."""
    same_type(*operands)
    sizes: dict[str, dims.Dim] = {}
    for x, term in zip(operands, terms, strict=True):
        for letter, size in zip(term, x.shape, strict=True):
            merge_sizes(size, x.shape[term.index(letter)])
            (sizes[letter],) = broadcast_shapes((sizes.get(letter, 1),), (size,))
    shape, dtype = [sizes[letter] for letter in result], operands[0].dtype
    if 0 in sizes.values():
        return full(shape, 0, dtype)
    return emit("einsum", operands, dtype, shape, equation=f"{','.join(terms)}->{result}")


def determinant(x: Value) -> Value:
    """Of the square matrices in the last two axes."""
    if x.rank < 2:
        raise Invalid(f"its input has rank {x.rank}, not 2 or more")
    if merge_sizes(*x.shape[-2:]) == 0:
        return full(x.shape[:-2], 1, x.dtype)
    return emit("determinant", [x], x.dtype, x.shape[:-2])


def inverse(x: Value) -> Value:
    """Of the square matrices in the last two axes. A singular one gives infinities or NaN."""
    if x.rank < 2:
        raise Invalid(f"its input has rank {x.rank}, not 2 or more")
    return x if merge_sizes(*x.shape[-2:]) == 0 else emit("inverse", [x], x.dtype, x.shape)
