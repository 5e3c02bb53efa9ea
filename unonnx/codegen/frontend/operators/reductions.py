"""The Reduce family, running totals, and the positions of extremes."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations

from unonnx.codegen.frontend.branching import choose_among
from unonnx.codegen.frontend.operators.shapes import sizes_left
from unonnx.codegen.frontend.registry import Item, Translations, fixed, ints
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.dims import Dim
from unonnx.codegen.ir.dtypes import FLOAT64, FLOATS, INT64
from unonnx.codegen.ir.graph import Value

operator = Translations()

# Applies a core reduction over the node's axes.
Over = Callable[[str, Value], Value]
Reducer = Callable[[Value, Over], Value]


def _in_floats(reducer: Reducer) -> Reducer:
    """Integers are reduced as float64, and 16-bit floats as float32, where they don't overflow."""

    def widened(x: Value, over: Over) -> Value:
        working = ops.widened(x) if x.dtype in FLOATS else ops.cast(x, FLOAT64)
        return ops.cast(reducer(working, over), x.dtype)

    return widened


def _mean(x: Value, over: Over) -> Value:
    if x.dtype in FLOATS:
        return over("mean", x)
    return ops.cast(over("mean", ops.cast(x, FLOAT64)), x.dtype)


_REDUCERS: dict[str, Reducer] = {
    "ReduceSum": lambda x, over: over("sum", x),
    "ReduceMean": _mean,
    "ReduceProd": lambda x, over: over("prod", x),
    "ReduceMax": lambda x, over: over("reduce_max", x),
    "ReduceMin": lambda x, over: over("reduce_min", x),
    "ReduceL1": lambda x, over: over("sum", ops.unary("abs", x)),
    "ReduceL2": _in_floats(lambda x, over: ops.unary("sqrt", over("sum", x * x))),
    "ReduceSumSquare": lambda x, over: over("sum", x * x),
    "ReduceLogSum": _in_floats(lambda x, over: ops.unary("log", over("sum", x))),
    "ReduceLogSumExp": _in_floats(lambda x, over: over("logsumexp", x)),
}


def _reduce(
    reducer: Reducer,
    x: Value,
    operand: Value | None = None,
    *,
    axes: Sequence[int] | None = None,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Item:
    if operand and not isinstance(operand.size, int):
        flags = _flags(operand, x.rank, bool(noop_with_empty_axes))
        result = reducer(x, partial(_over_flagged, flags))
        fewest = 0 if noop_with_empty_axes else min(1, x.rank)
        return result if keepdims else _without_flagged(result, flags, fewest)
    listed = ints(operand, axes) or ([] if noop_with_empty_axes else [*range(x.rank)])

    def reduced(known: Sequence[int]) -> Value:
        return reducer(x, partial(ops.reduce, axes=known, keep=bool(keepdims)))

    if (known := fixed(listed)) is not None:
        return reduced(known)
    return _reduce_chosen(reduced, x.rank, [dims.wrap(axis, x.rank) for axis in listed])


def _reduce_chosen(reduced: Callable[[list[int]], Value], rank: int, axes: list[Dim]) -> Value:
    """The axes arrive at run time: one branch for each set of them."""
    for first, second in combinations(axes, 2):
        ops.support_only(1 - dims.equal(first, second), "a reduction lists no axis twice")

    def decide(chosen: list[int], axis: int) -> Sequence[Value]:
        missing = len(axes) - len(chosen)
        if missing in (0, rank - axis):
            return [reduced([*chosen, *range(rank - missing, rank)])]
        return ops.branch(
            dims.one_of(axis, axes),
            lambda: decide([*chosen, axis], axis + 1),
            lambda: decide(chosen, axis + 1),
        )

    return decide([], 0)[0]


def _flags(axes: Value, rank: int, may_be_none: bool) -> list[Dim]:
    """For each axis, the condition that it is reduced. Even their number arrives at run time."""
    listed = ops.unsqueeze(ops.wrap_indices(ops.flatten(axes), rank), 1)
    counts = ops.reduce("sum", ops.cast(ops.equal(listed, ops.arange(0, rank)), INT64), [0])
    return ops.read_ints(counts >= (1 if may_be_none else dims.minimum(axes.size, 1)))


def _over_flagged(flags: Sequence[Dim], op: str, x: Value) -> Value:
    def along(axis: int, y: Value) -> Value:
        return ops.branch(flags[axis], lambda: [ops.reduce(op, y, [axis])], lambda: [y])[0]

    result = ops.widened(x)
    for axis in range(x.rank):
        result = along(axis, result)
    return ops.cast(result, x.dtype)


def _without_flagged(x: Value, flags: Sequence[Dim], fewest: int) -> Item:
    def without(count: int) -> list[Item]:
        return [ops.reshape(x, sizes_left(x.shape, flags, count))]

    return choose_among(sum(flags), {n: partial(without, n) for n in range(fewest, x.rank + 1)})[0]


def _arg_reduce(
    op: str, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Value:
    if not select_last_index:
        return ops.arg_reduce(op, x, axis, bool(keepdims))
    from_end = ops.arg_reduce(op, ops.flip(x, axis), axis, bool(keepdims))
    return (x.shape[axis] - 1) - from_end


def _cumulative(op: str, x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
    def along(axis: int) -> list[Value]:
        terms, size = ops.flip(x, axis) if reverse else x, x.shape[axis]
        if exclusive:
            first = ops.full(ops.with_size(x.shape, axis, 1), int(op == "cumprod"), x.dtype)
            terms = ops.slice(ops.concat([first, terms], axis), axis, 0, size)
        running = ops.cumulative(op, terms, axis)
        return [ops.flip(running, axis) if reverse else running]

    chosen = ops.read_int(axis, -x.rank, x.rank - 1)
    chosen = ops.axis_of(chosen, x.rank) if isinstance(chosen, int) else chosen % x.rank
    return ops.switch(chosen, x.rank, along)[0]


@operator("LogCumSumExp")
def log_cum_sum_exp(x: Value, *, axis: int = 0) -> Value:
    return ops.cast(ops.cumulative("logcumsumexp", ops.widened(x), axis), x.dtype)


operator("CumSum")(partial(_cumulative, "cumsum"))
operator("CumProd")(partial(_cumulative, "cumprod"))
for _name, _reducer in _REDUCERS.items():
    operator(_name)(partial(_reduce, _reducer))
operator("ArgMax")(partial(_arg_reduce, "argmax"))
operator("ArgMin")(partial(_arg_reduce, "argmin"))
