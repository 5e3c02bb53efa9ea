"""Linear layers, embeddings, and the biases that exporters add in a node of their own."""

from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.builder import cursor
from unonnx.codegen.ir.dtypes import FLOATS
from unonnx.codegen.ir.graph import Node, Value
from unonnx.codegen.ir.paths import path_of
from unonnx.codegen.passes.fusion.matching import either_order, per_axis
from unonnx.codegen.passes.rewriting import Replacement, Rules, made_by, used_once


def matmul_with_weight(node: Node) -> Replacement:
    x, weight = node.operands
    if weight.rank != 2 or weight.dtype not in FLOATS:
        return None
    if weight.is_stored:
        return ops.linear(x, weight, transposed=True)
    flipped = made_by(weight, "transpose")
    return ops.linear(x, flipped.operands[0]) if flipped and flipped.operands[0].is_stored else None


def _is_foreign(bias: Value, layer: Node) -> bool:
    """Whether its path shows that it was a parameter of another module than the layer."""
    owner, scope = path_of(bias).parent, layer.origin.scope
    if owner and (matrix := path_of(layer.operands[1])):
        return owner != matrix.parent
    return bool(owner and path_of(bias).name == "bias" and scope.without_functions().below(owner))


def added_bias(node: Node) -> Replacement:
    for product, bias in either_order(node):
        layer = made_by(product, "linear", "conv", "conv_transpose")
        if not layer or layer.inputs[2] or not used_once(product) or _is_foreign(bias, layer):
            continue
        if per_axis(bias, product, -1 if layer.op == "linear" else 1):
            vector = ops.flatten(bias)
            cursor().origin = layer.origin
            return getattr(ops, layer.op)(*layer.operands, vector, **layer.attrs)  # type: ignore[no-any-return]
    return None


def linear_on_rows(node: Node) -> Replacement:
    """A matrix made of the leading axes, a linear layer, and the leading axes put back."""
    layer = made_by(node.operands[0], "linear")
    if not layer or not used_once(layer.output) or node.output.rank < 3:
        return None
    rows = made_by(layer.operands[0], "reshape")
    if not rows or layer.output.rank != 2:
        return None
    x, shape = rows.operands[0], node.output.shape
    if shape[-1] != layer.output.shape[-1]:
        # The second reshape was merged with one that splits the features.
        leading = x.shape[:-1]
        if x.rank < 3 or x.shape[-1] != rows.output.shape[-1]:
            return None
    else:
        leading = shape[:-1]
    if dims.product(leading) != layer.output.shape[0]:
        return None
    here = cursor().origin
    cursor().origin = rows.origin
    x = ops.reshape(x, [*leading, rows.output.shape[-1]])
    cursor().origin = layer.origin
    result = ops.linear(x, layer.operands[1], layer.inputs[2], **layer.attrs)
    cursor().origin = here
    return ops.reshape(result, shape)


def linear_on_vector(node: Node) -> Replacement:
    """A vector as a matrix of one row, a linear layer, and a vector again."""
    layer = made_by(node.operands[0], "linear")
    row = layer and used_once(layer.output) and made_by(layer.operands[0], "reshape")
    if not layer or not row or not row.operands[0].rank == node.output.rank == 1:
        return None
    if row.output.shape != (1, *row.operands[0].shape):
        return None
    cursor().origin = layer.origin
    return ops.linear(row.operands[0], layer.operands[1], layer.inputs[2], **layer.attrs)


def table_lookup(node: Node) -> Replacement:
    table, indices = node.operands
    if not table.is_weight or table.rank != 2 or node.attrs["axis"] != 0:
        return None
    return ops.embedding(indices, table)


RULES: Rules = {
    "matmul": [matmul_with_weight],
    "add": [added_bias],
    "reshape": [linear_on_rows, linear_on_vector],
    "take": [table_lookup],
}
