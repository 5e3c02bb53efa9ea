"""The Reduce family, running totals, and the positions of extremes."""

from collections.abc import Callable, Sequence
from functools import partial

from unonnx.codegen.frontend.registry import Translations, fixed, ints
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.dims import Dim
from unonnx.codegen.ir.dtypes import FLOAT64, FLOATS
from unonnx.codegen.ir.graph import Value

operator = Translations()

Reducer = Callable[[Value, Sequence[int], bool], Value]


def _in_floats(reducer: Reducer) -> Reducer:
    """Integers are reduced as float64, and 16-bit floats as float32, where they don't overflow."""

    def widened(x: Value, axes: Sequence[int], keep: bool) -> Value:
        working = ops.widened(x) if x.dtype in FLOATS else ops.cast(x, FLOAT64)
        return ops.cast(reducer(working, axes, keep), x.dtype)

    return widened


def _mean(x: Value, axes: Sequence[int], keep: bool) -> Value:
    if x.dtype in FLOATS:
        return ops.reduce("mean", x, axes, keep)
    return ops.cast(ops.reduce("mean", ops.cast(x, FLOAT64), axes, keep), x.dtype)


_sum: Reducer = partial(ops.reduce, "sum")
_REDUCERS: dict[str, Reducer] = {
    "ReduceSum": _sum,
    "ReduceMean": _mean,
    "ReduceProd": partial(ops.reduce, "prod"),
    "ReduceMax": partial(ops.reduce, "reduce_max"),
    "ReduceMin": partial(ops.reduce, "reduce_min"),
    "ReduceL1": lambda x, axes, keep: _sum(ops.unary("abs", x), axes, keep),
    "ReduceL2": _in_floats(lambda x, axes, keep: ops.unary("sqrt", _sum(x * x, axes, keep))),
    "ReduceSumSquare": lambda x, axes, keep: _sum(x * x, axes, keep),
    "ReduceLogSum": _in_floats(lambda x, axes, keep: ops.unary("log", _sum(x, axes, keep))),
    "ReduceLogSumExp": _in_floats(partial(ops.reduce, "logsumexp")),
}


def _reduce(
    reducer: Reducer,
    x: Value,
    operand: Value | None = None,
    *,
    axes: Sequence[int] | None = None,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Value:
    listed = ints(operand, axes) or ([] if noop_with_empty_axes else [*range(x.rank)])
    if (known := fixed(listed)) is not None:
        return reducer(x, known, bool(keepdims))
    return _reduce_chosen(reducer, x, [dims.wrap(axis, x.rank) for axis in listed], bool(keepdims))


def _reduce_chosen(reducer: Reducer, x: Value, axes: list[Dim], keep: bool) -> Value:
    """The axes arrive at run time: one branch for each set of them."""

    def decide(chosen: list[int], axis: int) -> Sequence[Value]:
        missing = len(axes) - len(chosen)
        if missing in (0, x.rank - axis):
            return [reducer(x, [*chosen, *range(x.rank - missing, x.rank)], keep)]
        return ops.branch(
            dims.one_of(axis, axes),
            lambda: decide([*chosen, axis], axis + 1),
            lambda: decide(chosen, axis + 1),
        )

    return decide([], 0)[0]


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
