"""Slice and Gather."""

from collections.abc import Sequence

from unonnx.codegen.frontend.registry import fixed, ints, operator
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.builder import host_array
from unonnx.codegen.ir.dims import Dim
from unonnx.codegen.ir.graph import Invalid, Value

_FAR = 2**62


def _slice_axis(x: Value, axis: int, start: Dim, end: Dim, step: Dim) -> Value:
    if step == 0:
        raise Invalid("its step is zero")
    size = x.shape[axis]
    # "To the end" is often the least or greatest int64, which arithmetic would overflow.
    start, end = (dims.wrap(dims.clamp(n, -_FAR, _FAR), size) for n in (start, end))

    def forwards() -> list[Value]:
        stop = dims.clamp(end, 0, size)
        return [ops.slice(x, axis, dims.clamp(start, 0, stop), stop, dims.maximum(step, 1))]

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
    firsts, lasts = ints(starts_operand, starts) or [], ints(ends_operand, ends) or []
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


@operator("GatherND")
def gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    depth = indices.shape[-1]
    if not isinstance(depth, int):
        raise Invalid("the last axis of its indices has a size that is known only at run time")
    rows = flat_positions(x, indices, batch_dims)
    picked = batch_dims + depth
    return ops.take(ops.reshape(x, [dims.product(x.shape[:picked]), *x.shape[picked:]]), rows, 0)


def flat_positions(x: Value, indices: Value, batch_dims: int = 0) -> Value:
    """Index tuples, as positions in the leading axes of `x` laid end to end."""
    positions = None
    if batch_dims:
        batches = ops.arange(0, dims.product(x.shape[:batch_dims]))
        spare = [1] * (indices.rank - 1 - batch_dims)
        positions = ops.reshape(batches, [*x.shape[:batch_dims], *spare])
    depth = indices.shape[-1]
    assert isinstance(depth, int)
    for part, size in enumerate(x.shape[batch_dims : batch_dims + depth]):
        column = ops.wrap_indices(_column(indices, part), size)
        positions = column if positions is None else positions * size + column
    if positions is None:
        raise Invalid("its index tuples are empty")
    return ops.expand(positions, indices.shape[:-1])


def _column(indices: Value, part: int) -> Value:
    """Exporters stack index tensors only for this operator to take them apart again."""
    node = indices.producer
    stacked = node and node.op == "concat" and node.attrs["axis"] == indices.rank - 1
    if node and stacked and all(column.shape[-1] == 1 for column in node.operands):
        return ops.squeeze(node.operands[part], -1)
    return ops.index(indices, -1, part)
