"""Operators that write into a copy of a tensor."""

from collections.abc import Callable

from unonnx.codegen.frontend.operators.slicing import index_columns
from unonnx.codegen.frontend.registry import Translations, choice
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.dtypes import BOOL, FLOAT32, FLOAT64, FLOATS, HALVES, INT64, UINT64
from unonnx.codegen.ir.graph import Invalid, Value

operator = Translations()

# Writes updates into a tensor, with a reduction.
Write = Callable[[Value, Value, str], Value]


def _scatter(write: Write, x: Value, updates: Value, reduction: str) -> Value:
    choice("reduction", reduction, "none", "add", "mul", "min", "max", "mean")
    if updates.size == 0:
        return x
    if reduction != "mean":
        return write(x, updates, reduction)
    if x.dtype == BOOL:
        raise Invalid("bools have no mean")
    with ops.function("scatter_mean"):
        counts = write(ops.full(x.shape, 1, INT64), ops.full(updates.shape, 1, INT64), "add")
        if x.dtype not in FLOATS:
            return _integer_mean(write, x, updates, counts)
        wide = FLOAT32 if x.dtype in HALVES else FLOAT64
        total = write(ops.cast(x, wide), ops.cast(updates, wide), "add")
        return ops.cast(total / ops.cast(counts, wide), x.dtype)


def _integer_mean(write: Write, x: Value, updates: Value, counts: Value) -> Value:
    """Rounded down. The high and low 32 bits are summed apart, so that no sum overflows."""

    def floor_divide(a: Value) -> Value:
        return (a - ops.binary("mod", a, counts)) / counts

    def total(part: Callable[[Value], Value]) -> Value:
        return write(ops.cast(part(x), INT64), ops.cast(part(updates), INT64), "add")

    if x.dtype not in (INT64, UINT64):
        return ops.cast(floor_divide(total(lambda whole: whole)), x.dtype)
    high = total(lambda whole: ops.binary("shift_right", whole, 32))
    low = total(lambda whole: whole & (2**32 - 1)) + ops.binary("mod", high, counts) * 2**32
    return ops.cast(ops.binary("shift_left", floor_divide(high), 32) + low / counts, x.dtype)


@operator("ScatterElements", "Scatter")
def scatter_elements(
    x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    if not x.rank == indices.rank == updates.rank:
        raise Invalid("its inputs differ in rank")
    axis = ops.axis_of(axis, x.rank)
    positions = ops.wrap_indices(indices, x.shape[axis])

    def write(target: Value, new: Value, how: str) -> Value:
        return ops.scatter_along(target, positions, new, axis, how)

    return _scatter(write, x, updates, reduction)


@operator("ScatterND")
def scatter_nd(x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    columns = index_columns(indices, x.rank)
    if updates.rank != indices.rank - 1 + x.rank - len(columns):
        raise Invalid(f"its updates can't have rank {updates.rank}")

    def write(target: Value, new: Value, how: str) -> Value:
        if columns:
            return ops.scatter_nd(target, columns, new, how)
        whole = ops.full(indices.shape[:-1], 0, INT64)  # An empty tuple addresses everything.
        return ops.squeeze(ops.scatter_nd(ops.unsqueeze(target, 0), [whole], new, how), 0)

    return _scatter(write, x, updates, reduction)


@operator("TensorScatter")
def tensor_scatter(
    cache: Value,
    update: Value,
    starts: Value | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Value:
    choice("mode", mode, "linear", "circular")
    axis = ops.axis_of(axis, cache.rank)
    positions = ops.along(ops.arange(0, update.shape[axis]), axis, cache.rank)
    if starts is not None:
        positions = positions + ops.along(starts, 0, cache.rank)
    if mode == "circular":
        positions = ops.binary("mod", positions, dims.maximum(cache.shape[axis], 1))
    return ops.scatter_along(cache, ops.expand(positions, update.shape), update, axis, "none")
