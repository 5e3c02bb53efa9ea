"""Merge nodes that compute the same thing."""

from collections.abc import Hashable

from unonnx.codegen.ir import dims
from unonnx.codegen.ir.dims import Atom, Dim
from unonnx.codegen.ir.graph import Block, Node, Value, new_symbols
from unonnx.codegen.passes.rewriting import Replacement, rewrite
from unonnx.codegen.passes.substitution import Substitution


def _operand_key(value: Value | None) -> Hashable:
    if value is None or not value.is_free or value.is_weight:
        return value
    if value.sizes is not None:
        return value.dtype, value.shape, tuple(value.sizes.flat)
    assert value.constant
    if dims.less(value.size, 64) == 1:
        return value.dtype, value.shape, value.constant.load().tobytes()
    return value


def merge_repeats(body: Block) -> None:
    """Within one module only, since layers that shared a result would no longer be alike."""
    homes = {node: block for block in body.with_nested() for node in block.nodes}
    seen: dict[Hashable, Node] = {}
    # Later nodes speak of the symbol that a dropped node brought.
    counts: dict[Atom, Dim] = {}

    def reuse(node: Node) -> Replacement:
        if node.blocks or not node.outputs or node.op == "random":
            return None
        if node.op != "nonzero" and new_symbols(node):
            return None
        operands = tuple(map(_operand_key, node.inputs))
        attrs = tuple(node.attrs.items())
        key = (homes[node], node.origin.scope, node.op, operands, attrs, node.output.dtype)
        earlier = seen.setdefault(key, node)
        if earlier is node:
            return None
        if node.op == "nonzero" and (count := dims.as_atom(node.output.shape[0])):
            counts[count] = earlier.output.shape[0]
        return earlier.outputs

    rewrite(body, reuse)
    if counts:
        Substitution(counts).apply_to_block(body)
