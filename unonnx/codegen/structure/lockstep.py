"""Roll code that takes the same steps for each index of several lists into one loop."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

from unonnx.codegen.ir.builder import is_literal
from unonnx.codegen.ir.dtypes import FLOATS
from unonnx.codegen.ir.graph import Block, Node, Origin, Value, new_symbols
from unonnx.codegen.passes.rewriting import count_uses

_LONGEST_STEP = 64


class Item(NamedTuple):
    """The item of a list that a node runs. Any item with the same `key` is called the same way."""

    key: Hashable
    position: int


@dataclass(eq=False, slots=True, kw_only=True)
class Lockstep(Node):
    """Runs `steps` in turn. Each is the first, but with the next item of every list."""

    steps: list[list[Node]]
    # What each step hands on, as the first step reads it and as each step makes it.
    starts: list[Value]
    carried: list[list[Value]]
    # What is read afterwards of each step, as the first step makes it. Each gives a list.
    collected: list[Value]
    # Take the items of those lists.
    after: list[Node]


def roll_lockstep(block: Block, items: dict[Node, Item]) -> None:
    places: dict[Hashable, list[int]] = defaultdict(list)
    for at, node in enumerate(block.nodes):
        if node in items and items[node].position == len(places[items[node].key]):
            places[items[node].key].append(at)
    if len(places) < 2:
        return
    nodes, uses = block.nodes, count_uses(block)
    block.nodes, done = [], 0
    for first, second in sorted(found[:2] for found in places.values() if len(found) > 1):
        period = second - first
        starts = range(first, max(done, first - period + 1) - 1, -1)
        loops = ((start, _loop(nodes[start:], period, items, uses)) for start in starts)
        found = [(start, loop) for start, loop in loops if loop] if period <= _LONGEST_STEP else []
        if found:
            start, loop = max(found, key=lambda pair: _merit(pair[1]))
            block.nodes += [*nodes[done:start], loop, *loop.after]
            done = start + period * len(loop.steps)
    block.nodes += nodes[done:]


def _merit(loop: Lockstep) -> tuple[int, int]:
    return len(loop.steps), -len(loop.outputs)


def _loop(
    nodes: list[Node], period: int, items: dict[Node, Item], uses: dict[Value, int]
) -> Lockstep | None:
    first = nodes[:period]
    used = [items[node] for node in first if node in items]
    if len(used) < 2 or any(item.position for item in used):
        return None
    if not all(node in items or _is_plain(node) for node in first):
        return None
    steps, wiring = [first], None
    while len(step := nodes[len(steps) * period :][:period]) == period:
        links = _links(first, steps[-1], step, len(steps), items)
        if not links or wiring not in (None, links):
            break
        steps.append(step)
        wiring = links
    if not wiring:
        return None
    made = [[value for node in step for value in node.outputs] for step in steps]
    carried = [[values[at] for at in wiring.values()] for values in made]
    inside = count_uses(Block([], [node for step in steps for node in step]))
    escaping = {value for values in made for value in values if uses[value] > inside[value]}
    escaping -= {*carried[-1]}
    columns = [column for column in zip(*made, strict=True) if not escaping.isdisjoint(column)]
    # A list of results pays only if it is the only one, and the loop isn't of the shortest.
    if len({*wiring.values()}) < len(wiring) or len(columns) > (1 if len(steps) > 2 else 0):
        return None
    if any(column[0].is_list for column in columns):
        return None
    lists = [Value(column[0].dtype, column[0].shape, is_list=True) for column in columns]
    after = [
        Node("list_item", [whole], [value], {"position": at}, Origin())
        for whole, column in zip(lists, columns, strict=True)
        for at, value in enumerate(column)
        if value in escaping
    ]
    read = Block([], [node for step in steps for node in step]).captures()
    return Lockstep(
        "lockstep",
        [*read],
        [*carried[-1], *lists],
        {},
        Origin(),
        steps=steps,
        starts=[*wiring],
        carried=carried,
        collected=[column[0] for column in columns],
        after=after,
    )


def _is_plain(node: Node) -> bool:
    """Its code follows from its operator, its attributes and its operands' types alone."""
    has_state = any(value.is_free and not is_literal(value) for value in node.operands)
    is_float = all(v.dtype in FLOATS and not v.is_list for v in node.outputs) and node.outputs
    return (
        type(node) is Node
        and bool(is_float)
        and not (has_state or node.blocks or new_symbols(node))
    )


def _links(
    first: list[Node], previous: list[Node], step: list[Node], index: int, items: dict[Node, Item]
) -> dict[Value, int] | None:
    """For each value that changes from step to step, which result of the step before it is."""
    twins: dict[Value, Value] = {}
    before = [value for node in previous for value in node.outputs]
    links: dict[Value, int | None] = {}
    for model, node in zip(first, step, strict=True):
        if model in items:
            if items.get(node) != (items[model].key, index):
                return None
            pairs = [[v for v in each.operands if not v.is_stored] for each in (model, node)]
        elif (model.op, model.attrs) != (node.op, node.attrs) or not _is_plain(node):
            return None
        else:
            pairs = [model.operands, node.operands]
        if _types(pairs[0], model) != _types(pairs[1], node):
            return None
        for old, new in zip(*pairs, strict=True):
            if old in twins or old.is_free or new.is_free:
                if not (twins.get(old) is new or _is_same_literal(old, new)):
                    return None
                continue
            source = before.index(new) if new in before and new.dtype in FLOATS else None
            if (source is None and new is not old) or links.setdefault(old, source) != source:
                return None
        twins |= zip(model.outputs, node.outputs, strict=True)
    return {value: source for value, source in links.items() if source is not None}


def _types(operands: list[Value], node: Node) -> list[object]:
    return [len(operands), *((v.dtype, v.shape, v.is_list) for v in (*operands, *node.outputs))]


def _is_same_literal(a: Value, b: Value) -> bool:
    if not (is_literal(a) and is_literal(b)):
        return False
    if a.constant and b.constant:
        return a.constant.load().tobytes() == b.constant.load().tobytes()
    return a.sizes is not None and b.sizes is not None and a.sizes.tolist() == b.sizes.tolist()
