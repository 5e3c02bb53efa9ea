"""Merge nodes that compute the same thing."""

from collections.abc import Hashable

from unonnx.codegen.ir import dims
from unonnx.codegen.ir.graph import Block, Node, Value, new_symbols
from unonnx.codegen.passes.rewriting import Replacement, rewrite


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

    def reuse(node: Node) -> Replacement:
        # Later nodes may use a symbol that this one brings.
        if node.blocks or not node.outputs or node.op == "random" or new_symbols(node):
            return None
        operands = tuple(map(_operand_key, node.inputs))
        attrs = tuple(node.attrs.items())
        key = (homes[node], node.origin.scope, node.op, operands, attrs, node.output.dtype)
        earlier = seen.setdefault(key, node)
        return None if earlier is node else earlier.outputs

    rewrite(body, reuse)
