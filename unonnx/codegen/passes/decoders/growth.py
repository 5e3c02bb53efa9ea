"""Find the outputs that are an input with the new tokens' rows after it."""

from collections.abc import Container
from typing import NamedTuple

from unonnx.codegen.ir import dims
from unonnx.codegen.ir.dims import Dim
from unonnx.codegen.ir.dtypes import FLOATS
from unonnx.codegen.ir.graph import Node, Value
from unonnx.codegen.passes.decoders.flow import MOVES


class Growth(NamedTuple):
    past: Value
    present: Value
    axis: int
    # The nodes that add the rows: two, if keys and values are stacked.
    joins: list[Node]


def growth_of(present: Value, inputs: Container[Value]) -> Growth | None:
    if present.dtype not in FLOATS or present.is_list:
        return None
    sources, steps = _sources(present)
    match [value for value in sources if value in inputs]:
        case [past] if (past.dtype, past.rank) == (present.dtype, present.rank):
            pass
        case _:
            return None
    joins = {
        node: axis
        for node in steps
        for axis, size in enumerate(past.shape)
        if _is_length(size, _length_before(node))
    }
    # A cache that drops old rows doesn't tell how many tokens there were.
    if len(set(joins.values())) != 1 or any(map(_cuts_a_length, steps)):
        return None
    return Growth(past, present, next(iter(joins.values())), list(joins))


def _sources(value: Value) -> tuple[list[Value], list[Node]]:
    """The values whose elements are in `value`, and the nodes that put them there."""
    values, nodes = [value], []
    for each in values:
        node = each.producer
        if node and node.op == "if":
            earlier = [block.outputs[node.outputs.index(each)] for block in node.blocks]
        elif node and (node.op in MOVES or node.op == "update_cache"):
            earlier = node.operands[:1] if node.op == "update_cache" else node.operands
            nodes.append(node)
        else:
            continue
        values += [x for x in dict.fromkeys(earlier) if x not in values]
    return values, nodes


def _length_before(node: Node) -> Dim:
    if node.op == "update_cache":
        return node.operands[0].shape[2]
    is_join = node.op == "concat" and len(node.operands) == 2
    return node.operands[0].shape[node.attrs["axis"]] if is_join else 0


def _is_length(size: Dim, joined: Dim) -> bool:
    return not isinstance(size, int) and (size == joined or dims.same_label(size, joined))


def _cuts_a_length(node: Node) -> bool:
    return node.op == "slice" and not isinstance(node.operands[0].shape[node.attrs["axis"]], int)
