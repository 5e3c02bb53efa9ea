"""Let a decoder's own function take its cache as one list, and give it back as one."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import takewhile
from typing import Any

from unonnx.codegen.ir.graph import Block, Model, Node, Origin, Value
from unonnx.codegen.passes.rewriting import count_uses
from unonnx.codegen.structure.loops import Repeat

_FEWEST_CHECKS = 3


class ListName(str):
    """The name of a list that its variable is to have."""


def cache_spans(model: Model) -> tuple[slice, slice]:
    """Where the cache lies among the inputs, and among the outputs. Empty without a decoder."""
    cache = model.decoder.cache if model.decoder else []
    names = {name for tensor in cache for name in (tensor.past, tensor.present)}

    def span(ports: Iterable[str]) -> slice:
        start = next((at for at, name in enumerate(ports) if name in names), 0)
        return slice(start, start + len(cache))

    return span(port.name for port in model.inputs), span(port.name for port in model.outputs)


def gather_cache(block: Block, model: Model, written: Iterable[Block]) -> None:
    """`block` is the model's, and `written` are those of its modules."""
    inputs, outputs = cache_spans(model)
    items = block.inputs[inputs]
    past = _list_of(items, "past")
    # The writer reads a list's sizes from the items that it is known to be made of.
    past.producer = _node("make_list", items, past)
    block.inputs = [*block.inputs[: inputs.start], past, *block.inputs[inputs.stop :]]
    _take_slices(block, past)
    _roll_checks(block, past)
    loops = (n for each in (block, *written) for n in each.nodes if isinstance(n, Repeat))
    lengths = {x: len(loop.calls) for loop in loops if not loop.start for x in loop.outputs}
    present = _join(block, block.outputs[outputs], lengths)
    block.outputs = [*block.outputs[: outputs.start], present, *block.outputs[outputs.stop :]]
    _drop_unread_lists(block)
    _take_items(block, past)


def _list_of(items: list[Value], name: str) -> Value:
    return Value(items[0].dtype, items[0].shape, name=ListName(name), is_list=True)


def _node(op: str, inputs: list[Value], result: Value, **attrs: Any) -> Node:
    return Node(op, [*inputs], [result], attrs, Origin())


def _take_slices(block: Block, past: Value) -> None:
    assert past.producer
    items = past.producer.operands
    places = {item: at for at, item in enumerate(items)}
    lists = {node.output: node.operands for node in block.nodes if node.op == "make_list"}
    for at, node in enumerate(block.nodes):
        parts = node.operands if node.op == "make_list" else []
        rows = [lists.get(part, []) for part in parts]
        if len(set(map(len, rows))) == 1 and [item for row in rows for item in row] == items:
            block.nodes[at] = _node("list_chunks", [past], node.output, size=len(rows[0]))
        elif len(parts) > 1 and places.keys() >= set(parts):
            taken = [places[part] for part in parts]
            start, step = taken[0], taken[1] - taken[0]
            if step > 0 and taken == list(range(start, taken[-1] + 1, step)):
                stop = taken[-1] + 1 if taken[-1] + step < len(items) else None
                span = {"start": start, "stop": stop, "step": step}
                block.nodes[at] = _node("list_slice", [past], node.output, **span)


def _roll_checks(block: Block, past: Value) -> None:
    """Where each layer's tensor has the same check of its shape, one loop makes them all."""
    assert past.producer
    places = {item: at for at, item in enumerate(past.producer.operands)}
    alike: dict[object, dict[int, Node]] = defaultdict(dict)
    for node in block.nodes:
        if node.op == "require" and node.inputs and node.operands[0] in places:
            alike[tuple(node.attrs.items())][places[node.operands[0]]] = node
    for checks in alike.values():
        count = len(places)
        steps = range(1, count // _FEWEST_CHECKS + 1)
        step = next((n for n in steps if {(at + n) % count for at in checks} == {*checks}), 0)
        for start in sorted(at for at in checks if at < step and count % step == 0):
            first, *others = (checks[at] for at in range(start, count, step))
            items = _list_of(first.operands, "checked")
            taking = _node("list_slice", [past], items, start=start, stop=None, step=step)
            at = block.nodes.index(first)
            block.nodes[at : at + 1] = [taking, replace(first, inputs=[items])]
            block.nodes = [node for node in block.nodes if node not in others]


def _take_items(block: Block, past: Value) -> None:
    """For the tensors that are still read alone, each just before it is needed."""
    assert past.producer
    waiting = {item: at for at, item in enumerate(past.producer.operands)}
    nodes, block.nodes = block.nodes, []
    for node in nodes:
        for value in node.reads():
            if value in waiting:
                block.nodes.append(_node("list_item", [past], value, position=waiting.pop(value)))
        block.nodes.append(node)


def _join(block: Block, items: list[Value], lengths: Mapping[Value, int]) -> Value:
    taking = (node for node in block.nodes if node.op == "list_item")
    sources = {node.output: (node.operands[0], node.attrs["position"]) for node in taking}

    def add(op: str, operands: list[Value]) -> Value:
        block.nodes.append(_node(op, operands, _list_of(items, "present")))
        return block.nodes[-1].output

    def parts() -> Iterator[Value]:
        rest, single = items, list[Value]()
        while rest:
            places = [sources.get(item, (item, None)) for item in rest]
            lists = [whole for whole, _ in takewhile(lambda place: place[1] == 0, places)]
            # As many lists as take turns from here on, each to its end.
            while lists and not _take_turns(lists, places, lengths):
                lists.pop()
            if not lists:
                single, rest = [*single, rest[0]], rest[1:]
                continue
            yield from [add("make_list", single)] if single else []
            yield add("list_interleave", lists) if len(lists) > 1 else lists[0]
            single, rest = [], rest[len(lists) * lengths[lists[0]] :]
        yield from [add("make_list", single)] if single else []

    found = list(parts())
    return add("list_chain", found) if len(found) > 1 else found[0]


def _take_turns(
    lists: list[Value], places: list[tuple[Value, int | None]], lengths: Mapping[Value, int]
) -> bool:
    length = lengths.get(lists[0], 0)
    expected = [(whole, at) for at in range(length) for whole in lists]
    is_even = length > 0 and all(lengths.get(whole) == length for whole in lists)
    return is_even and places[: len(expected)] == expected


def _drop_unread_lists(block: Block) -> None:
    uses = count_uses(block)
    block.nodes = [
        node
        for node in block.nodes
        if node.op not in ("list_item", "list_slice", "make_list") or uses[node.output]
    ]
