"""The stored tensors that two branches read."""

from unonnx.codegen.ir import ops
from unonnx.codegen.ir.builder import HOST_LIMIT
from unonnx.codegen.ir.graph import Block, Node, Value
from unonnx.codegen.passes.rewriting import Replacement, rewrite, used_once


def is_trained(value: Value | None) -> bool:
    """A weight, or a table of integers that may be a quantised one."""
    if value is None or not value.is_stored:
        return False
    return value.is_weight or (isinstance(value.size, int) and value.size > HOST_LIMIT)


def stored_tensors(block: Block) -> set[Value]:
    return {value for node in block.walk() for value in node.operands if is_trained(value)}


def fold_unshared(body: Block) -> None:
    """A weight wasn't folded while both branches read it. Now one node may be its only reader."""

    def fold(node: Node) -> Replacement:
        if node.op not in ("reshape", "transpose", "cast"):
            return None
        (x,) = node.operands
        if not (x.is_weight and x.constant and x.constant.is_shared and used_once(x)):
            return None
        x.constant.is_shared = False
        if node.op == "reshape":
            return ops.reshape(x, node.output.shape)
        if node.op == "transpose":
            return ops.transpose(x, node.attrs["perm"])
        return ops.cast(x, node.output.dtype)

    rewrite(body, fold)
