"""Operators that pick elements by their positions."""

from collections.abc import Sequence

from unonnx.codegen.frontend.registry import Translations, fixed, ints, sized
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.builder import host_array
from unonnx.codegen.ir.dims import Dim
from unonnx.codegen.ir.dtypes import BOOL, INT64
from unonnx.codegen.ir.graph import Invalid, Value

operator = Translations()

_FAR = 2**62


def _near(bound: Dim) -> Dim:
    """The end is often given as the least or greatest int64, which arithmetic would overflow."""
    counts_elements = not isinstance(bound, int) and all(
        symbol.kind != "int" for symbol in dims.symbols(bound)
    )
    is_chosen = any(atom.kind == "select" for atom in dims.atoms(bound))
    is_small = counts_elements and not is_chosen and abs(dims.offset(bound)) <= dims.MAX_SIZE
    return bound if is_small else dims.clamp(bound, -_FAR, _FAR)


def _slice_axis(x: Value, axis: int, start: Dim, end: Dim, step: Dim) -> Value:
    if step == 0:
        raise Invalid("its step is zero")
    size = x.shape[axis]
    if dims.less(step, 0) != 0:  # onnxruntime reads these two as "to the end" backwards as well.
        is_far = dims.both(dims.less(step, 0), dims.one_of(end, (2**31 - 1, 2**63 - 1)))
        end = dims.select(is_far, -_FAR, end)
    start, end = (dims.wrap(_near(bound), size) for bound in (start, end))

    def forwards() -> list[Value]:
        stop = dims.maximum(dims.minimum(end, size), 0)
        stride = dims.clamp(step, 1, dims.MAX_SIZE)
        return [ops.slice(x, axis, dims.clamp(start, 0, stop), stop, stride)]

    def backwards() -> list[Value]:
        # The same walk, forwards along the flipped axis.
        stop = dims.clamp(size - 1 - end, 0, size)
        first = dims.minimum(dims.clamp(size - 1 - start, 0, dims.maximum(size - 1, 0)), stop)
        stride = dims.clamp(-step, 1, dims.MAX_SIZE)
        return [ops.slice(ops.flip(x, axis), axis, first, stop, stride)]

    return ops.branch(dims.at_least(step, 0), forwards, backwards)[0]


@operator("Slice")
def slice(
    x: Value,
    starts_operand: Value | None = None,
    ends_operand: Value | None = None,
    axes_operand: Value | None = None,
    steps_operand: Value | None = None,
    *,
    starts: Sequence[int] = (),
    ends: Sequence[int] = (),
    axes: Sequence[int] | None = None,
) -> Value:
    others = [ends_operand, axes_operand, steps_operand]
    if starts_operand and not isinstance(starts_operand.size, int):
        lengths = [given.size for given in others if given and isinstance(given.size, int)]
        if not lengths:
            raise ops.LengthUnknown(starts_operand.size, range(x.rank + 1))
        starts_operand = sized(starts_operand, lengths[0])
    firsts = ints(starts_operand, starts) or []
    ends_operand, axes_operand, steps_operand = (v and sized(v, len(firsts)) for v in others)
    lasts = ints(ends_operand, ends) or []
    listed = ints(axes_operand, axes) or [*range(len(firsts))]
    steps = ints(steps_operand) or [1] * len(firsts)
    cuts = list(zip(firsts, lasts, steps, strict=True))
    if (known := fixed(listed)) is not None:
        for axis, cut in zip(known, cuts, strict=True):
            x = _slice_axis(x, ops.axis_of(axis, x.rank), *cut)
        return x
    for axis in range(x.rank):  # The axes arrive at run time, so each is cut or kept whole.
        own: Sequence[Dim] = (0, x.shape[axis], 1)
        for candidate, cut in zip(listed, cuts, strict=True):
            is_this = dims.equal(dims.wrap(candidate, x.rank), axis)
            own = [dims.select(is_this, new, old) for new, old in zip(cut, own, strict=True)]
        x = _slice_axis(x, axis, *own)
    return x


@operator("Gather")
def gather(x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = ops.axis_of(axis, x.rank)
    if indices.rank == 0 and (position := host_array(indices)) is not None:
        return ops.index(x, axis, position.item())
    return ops.take(x, ops.wrap_indices(indices, x.shape[axis]), axis)


@operator("GatherElements")
def gather_elements(x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = ops.axis_of(axis, x.rank)
    return ops.take_along(x, ops.wrap_indices(indices, x.shape[axis]), axis)


@operator("GatherND")
def gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    columns = index_columns(indices, x.rank - batch_dims)
    if not columns:
        raise Invalid("its index tuples are empty")
    batches = [
        ops.along(ops.arange(0, size), axis, indices.rank - 1)
        for axis, size in enumerate(indices.shape[:batch_dims])
    ]
    return ops.gather_nd(x, [*batches, *columns])


def index_columns(indices: Value, rank: int) -> list[Value]:
    """Index tuples into `rank` axes, as one int64 tensor for each axis."""
    depth = indices.shape[-1]
    if not isinstance(depth, int):
        raise ops.LengthUnknown(depth, range(1, max(rank, 1) + 1))
    if depth > rank:
        raise Invalid(f"it has {depth} indices for {rank} axes")
    return [ops.cast(_column(indices, part), INT64) for part in range(depth)]


def _column(indices: Value, part: int) -> Value:
    """Exporters stack index tensors only for this operator to take them apart again."""
    node = indices.producer
    stacked = node and node.op == "concat" and node.attrs["axis"] == indices.rank - 1
    if node and stacked and all(column.shape[-1] == 1 for column in node.operands):
        return ops.squeeze(node.operands[part], -1)
    return ops.index(indices, -1, part)


@operator("NonZero")
def nonzero(x: Value) -> Value:
    found = ops.nonzero(ops.with_rank(ops.cast(x, BOOL), max(x.rank, 1)))
    return ops.transpose(found, [1, 0])


@operator("Compress")
def compress(x: Value, condition: Value, *, axis: int | None = None) -> Value:
    x, axis = (ops.flatten(x), 0) if axis is None else (x, ops.axis_of(axis, x.rank))
    condition = ops.flatten(condition)
    length, size = condition.size, x.shape[axis]
    if length != size:
        condition = ops.slice(condition, 0, 0, dims.minimum(length, size))
    return ops.take(x, ops.squeeze(ops.nonzero(condition), 1), axis)


@operator("ReverseSequence")
def reverse_sequence(x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    with ops.function("reverse_sequence"):
        steps = ops.along(ops.arange(0, x.shape[time_axis]), time_axis, x.rank)
        mirrored = ops.along(lengths, batch_axis, x.rank) - 1 - steps
        sources = ops.where(mirrored < 0, steps, mirrored)
        return ops.take_along(x, ops.expand(sources, x.shape), time_axis)
