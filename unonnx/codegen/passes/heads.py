"""Give attention back its axis of heads, where the model folded that into the batch for `bmm`."""

from unonnx.codegen.ir import ops
from unonnx.codegen.ir.dims import Shape
from unonnx.codegen.ir.graph import Node, Value
from unonnx.codegen.passes.rewriting import Replacement, Rules, made_by, used_once


def _before_folding(x: Value) -> Value | None:
    """The tensor whose first two axes were merged to make `x`."""
    reshape = made_by(x, "reshape")
    if not reshape or (x.rank, (whole := reshape.operands[0]).rank) != (3, 4):
        return None
    batch, heads, *rest = whole.shape
    return whole if x.shape == (batch * heads, *rest) else None


def _unfolded(x: Value, leading: Shape) -> Value:
    swap = made_by(x, "transpose")
    if swap and swap.attrs["perm"] == (0, 2, 1):
        return ops.swap_axes(_unfolded(swap.operands[0], leading), 2, 3)
    reshape = made_by(x, "reshape")
    return ops.reshape(reshape.operands[0] if reshape else x, (*leading, *x.shape[1:]))


def _product(x: Value) -> Value | None:
    """`x` with heads, if it is a product whose left side had them."""
    product = made_by(x, "matmul")
    if not product:
        return None
    a, b = product.operands
    left = _before_folding(a)
    if not left or b.rank != 3 or b.shape[0] != a.shape[0]:
        return None
    return ops.matmul(left, _unfolded(b, left.shape[:2]))


def product_then_unfold(node: Node) -> Replacement:
    (x,) = node.operands
    product = _product(x) if used_once(x) else None
    return product if product and product.shape == node.output.shape else None


def softmax_of_heads(node: Node) -> Replacement:
    (x,) = node.operands
    if node.attrs["axis"] != 2 or not used_once(x):
        return None
    scores = _before_folding(x) or _product(x)
    return scores and ops.reshape(ops.softmax(scores, 3), x.shape)


def weighted_sum_of_heads(node: Node) -> Replacement:
    is_weighted = made_by(_before_folding(node.operands[0]), "softmax")
    product = _product(node.output) if is_weighted else None
    return product and ops.reshape(product, node.output.shape)


RULES: Rules = {
    "reshape": [product_then_unfold],
    "softmax": [softmax_of_heads],
    "matmul": [weighted_sum_of_heads],
}
