"""Rebuild a graph that has a fixed batch of 1, so that it gives each of many samples its result.

Import has folded the 1 into shapes and constants, so no symbol could be put in its place. Instead
each node is replaced by one that provably does the same for every sample, or nothing is changed.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from unonnx.codegen.batching import axis_rules, layer_rules
from unonnx.codegen.batching.places import Batched, Place
from unonnx.codegen.batching.step import Inseparable, Step
from unonnx.codegen.ir import dims
from unonnx.codegen.ir.builder import building
from unonnx.codegen.ir.dims import Dim
from unonnx.codegen.ir.emptiness import rule_out_empty
from unonnx.codegen.ir.graph import BatchAxes, Block, FixedBatch, Model, Node, Origin, Value
from unonnx.codegen.ir.ops.recurrent import GATES, operands_of
from unonnx.codegen.passes.rewriting import made_by

_RULES = axis_rules.RULES | layer_rules.RULES
_BY_DATA = "the size of its result follows from a sample's values"
_WHY_NOT = {
    "nonzero": _BY_DATA,
    "suppress_overlaps": _BY_DATA,
    "read_ints": "it takes a size or a decision from a sample's values",
    "dynamic_quantize": "it rounds to 8 bits over the range of the whole tensor",
    "if": "it is a branch, which all samples would have to take together",
    "loop": "it is a loop, which all samples would have to take together",
    "custom": "nothing is known of what it does",
}


class _Stopped(Exception):
    def __init__(self, origin: Origin, reason: str) -> None:
        self.outcome = FixedBatch(reason, origin)


def free_batch(model: Model, *, is_wanted: bool) -> None:
    """Sets `model.batch` if the file fixes the batch at 1. The body must have no dead nodes."""
    axes = _batch_axes(model.body)
    if not axes:
        return
    if not is_wanted:
        model.batch = FixedBatch("the option fixed_batch keeps it", None)
        return
    # An input of a single number, such as a speed, may be a setting that the samples share.
    tensors = {value: axis for value, axis in axes.items() if value.rank > 1}
    for choice in (axes, tensors) if tensors != axes else (axes,):
        try:
            model.body, model.batch = _rebuilt(model.body, choice)
            return
        except _Stopped as stop:
            model.batch = model.batch or stop.outcome


def _batch_axes(body: Block) -> dict[Value, int]:
    """For each input that holds one sample, the axis for more. Empty if there is no such batch."""
    if any(value.is_list for value in (*body.inputs, *body.outputs)):
        return {}
    axes = {value: 0 for value in body.inputs if value.shape[:1] == (1,)}
    axes |= {value: 1 for value in _sequence_first(body) if value.shape[1] == 1}
    others = (value for value in body.inputs if value not in axes and value.rank)
    if any(not isinstance(value.shape[0], int) for value in others):
        return {}  # That is a batch already.
    first = next((value for value in body.inputs if value.rank > 1), None)
    return axes if first in axes else {}


def _sequence_first(body: Block) -> Iterator[Value]:
    """The inputs that a recurrent layer reads with the batch as their second axis."""
    for node in body.nodes:
        if node.op in GATES:
            given = operands_of(node)
            steps = None if node.attrs["cell"].batch_first else given.x
            for value in (steps, given.hidden, given.memory):
                while (cut := made_by(value, "slice", "split")) and cut.attrs["axis"] == 0:
                    value = cut.operands[0]
                if value and value in body.inputs:
                    yield value


def _rebuilt(body: Block, axes: Mapping[Value, int]) -> tuple[Block, BatchAxes]:
    batch = dims.axis_size("batch")
    rule_out_empty(batch)
    batched = {
        value: Batched(
            replace(value, shape=Place(axis).shape(value.shape, batch)),
            value.shape,
            Place(axis),
            batch,
        )
        for value, axis in axes.items()
    }
    new = Block([batched[value].value if value in batched else value for value in body.inputs])
    with building(new) as at:
        for node in body.nodes:
            at.origin = node.origin
            if any(inner.op == "random" for inner in node.walk()):
                raise _Stopped(node.origin, "it draws numbers for one sample")
            if any(value in batched for value in node.reads()):
                batched.update(zip(node.outputs, _batch_node(node, batched, batch), strict=True))
            else:
                new.nodes.append(node)
        outputs: list[Batched | None] = []
        for value in body.outputs:
            at.origin = value.producer.origin if value.producer else Origin()
            outputs.append(_as_output(batched[value], at.origin) if value in batched else None)
    new.outputs = [e.value if e else old for e, old in zip(outputs, body.outputs, strict=True)]
    return new, BatchAxes(
        tuple(axes.get(value) for value in body.inputs),
        tuple(each.place.axis if each else None for each in outputs),
    )


def _batch_node(node: Node, batched: Mapping[Value, Batched], batch: Dim) -> list[Batched]:
    try:
        if node.op not in _RULES:
            raise Inseparable(_WHY_NOT.get(node.op, "it has no form for several samples"))
        if any(value.size == 0 for value in (*node.operands, *node.outputs)):
            raise Inseparable("it has an empty tensor, in which no sample has a place")
        results = _RULES[node.op](Step(node, batched, batch))
    except Inseparable as reason:
        raise _Stopped(node.origin, str(reason)) from None
    for old, new in zip(node.outputs, results, strict=True):
        new.value.name = new.value.name or old.name
    return results


def _as_output(each: Batched, origin: Origin) -> Batched:
    """An output keeps its rank and its sizes, so the batch needs an axis of size 1."""
    if not each.place.is_new and each.place.is_alone(each.sample):
        return each
    if 1 not in each.sample:
        raise _Stopped(origin, "it gives an output that has no axis for the batch")
    return each.moved(Place(each.sample.index(1)))
