"""Give well-known steps a function and a name. Only scopes and names change, never a result."""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import TypeAlias

from unonnx.codegen.ir import ops
from unonnx.codegen.ir.builder import building
from unonnx.codegen.ir.dtypes import FLOATS
from unonnx.codegen.ir.graph import Block, Node, Value
from unonnx.codegen.ir.naming import named
from unonnx.codegen.passes.fusion.matching import either_order, scaled
from unonnx.codegen.passes.rewriting import made_by

_CUTS = ("slice", "index", "split")
_LAYOUT = (*_CUTS, "reshape", "concat", "stack")
_ARITHMETIC = (*ops.BINARY, *ops.UNARY, "clip", "where", "cast", "reshape")
_LONGEST = 64

# The nodes of a function that ends in the given node, if there is one.
Finder: TypeAlias = Callable[[Node, "_Readers"], Collection[Node] | None]


class _Readers:
    def __init__(self, block: Block) -> None:
        self._inner = set(block.nodes)
        self._readers: dict[Value, list[Node | None]] = defaultdict(list)
        for node in block.nodes:
            for value in node.reads():
                self._readers[value].append(node)
        for value in block.outputs:
            self._readers[value].append(None)

    def cone(self, last: Node, goes_on: Callable[[Node, Value], bool]) -> list[Node]:
        """`last`, and the nodes that work only for it. `goes_on` picks the operands to follow."""
        nodes, inside = [last], {last}
        for node in nodes:
            for value in node.operands:
                maker = value.producer
                if not maker or maker in inside or len(nodes) == _LONGEST:
                    continue
                is_plain = maker in self._inner and not maker.origin.scope.is_function
                is_private = all(inside.issuperset(self._readers[x]) for x in maker.outputs)
                has_weight = any(x.is_weight for x in maker.operands)
                if is_plain and is_private and not has_weight and goes_on(node, value):
                    nodes.append(maker)
                    inside.add(maker)
        return nodes


def name_functions(body: Block) -> None:
    for block in body.with_nested():
        readers = _Readers(block)
        for last in reversed(block.nodes):  # So that a function is as large as it can be.
            for name, find in _FINDERS.get(last.op, {}).items():
                if not last.origin.scope.is_function and (nodes := find(last, readers)):
                    _gather(nodes, last, name)


def _gather(nodes: Collection[Node], last: Node, name: str) -> None:
    with building(Block()) as at:
        at.origin = last.origin
        with ops.function(name):
            for node in nodes:
                node.origin = replace(node.origin, scope=at.origin.scope)


def _inputs(nodes: Collection[Node]) -> set[Value]:
    values = (value for node in nodes for value in node.operands)
    return {value for value in values if value.producer not in nodes and not value.is_free}


def _rotation(last: Node, readers: _Readers) -> list[Node] | None:
    """x * cos + y * sin, where y is x with its halves or neighbours swapped and one negated."""
    for plain, turned in either_order(last):
        for x, cos in either_order(made_by(plain, "mul")):
            for swapped, sin in either_order(made_by(turned, "mul")):
                if not made_by(swapped, "concat", "reshape") or x.dtype not in FLOATS:
                    continue
                ends = x, cos, sin
                nodes = readers.cone(last, lambda _, value, ends=ends: value not in ends)  # type: ignore[misc]
                steps = sorted(node.op for node in nodes if node.op not in _LAYOUT)
                is_swap = any(node.op in _CUTS and node.operands[0] is x for node in nodes)
                if is_swap and steps == ["add", "mul", "mul", "neg"] and _inputs(nodes) <= {*ends}:
                    _name_rotation(nodes, cos, sin)
                    return nodes
    return None


def _name_rotation(nodes: list[Node], cos: Value, sin: Value) -> None:
    for value, name in ((cos, "cos"), (sin, "sin")):
        if not value.is_free:
            named(value, name)
    for node in nodes:
        if node.op == "split" and len(node.outputs) == 2:
            named(node.outputs[0], "first")
            named(node.outputs[1], "second")
        elif node.op == "concat":
            named(node.output, "turned")


