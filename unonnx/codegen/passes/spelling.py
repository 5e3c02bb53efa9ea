"""Write several layout nodes as the one step that a person would write."""

from collections import defaultdict
from itertools import pairwise

from unonnx.codegen.ir import ops
from unonnx.codegen.ir.graph import Block, Node, Value
from unonnx.codegen.ir.scopes import Scope
from unonnx.codegen.passes.liveness import drop_dead
from unonnx.codegen.passes.rewriting import Replacement, made_by, rewrite, used_once


def respell(body: Block) -> None:
    chunks = _chunks(body)
    parts: dict[Node, Value] = {}

    def rule(node: Node) -> Replacement:
        if node in chunks and node not in parts:
            slices, axis = chunks[node], node.attrs["axis"]
            made = ops.split(node.operands[0], axis, [cut.output.shape[axis] for cut in slices])
            for cut, part in zip(slices, made, strict=True):
                parts[cut], part.name = part, cut.output.name
        return parts.get(node) or (_stack(node) if node.op == "concat" else None)

    if rewrite(body, rule):
        drop_dead(body)


def _chunks(body: Block) -> dict[Node, list[Node]]:
    """For each slice that is one of the equal parts of an axis, all those parts in order."""
    groups: dict[tuple[Block, Scope, Value, int, int], list[Node]] = defaultdict(list)
    for block in body.with_nested():
        for node in block.nodes:
            if node.op != "slice" or node.operands[0].is_free:
                continue
            (x,), (axis, start, stop, step) = node.operands, node.attrs.values()
            if step == 1 and isinstance(start, int) and isinstance(stop, int):
                groups[block, node.origin.scope, x, axis, stop - start].append(node)
    found: dict[Node, list[Node]] = {}
    for (_, _, x, axis, length), slices in groups.items():
        slices.sort(key=lambda node: node.attrs["start"])
        starts = [node.attrs["start"] for node in slices]
        is_tiled = starts[0] == 0 and all(b - a == length for a, b in pairwise(starts))
        if length and is_tiled and length * len(slices) == x.shape[axis]:
            found |= dict.fromkeys(slices, slices)
    return found


def _stack(node: Node) -> Value | None:
    axis, items = node.attrs["axis"], []
    for part in node.operands:
        widened = made_by(part, "reshape")
        if not widened or not used_once(part) or part.shape[axis] != 1 or part.rank == 1:
            return None
        if widened.operands[0].shape != ops.with_size(part.shape, axis):
            return None
        items.append(widened.operands[0])
    return ops.stacked(items, axis, node.output.shape)
