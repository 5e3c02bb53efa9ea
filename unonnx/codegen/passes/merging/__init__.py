"""Make one network of an `if` around two copies of it, as in a decoder with and without a cache.

What both branches do runs once, and the condition is tested only where they differ.
"""

from unonnx.codegen.ir.graph import Block, Node, Value
from unonnx.codegen.passes.merging.pairing import Pairing
from unonnx.codegen.passes.merging.planning import Plan, Tangled
from unonnx.codegen.passes.merging.weaving import weave
from unonnx.codegen.passes.merging.weights import fold_unshared, stored_tensors


def merge_branches(body: Block) -> bool:
    """Returns whether anything changed."""
    places = [(block, node) for block in body.with_nested() for node in block.nodes]
    changed = False
    for block, node in reversed(places):  # Inner ones first, so that outer ones stay in place.
        if node.op == "if" and (plan := _plan(node)):
            weave(plan, node, block, body)
            changed = True
    if changed:
        fold_unshared(body)
    return changed


def _plan(node: Node) -> Plan | None:
    then, otherwise = node.blocks
    ours, theirs = stored_tensors(then), stored_tensors(otherwise)
    # Two networks that have only a few weights in common are better left apart.
    if 2 * _elements(ours & theirs) <= min(_elements(ours), _elements(theirs)):
        return None
    ends = zip(then.outputs, otherwise.outputs, strict=True)
    if any(a.rank != b.rank or a.is_list for a, b in ends):
        return None
    pairing = Pairing(then, otherwise)
    try:
        return Plan(pairing) if pairing.joins_weights else None
    except Tangled:
        return None


def _elements(tensors: set[Value]) -> int:
    return sum(size for tensor in tensors if isinstance(size := tensor.size, int))
