"""Operators that read or write by a tensor of indices, which are int64 and never negative."""

from collections.abc import Sequence

import numpy as np

from unonnx.codegen.ir import dims
from unonnx.codegen.ir.builder import FOLD_LIMIT, add_node, emit, from_sizes, host_array
from unonnx.codegen.ir.dims import Dim
from unonnx.codegen.ir.dtypes import BOOL, INT64, Array
from unonnx.codegen.ir.graph import Invalid, Unsupported, Value
from unonnx.codegen.ir.ops.elementwise import broadcast_shapes, cast, same_type, where
from unonnx.codegen.ir.ops.layout import axis_of, index, reshape, with_size
from unonnx.codegen.ir.ranges import is_nonnegative


class LengthUnknown(Unsupported):
    """A translation needs a size to be a number. It could do with each of `lengths`."""

    def __init__(self, size: Dim, lengths: range = range(7)) -> None:
        super().__init__("the length of its sizes, axes or indices is known only at run time")
        self.size, self.lengths = size, lengths


def wrap_indices(indices: Value, size: Dim) -> Value:
    """Indices of any integer type that may count from the end, as the operators here take them."""
    indices = cast(indices, INT64)
    if is_nonnegative(indices):
        return indices
    if indices.constant or indices.sizes is not None:
        return where(indices < 0, indices + size, indices)
    return emit("wrap_indices", [indices], INT64, indices.shape, size=size)


def take(x: Value, indices: Value, axis: int) -> Value:
    """As `numpy.take`: the axes of `indices` replace `axis`."""
    axis = axis_of(axis, x.rank)
    positions, sizes = host_array(indices), x.sizes
    if positions is not None and indices.rank == 0:
        return index(x, axis, positions.item())
    if sizes is not None and indices.constant:
        try:
            return from_sizes(np.take(sizes, indices.constant.load(), axis), x.dtype)
        except IndexError as error:
            raise Invalid(str(error)) from error
    shape = with_size(x.shape, axis, *indices.shape)
    # Looking up fixed rows of a large table is still a use of that table.
    is_table = x.is_weight and dims.less(FOLD_LIMIT, x.size) == 1
    fold = None if is_table else lambda a, i: np.take(a, i, axis)
    return emit("take", [x, indices], x.dtype, shape, fold=fold, axis=axis)


def take_along(x: Value, indices: Value, axis: int) -> Value:
    """As `numpy.take_along_axis`. On the other axes `indices` may be shorter than `x`."""
    axis = axis_of(axis, x.rank)
    if x.rank != indices.rank:
        raise Invalid("its inputs differ in rank")

    def fold(a: Array, positions: Array) -> Array:
        corner = tuple(slice(None if at == axis else n) for at, n in enumerate(positions.shape))
        return np.take_along_axis(a[corner], positions, axis)

    return emit("take_along", [x, indices], x.dtype, indices.shape, fold=fold, axis=axis)


def scatter_along(x: Value, indices: Value, updates: Value, axis: int, reduction: str) -> Value:
    """The inverse of `take_along`. `reduction` is "none", "add", "mul", "min" or "max"."""
    same_type(x, updates)
    axis = axis_of(axis, x.rank)
    inputs = [x, indices, updates]
    return emit("scatter_along", inputs, x.dtype, x.shape, axis=axis, reduction=reduction)


def scatter_nd(x: Value, columns: Sequence[Value], updates: Value, reduction: str) -> Value:
    """As `x[*columns] = updates` on a copy. The columns have one shape, and may be negative."""
    same_type(x, updates)
    return emit("scatter_nd", [x, updates, *columns], x.dtype, x.shape, reduction=reduction)


def scatter_rows(x: Value, rows: Value, updates: Value, reduction: str) -> Value:
    """As `x[rows] = updates` on a copy, for a vector of rows."""
    return emit("scatter_rows", [x, rows, updates], x.dtype, x.shape, reduction=reduction)


def gather_nd(x: Value, columns: Sequence[Value]) -> Value:
    """As `x[*columns]`. The columns broadcast against each other, and may be negative."""
    if len(columns) == 1:
        return take(x, wrap_indices(columns[0], x.shape[0]), 0)
    shape = (*broadcast_shapes(*(column.shape for column in columns)), *x.shape[len(columns) :])
    return emit("gather_nd", [x, *columns], x.dtype, shape, fold=lambda a, *at: a[at])


def flat_positions(columns: Sequence[Value], sizes: Sequence[Dim]) -> Value:
    """Index tuples, as positions in axes of these sizes laid end to end."""
    positions = wrap_indices(columns[0], sizes[0])
    for column, size in zip(columns[1:], sizes[1:], strict=False):
        positions = positions * size + wrap_indices(column, size)
    return positions


def nonzero(x: Value) -> Value:
    """The positions where a bool tensor of rank 1 or more is true, as [count, rank]."""
    if x.constant:
        found = np.argwhere(x.constant.load())
        return emit("nonzero", [x], INT64, found.shape, fold=lambda _: found)
    return emit("nonzero", [x], INT64, [dims.unknown_size("count"), x.rank])


def argsort(x: Value, axis: int, descending: bool = False) -> Value:
    """A stable sort: of equal elements, the earlier comes first."""
    return emit("argsort", [x], INT64, x.shape, axis=axis_of(axis, x.rank), descending=descending)


def read_ints(x: Value, low: int = -(2**63), high: int = 2**63 - 1) -> list[Dim]:
    """The elements of a small tensor as host integers, read back from the device if need be.

    `low` and `high` say what a valid model keeps them between.
    """
    if (known := host_array(x)) is not None:
        return list(known.flat)
    if x.constant:
        array = x.constant.load()
        if not np.isfinite(array).all():
            raise Invalid("it would have a size or a count that isn't finite")
        return [int(element) for element in array.flat]
    count = x.size
    if not isinstance(count, int):
        raise LengthUnknown(count)
    if x.dtype == BOOL:
        low, high = 0, 1
    numbers: list[Dim] = [dims.unknown_int(low, high) for _ in range(count)]
    if numbers:
        add_node(
            "read_ints", [x if x.dtype == BOOL else cast(x, INT64)], [], defines=tuple(numbers)
        )
    return numbers


def read_int(x: Value, low: int = -(2**63), high: int = 2**63 - 1) -> Dim:
    """The one element of a tensor. A bool gives a condition."""
    if not isinstance(x.size, int):
        x = reshape(x, [])
    if x.size != 1:
        raise Invalid(f"it needs a single number, not a tensor of shape {list(x.shape)}")
    return read_ints(x, low, high)[0]