def _repeated_heads(last: Node, readers: _Readers) -> list[Node] | None:
    """[batch, heads, length, width] with each head repeated, for grouped queries."""
    expand = made_by(last.operands[0], "expand")
    widen = expand and made_by(expand.operands[0], "reshape")
    if not expand or not widen or not last.output.rank == widen.operands[0].rank == 4:
        return None
    (x,), repeats = widen.operands, expand.output.shape[2]
    batch, heads, *rest = x.shape
    if (widen.output.shape, expand.output.shape, last.output.shape) != (
        (batch, heads, 1, *rest),
        (batch, heads, repeats, *rest),
        (batch, heads * repeats, *rest),
    ):
        return None
    nodes = readers.cone(last, lambda _, value: value is not x)
    return nodes if len(nodes) == 3 else None


def _box_corners(last: Node, readers: _Readers) -> list[Node] | None:
    """Centres less and plus half the sides, where each side is an anchor's times an exponential."""
    corners = [made_by(value, "sub", "add") for value in last.operands]
    if [corner and corner.op for corner in corners] != ["sub", "sub", "add", "add"]:
        return None
    axes = []
    for low, high in zip(corners[:2], corners[2:], strict=True):
        assert low and high
        centre, half = low.operands
        products = either_order(made_by(scaled(half)[0], "mul"))
        side = next((side for factor, side in products if made_by(factor, "exp")), None)
        if side is None or {*high.operands} != {centre, half}:
            return None
        axes.append((centre, half, side))
    nodes = readers.cone(
        last, lambda node, x: node.op not in _CUTS and bool(made_by(x, *_ARITHMETIC, *_CUTS))
    )
    for words, values in zip((("x", "width", "left"), ("y", "height", "top")), axes, strict=True):
        _name_box_axis(nodes, *values, *words)
    for value, name in zip(last.operands, ("x_min", "y_min", "x_max", "y_max"), strict=True):
        named(value, name)
    named(last.output, "boxes")
    return nodes


def _name_box_axis(
    nodes: list[Node], centre: Value, half: Value, side: Value, axis: str, length: str, edge: str
) -> None:
    named(centre, f"center_{axis}")
    named(half, f"half_{length}")
    if side.producer in nodes:
        named(side, length)
    if (widened := made_by(side, "reshape")) in nodes and widened:
        side = named(widened.operands[0], f"anchor_{length}")
    if (span := made_by(side, "sub")) and (start := made_by(span.operands[1], *_CUTS)) in nodes:
        assert start
        named(span.operands[1], edge)
        for value in _inputs(nodes):
            named(value, "anchors" if value is start.operands[0] else "deltas")


def _position_buckets(last: Node, readers: _Readers) -> list[Node] | None:
    """Distances between positions, exact when they are short and logarithmic beyond."""
    if last.output.dtype in FLOATS:
        return None
    nodes = readers.cone(last, lambda _, value: _is_of_distance(value))
    inputs = list(_inputs(nodes))
    if not any(node.op == "log" for node in nodes) or len(inputs) != 1:
        return None
    if not _is_distance(inputs[0]):
        return None
    named(inputs[0], "distances")
    for choice in (node for node in nodes if node.op == "where"):
        for value, name in zip(choice.operands[1:], ("near", "far"), strict=True):
            if value.producer in nodes:
                named(value, name)
    return nodes


def _causal_buckets(last: Node, readers: _Readers) -> list[Node] | None:
    """Where all later positions share a bucket."""
    nodes = _position_buckets(last, readers)
    return None if not nodes or any(node.op == "abs" for node in nodes) else nodes


def _is_distance(value: Value) -> bool:
    difference = made_by(value, "sub")
    widened = [made_by(x, "reshape") for x in difference.operands] if difference else [None]
    return all(node and made_by(node.operands[0], "arange") for node in widened)


def _is_of_distance(value: Value) -> bool:
    return bool(made_by(value, *_ARITHMETIC)) and not _is_distance(value)


_FINDERS: dict[str, dict[str, Finder]] = {
    "add": {"apply_rotary": _rotation, "position_buckets": _position_buckets},
    "where": {"causal_position_buckets": _causal_buckets, "position_buckets": _position_buckets},
    "reshape": {"repeat_heads": _repeated_heads},
    "stack": {"decode_boxes": _box_corners},
    "concat": {"decode_boxes": _box_corners},
}
