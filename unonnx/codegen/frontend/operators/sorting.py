"""TopK and Unique. Both rest on a stable sort, since ties go to the earlier position."""

from unonnx.codegen.frontend.registry import Translations
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.dims import Dim
from unonnx.codegen.ir.dtypes import INT64
from unonnx.codegen.ir.graph import Invalid, Value

operator = Translations()


# Any order will do without `sorted`, so it is always the sorted one.
@operator("TopK")
def top_k(
    x: Value,
    operand: Value | None = None,
    *,
    axis: int = -1,
    k: int = 0,
    largest: int = 1,
    sorted: int = 1,
) -> tuple[Value, Value]:
    axis = ops.axis_of(axis, x.rank)
    count = k if operand is None else ops.read_int(operand, 0, dims.MAX_SIZE)
    if dims.less(x.shape[axis], count) == 1:
        raise Invalid(f"it asks for {count} of {x.shape[axis]} elements")
    if count == 1:
        indices = ops.arg_reduce("argmax" if largest else "argmin", x, axis)
    else:
        indices = ops.slice(ops.argsort(x, axis, bool(largest)), axis, 0, count)
    return ops.take_along(x, indices, axis), indices


@operator("Unique")
def unique(x: Value, *, axis: int | None = None, sorted: int = 1) -> tuple[Value, ...]:
    x, axis = (ops.flatten(x), 0) if axis is None else (x, ops.axis_of(axis, x.rank))
    with ops.function("unique"):
        order, is_first = _sort_slices(ops.move_axis(x, axis, 0))
        firsts = ops.take(order, ops.squeeze(ops.nonzero(is_first), 1), 0)
        groups = ops.cumulative("cumsum", ops.cast(is_first, INT64), 0) - 1
        if not sorted:
            by_appearance = ops.argsort(firsts, 0)
            firsts = ops.take(firsts, by_appearance, 0)
            groups = ops.take(ops.argsort(by_appearance, 0), groups, 0)
        inverse = ops.scatter_along(groups, order, groups, 0, "none")
        ones = ops.full(groups.shape, 1, INT64)
        counts = ops.scatter_along(ops.full(firsts.shape, 0, INT64), groups, ones, 0, "add")
        return ops.take(x, firsts, axis), firsts, inverse, counts


def _sort_slices(x: Value) -> tuple[Value, Value]:
    """The order of the slices along axis 0, and which in that order differ from the one before."""
    count, width = x.shape[0], dims.product(x.shape[1:])
    rows = ops.reshape(x, [count, width]) if x.rank > 1 else x

    def by_column(step: Dim, carried: list[Value]) -> list[Value]:
        """From the last column to the first, so that the first counts most."""
        keys = ops.take(ops.index(rows, 1, width - 1 - step), carried[0], 0)
        return [ops.take(carried[0], ops.argsort(keys, 0), 0)]

    positions = ops.arange(0, count)
    order = ops.loop(width, [positions], by_column)[0] if x.rank > 1 else ops.argsort(x, 0)
    ordered = ops.take(rows, order, 0)
    differs = ops.binary("not_equal", ordered, ops.take(ordered, ops.maximum(positions - 1, 0), 0))
    if x.rank > 1:
        differs = ops.reduce("reduce_max", differs, [1], keep=False)
    return order, differs | ops.equal(positions, 0)
