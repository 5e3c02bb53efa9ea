"""Keep a caller's write to an output from changing the model, an input or another output."""

from typing import NamedTuple

from unonnx.codegen.ir import ops
from unonnx.codegen.ir.builder import building, is_literal
from unonnx.codegen.ir.graph import Block, Node, Origin, Value

# The operators whose result may share its memory with their first operand.
_VIEWS = {"reshape", "squeeze_all", "transpose", "slice", "index", "split", "bit_cast"}
_VIEWS |= {"list_item", "list_erase", "expand", "frames", "same", "cut_to", "subscript"}
# Several elements of their result are one in memory.
_OVERLAPPING = ("expand", "frames")


class _Memory(NamedTuple):
    owner: Value
    # The result of a split that it lies in. Those of one split don't overlap.
    part: Value | None = None
    overlaps_itself: bool = False

    def meets(self, other: "_Memory") -> bool:
        if self.owner is not other.owner:
            return False
        mine, theirs = self.part, other.part
        return not (mine and theirs and mine is not theirs and mine.producer is theirs.producer)


def copy_shared_outputs(body: Block) -> None:
    """For a target whose tensors can be views."""
    tracer, inputs = _Tracer(body), set(body.inputs)
    given: dict[Value, list[_Memory]] = {}
    for at, output in enumerate(body.outputs):
        places = tracer.places(output)
        if any(
            place.overlaps_itself
            or place.owner in inputs
            or place.owner.is_stored
            or any(map(place.meets, given.get(place.owner, ())))
            for place in places
        ):
            with building(body) as cursor:
                cursor.origin = Origin()
                body.outputs[at] = ops.copy(output)
            body.outputs[at].name = output.name
            continue
        for place in places:
            given.setdefault(place.owner, []).append(place)


class _Tracer:
    def __init__(self, body: Block) -> None:
        # A carried value is what its loop began with, or what the last step gave.
        self._carried = {
            value: [first, last]
            for node in body.walk()
            if node.op == "loop"
            for value, first, last in zip(
                node.blocks[0].inputs, node.operands, node.blocks[0].outputs, strict=False
            )
        }

    def places(self, output: Value) -> list[_Memory]:
        found, seen, pending = [], set(), [_Memory(output)]
        while pending:
            place = pending.pop()
            if place in seen or is_literal(place.owner):
                continue
            seen.add(place)
            node = place.owner.producer
            sources = self._carried.get(place.owner) or (
                _sources(node, place.owner) if node else []
            )
            part = place.owner if node and node.op == "split" else place.part
            overlaps = place.overlaps_itself or bool(node and node.op in _OVERLAPPING)
            pending += [_Memory(source, part, overlaps) for source in sources]
            if not sources or (overlaps and all(map(is_literal, sources))):
                found.append(place._replace(overlaps_itself=overlaps))
        return found


def _sources(node: Node, result: Value) -> list[Value]:
    """The values whose memory `result` may share."""
    if node.blocks:
        at = node.outputs.index(result)
        first = node.operands[at : at + 1] if node.op == "loop" else []
        return [*first, *(block.outputs[at] for block in node.blocks)]
    if node.op in ("make_list", "list_insert") or (node.op == "einsum" and len(node.operands) == 1):
        return node.operands
    return node.operands[:1] if node.op in _VIEWS else []
