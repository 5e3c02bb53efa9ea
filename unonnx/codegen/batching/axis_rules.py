"""Batch the operators that work along some axes, and keep to themselves along the others."""

from collections.abc import Collection

from unonnx.codegen.batching.places import FRONT, Batched, Place, free_place
from unonnx.codegen.batching.step import Rule, Step
from unonnx.codegen.ir import ops


def _place_beside(step: Step, busy: Collection[int]) -> Place:
    return free_place(step.leader(), [x.shape for x in step.node.operands], busy)


def _along_axis(step: Step) -> list[Batched]:
    node, axis = step.node, step.node.attrs["axis"]
    place = _place_beside(step, [axis])
    inputs = [x and step.at(x, place) for x in node.inputs]
    return step.again(inputs, place, axis=place.axis_for(axis))


def _tile(step: Step) -> list[Batched]:
    repeats = list(step.node.attrs["repeats"])
    place = _place_beside(step, [axis for axis, count in enumerate(repeats) if count != 1])
    repeats[place.axis : place.axis] = [1] * place.is_new
    return step.again([step.first().moved(place).value], place, repeats=tuple(repeats))


def _pad(step: Step) -> list[Batched]:
    pads = list(step.node.attrs["pads"])
    place = _place_beside(step, [axis for axis, pair in enumerate(pads) if pair != (0, 0)])
    pads[place.axis : place.axis] = [(0, 0)] * place.is_new
    return step.again([step.first().moved(place).value], place, pads=tuple(pads))


def _without(place: Place, dropped: Collection[int]) -> Place:
    return place.shifted(-sum(axis < place.axis for axis in dropped))


def _index(step: Step) -> list[Batched]:
    x, axis = step.first(), step.node.attrs["axis"]
    if x.sample[axis] == 1 and isinstance(step.node.attrs["position"], int):
        return [x.reshaped(step.node.output.shape)]
    return _dropping_axis(step)


def _dropping_axis(step: Step) -> list[Batched]:
    axis = step.node.attrs["axis"]
    place = _place_beside(step, [axis])
    result = place if step.node.attrs.get("keep") else _without(place, [axis])
    return step.again([step.first().moved(place).value], result, axis=place.axis_for(axis))


def _reduce(step: Step) -> list[Batched]:
    x, axes, keep = step.first(), step.node.attrs["axes"], step.node.attrs["keep"]
    # To reduce a single element changes nothing, so the batch may stay in such an axis.
    busy = [axis for axis in axes if x.sample[axis] != 1 or x.place != Place(axis)]
    if not busy:
        return [x.reshaped(step.node.output.shape)]
    place = _place_beside(step, busy)
    result = place if keep else _without(place, axes)
    if not (keep or place.is_new) and place.axis in axes:
        result = Place(result.axis, is_new=True)
    return step.again([x.moved(place).value], result, axes=tuple(map(place.axis_for, busy)))


def _reshape(step: Step) -> list[Batched]:
    return [step.first().reshaped(step.node.output.shape)]


def _transpose(step: Step) -> list[Batched]:
    x, perm = step.first(), step.node.attrs["perm"]
    place = x.place
    # A new axis stays in front of the one that it was in front of.
    axis = perm.index(place.axis) if place.axis in perm else len(perm)
    order = [place.axis_for(source) for source in perm]
    order[axis:axis] = [place.axis] * place.is_new
    return step.result(ops.transpose(x.value, order), Place(axis, place.outer, place.is_new))


def _expand(step: Step) -> list[Batched]:
    sample = step.node.output.shape
    x = step.first().with_rank(len(sample))
    place = free_place(x, [x.sample, sample], ())
    return step.result(step.stretched(step.node.operands[0], sample, place), place)


def _take(step: Step) -> list[Batched]:
    (x, indices), axis = step.node.operands, step.node.attrs["axis"]
    if x not in step.batched:
        each = step.batched[indices]
        return step.again([x, each.value], each.place.shifted(axis))
    if indices not in step.batched:
        place = free_place(step.batched[x], [x.shape], [axis])
        result = place.shifted((indices.rank - 1) * (place.axis > axis))
        return step.again([step.at(x, place)], result, axis=place.axis_for(axis))
    column = ops.with_size((1,) * x.rank, axis, indices.size)
    wide = ops.with_size(x.shape, axis, indices.size)
    positions = ops.reshape(step.at(indices, FRONT), [step.batch, *column])
    positions = ops.expand(positions, [step.batch, *wide])
    return step.result(ops.take_along(step.at(x, FRONT), positions, axis + 1), FRONT)


def _gather_nd(step: Step) -> list[Batched]:
    x, *columns = step.node.operands
    rank = max(column.rank for column in columns)
    inputs = [
        step.batched[each].with_rank(rank).moved(FRONT).value if each in step.batched else each
        for each in columns
    ]
    if x not in step.batched:
        return step.again([x, *inputs], FRONT)
    samples = ops.along(ops.arange(0, step.batch), 0, rank + 1)
    return step.again([step.at(x, FRONT), samples, *inputs], FRONT)


def _scatter_nd(step: Step) -> list[Batched]:
    x, updates, *columns = (step.at(operand, FRONT) for operand in step.node.operands)
    samples = ops.along(ops.arange(0, step.batch), 0, columns[0].rank)
    return step.again([x, updates, ops.expand(samples, columns[0].shape), *columns], FRONT)


RULES: dict[str, Rule] = {
    **dict.fromkeys(["concat", "split", "slice", "flip", "fourier"], _along_axis),
    **dict.fromkeys(["take_along", "scatter_along", "argsort"], _along_axis),
    **dict.fromkeys(["softmax", "log_softmax", "cumsum", "cumprod", "logcumsumexp"], _along_axis),
    **dict.fromkeys(["sum", "mean", "prod", "reduce_max", "reduce_min", "logsumexp"], _reduce),
    **dict.fromkeys(["argmax", "argmin"], _dropping_axis),
    "index": _index,
    "tile": _tile,
    "pad": _pad,
    "reshape": _reshape,
    "transpose": _transpose,
    "expand": _expand,
    "take": _take,
    "gather_nd": _gather_nd,
    "scatter_nd": _scatter_nd,
}
