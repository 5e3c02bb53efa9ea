"""Operators that make tensors or rearrange their elements."""

import builtins
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from unonnx.codegen.ir import dims
from unonnx.codegen.ir.builder import add_node, demand_equal, emit, host_array, not_empty
from unonnx.codegen.ir.dims import Dim, Formula, Shape
from unonnx.codegen.ir.dtypes import INT64, DType
from unonnx.codegen.ir.emptiness import may_be_empty
from unonnx.codegen.ir.graph import Invalid, Value, formulas
from unonnx.codegen.ir.ops.elementwise import broadcast_shapes, same_type


def axis_of(axis: int, rank: int) -> int:
    """`axis` counted from the front."""
    if not -rank <= axis < rank:
        raise Invalid(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def with_size(shape: Shape, axis: int, *sizes: Dim) -> Shape:
    """`shape` with one axis replaced by `sizes`."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def merge_sizes(a: Dim, b: Dim) -> Dim:
    demand_equal(a, b)
    merged = dims.merge(a, b)
    if merged is None:
        raise Invalid(f"sizes {a} and {b} must be equal")
    if a != b and not (may_be_empty(a) and may_be_empty(b)):
        not_empty(a, b)
    return merged


def _moved(op: str, xs: Sequence[Value], result: Shape, move: Any, /, **attrs: Any) -> Value:
    """A node that only moves elements, so that one function folds arrays and host integers."""
    move = None if any(True for _ in formulas(list(attrs.values()))) else move
    return emit(op, xs, xs[0].dtype, result, fold=move, host=move, **attrs)


def reshape(x: Value, shape: Sequence[Dim]) -> Value:
    """One size may be -1. Zero means zero."""
    target = list(shape)
    if target.count(-1) > 1:
        raise Invalid("the new shape has more than one -1")
    inferred = target.index(-1) if -1 in target else None
    if inferred is None:
        _use_own_size(x, target)
    else:
        others = dims.product(with_size(tuple(target), inferred))
        if others == 0:
            raise Invalid("-1 is ambiguous beside a size of zero")
        not_empty(*with_size(tuple(target), inferred))
        target[inferred] = size_left(x.size, with_size(tuple(target), inferred))
    result = tuple(target)
    demand_equal(dims.product(result), x.size)
    if dims.merge(dims.product(result), x.size) is None:
        raise Invalid(f"{list(x.shape)} can't be reshaped to {list(shape)}")
    if result == x.shape:
        return x
    return _moved("reshape", [x], result, lambda a: a.reshape(result), shape=result)


def size_left(total: Dim, others: Shape) -> Dim:
    """What -1 stands for beside `others`, which can't be zero. Their factors cancel first."""
    rest: Dim = 1
    for size in others:
        quotient = dims.exact_quotient(total, size)
        total, rest = (total, rest * size) if quotient is None else (quotient, rest)
    return total // rest


def _use_own_size(x: Value, target: list[Dim]) -> None:
    """Exporters read sizes from far-away tensors. Say one in terms of `x` where that is equal."""
    own = dims.symbols(x.size)
    foreign = [axis for axis, size in enumerate(target) if not dims.symbols(size) <= own]
    if len(foreign) == 1 and not may_be_empty(*(others := with_size(tuple(target), foreign[0]))):
        size = dims.exact_quotient(x.size, dims.product(others))
        if size is not None:
            target[foreign[0]] = size


def flatten(x: Value) -> Value:
    return reshape(x, [x.size])


def unsqueeze(x: Value, *axes: int) -> Value:
    """`axes` are positions in the result."""
    rank = x.rank + len(axes)
    added = {axis_of(axis, rank) for axis in axes}
    if len(added) < len(axes):
        raise Invalid("an axis is listed twice")
    sizes = iter(x.shape)
    return reshape(x, [1 if axis in added else next(sizes) for axis in range(rank)])


def squeeze(x: Value, *axes: int) -> Value:
    dropped = {axis_of(axis, x.rank) for axis in axes}
    for axis in dropped:
        merge_sizes(x.shape[axis], 1)
    result = tuple(size for axis, size in enumerate(x.shape) if axis not in dropped)
    return _moved("reshape", [x], result, lambda a: a.reshape(result), shape=result) if axes else x


def with_shape(x: Value, shape: Shape) -> Value:
    """`x` itself, under the formulas that an operator's other operands have for its sizes."""
    if x.rank != len(shape):
        raise Invalid(f"an operand has rank {x.rank}, not {len(shape)}")
    merged = tuple(map(merge_sizes, x.shape, shape))
    return x if merged == x.shape else emit("same", [x], x.dtype, merged)


def squeeze_all(x: Value, shape: Shape) -> Value:
    """`x` without its axes of size 1, where the caller knows that this leaves `shape`."""
    return emit("squeeze_all", [x], x.dtype, shape)


def with_rank(x: Value, rank: int) -> Value:
    """Add leading axes of size 1, as broadcasting does."""
    return unsqueeze(x, *range(rank - x.rank))


def along(x: Value, axis: int, rank: int) -> Value:
    """A vector, shaped to broadcast along `axis` of a tensor of `rank`."""
    return reshape(x, [x.size, *[1] * (rank - 1 - axis_of(axis, rank))])


def transpose(x: Value, perm: Sequence[int]) -> Value:
    order = tuple(axis_of(axis, x.rank) for axis in perm)
    if sorted(order) != list(range(x.rank)):
        raise Invalid(f"{list(perm)} is not an order of {x.rank} axes")
    if list(order) == sorted(order):
        return x
    shape = tuple(x.shape[axis] for axis in order)
    return _moved("transpose", [x], shape, lambda a: a.transpose(order), perm=order)


def swap_axes(x: Value, first: int, second: int) -> Value:
    order = list(range(x.rank))
    order[first], order[second] = order[second], order[first]
    return transpose(x, order)


def move_axis(x: Value, source: int, destination: int) -> Value:
    order = list(range(x.rank))
    order.insert(axis_of(destination, x.rank), order.pop(source))
    return transpose(x, order)


def expand(x: Value, shape: Sequence[Dim]) -> Value:
    """Broadcast `x` and `shape` against each other."""
    result = broadcast_shapes(x.shape, tuple(shape))
    if result == x.shape:
        return x
    if x.scalar is not None:
        return full(result, x.scalar, x.dtype)
    return _moved("expand", [x], result, lambda a: np.broadcast_to(a, result), shape=result)  # type: ignore[arg-type]


def stretch(x: Value, shape: Shape) -> Value:
    """As `expand`, where the caller knows that `shape` is the result's."""
    return x if shape == x.shape else emit("expand", [x], x.dtype, shape, shape=shape)


def tile(x: Value, repeats: Sequence[Dim]) -> Value:
    counts: Any = tuple(repeats)
    if len(counts) != x.rank:
        raise Invalid(f"it has {len(counts)} repeats for {x.rank} axes")
    if all(count == 1 for count in counts):
        return x
    shape = tuple(size * count for size, count in zip(x.shape, counts, strict=True))
    return _moved("tile", [x], shape, lambda a: np.tile(a, counts), repeats=counts)


def concat(xs: Sequence[Value], axis: int) -> Value:
    parts = same_type(*xs)
    # An empty vector stands for "nothing yet" beside tensors of any rank.
    parts = [x for x in parts if x.shape != (0,)] or parts[:1]
    if any(x.rank != parts[0].rank for x in parts):
        raise Invalid("its operands differ in rank")
    axis = axis_of(axis, parts[0].rank)
    parts = [x for x in parts if x.shape[axis] != 0] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    shape = _joined_shape(parts, axis)
    return _moved("concat", parts, shape, lambda *a: np.concatenate(a, axis), axis=axis)


def _joined_shape(parts: Sequence[Value], axis: int) -> Shape:
    shape = parts[0].shape
    for x in parts[1:]:
        pairs = enumerate(zip(shape, x.shape, strict=True))
        shape = tuple(a + b if at == axis else merge_sizes(a, b) for at, (a, b) in pairs)
    return shape


def stack(xs: Sequence[Value], axis: int) -> Value:
    return concat([unsqueeze(x, axis) for x in xs], axis)


def stacked(xs: Sequence[Value], axis: int, shape: Shape) -> Value:
    """As `stack`, but as one node, for printing. Rules know only the other form."""
    return emit("stack", xs, xs[0].dtype, shape, axis=axis)


def split(x: Value, axis: int, sizes: Sequence[Dim]) -> list[Value]:
    axis = axis_of(axis, x.rank)
    merge_sizes(sum(sizes), x.shape[axis])
    if x.constant or host_array(x) is not None or len(sizes) == 1:
        stops = accumulate(sizes)
        return [slice(x, axis, stop - size, stop) for size, stop in zip(sizes, stops, strict=True)]
    parts = [Value(x.dtype, with_size(x.shape, axis, size)) for size in sizes]
    return add_node("split", [x], parts, axis=axis, sizes=tuple(sizes)).outputs


def slice(x: Value, axis: int, start: Dim, stop: Dim, step: Dim = 1) -> Value:
    """For 0 <= start <= stop <= size, and a positive step."""
    axis = axis_of(axis, x.rank)
    if start == 0 and stop == x.shape[axis] and step == 1:
        return x
    shape = with_size(x.shape, axis, dims.ceil_divide(stop - start, step))
    index = (builtins.slice(None),) * axis + (builtins.slice(start, stop, step),)
    return _moved(
        "slice", [x], shape, lambda a: a[index], axis=axis, start=start, stop=stop, step=step
    )


def cut_to(x: Value, other: Value, axis: int) -> Value:
    """The last axis of `x`, up to the length that `other` has along `axis`."""
    shape = (*x.shape[:-1], dims.minimum(x.shape[-1], other.shape[axis]))
    return emit("cut_to", [x, other], x.dtype, shape, axis=axis)


def corner(x: Value, rows: Dim, columns: Dim) -> Value:
    """`x[:rows, :columns]`, neither of them 0. A row that is too short runs on into the next."""
    return emit("corner", [x], x.dtype, (rows, columns), rows=rows, columns=columns)


def index(x: Value, axis: int, position: Dim) -> Value:
    """One position of an axis, which is dropped. A negative one counts from the end."""
    axis = axis_of(axis, x.rank)
    size = x.shape[axis]
    if isinstance(size, int) and isinstance(position, int) and not -size <= position < size:
        raise Invalid(f"index {position} is out of range for size {size}")
    not_empty(size)
    where: Any = (builtins.slice(None),) * axis + (position,)
    shape = with_size(x.shape, axis)
    return _moved("index", [x], shape, lambda a: a[where], axis=axis, position=position)


def flip(x: Value, axis: int) -> Value:
    axis = axis_of(axis, x.rank)
    if x.shape[axis] in (0, 1):
        return x
    return _moved("flip", [x], x.shape, lambda a: np.flip(a, axis), axis=axis)


def triangle(x: Value, upper: bool, diagonal: Dim = 0) -> Value:
    """Zero what lies below (`upper`) or above a diagonal of the last two axes."""
    if x.rank < 2:
        raise Invalid(f"its input has rank {x.rank}, not 2 or more")
    keep: Any = np.triu if upper else np.tril
    fold = (lambda a: keep(a, diagonal)) if isinstance(diagonal, int) else None
    return emit("triu" if upper else "tril", [x], x.dtype, x.shape, fold=fold, diagonal=diagonal)


def pad(
    x: Value, pads: Sequence[tuple[Dim, Dim]], mode: str = "constant", value: float = 0
) -> Value:
    """`pads` holds (before, after) for the last axes, none negative.

    The modes are "constant", "reflect", "edge" and "wrap".
    """
    widths: Any = ((0, 0),) * (x.rank - len(pads)) + tuple(pads)
    if all(pair == (0, 0) for pair in widths):
        return x
    if mode != "constant":
        not_empty(
            *(n for n, pair in zip(x.shape, widths, strict=True) if not may_be_empty(sum(pair)))
        )
    shape = tuple(size + a + b for size, (a, b) in zip(x.shape, widths, strict=True))
    options: Any = {"constant_values": value} if mode == "constant" else {"mode": mode}
    fold = None if any(True for _ in formulas(widths)) else lambda a: np.pad(a, widths, **options)
    return emit("pad", [x], x.dtype, shape, fold=fold, pads=widths, mode=mode, value=value)


def full(shape: Sequence[Dim], value: float, dtype: DType) -> Value:
    sizes: Any = tuple(shape)
    return emit(
        "full",
        [],
        dtype,
        sizes,
        fold=lambda: np.full(sizes, value, dtype),
        shape=sizes,
        value=value,
    )


def made_full(shape: Shape, value: float, dtype: DType) -> Value:
    """As `full`, but made in each run: folding would put it in the weights file."""
    return emit("full", [], dtype, shape, shape=shape, value=value)


def arange(start: Dim, stop: Dim) -> Value:
    """The int64 numbers from `start` up to `stop`, for start <= stop."""
    fixed = not isinstance(start, Formula) and not isinstance(stop, Formula)
    fold = (lambda: np.arange(start, stop)) if fixed else None  # type: ignore[arg-type]
    return emit("arange", [], INT64, [stop - start], fold=fold, start=start, stop=stop)


def random(kind: str, shape: Sequence[Dim], dtype: DType, first: float, second: float) -> Value:
    """Draw from "uniform" (low, high) or "normal" (mean, deviation)."""
    return emit("random", [], dtype, shape, kind=kind, shape=tuple(shape), moments=(first, second))


def copy(x: Value) -> Value:
    """The same elements, in memory of their own."""
    result = Value(x.dtype, x.shape, is_list=x.is_list, optional=x.optional)
    return add_node("copy", [x], [result]).output
