"""Gather the pieces of each quantised layer, which quantisers scatter over the graph."""

from dataclasses import replace

import numpy as np

from unonnx.codegen.ir import ops
from unonnx.codegen.ir.builder import cursor, emit
from unonnx.codegen.ir.dtypes import FLOAT32, INT32
from unonnx.codegen.ir.graph import Node, Value
from unonnx.codegen.ir.ops import quantized
from unonnx.codegen.passes.rewriting import Replacement, Rules, made_by, used_once


def _are_equal(a: Value | None, b: Value | None) -> bool:
    if a is None or b is None or a.constant is None or b.constant is None:
        return a is b
    return a.dtype == b.dtype and np.array_equal(a.constant.load(), b.constant.load())


def there_and_back(node: Node) -> Replacement:
    forth = made_by(node.operands[0], "quantize")
    if not forth or not all(map(_are_equal, forth.inputs[1:], node.inputs[1:3])):
        return None
    if (forth.origin.operator, node.origin.operator) != ("QuantizeLinear", "DequantizeLinear"):
        return None  # Between layers that compute on codes, the codes are what travels.
    if used_once(forth.output):
        cursor().origin = forth.origin
    return quantized.fake_quantize(forth.operands[0], *node.operands[1:])


def scaled_sums(node: Node) -> Replacement:
    """cast(integer product) * (input scale * weight scale), as dynamic quantisation writes it.

    The input is quantised again in each layer that reads it, so that layers exchange floats.
    """
    cast, scales = made_by(node.operands[0], "cast"), made_by(node.operands[1], "mul")
    product = cast and made_by(cast.operands[0], "integer_matmul", "integer_conv")
    source = product and made_by(product.operands[0], "dynamic_quantize")
    if not (product and scales and source) or node.output.dtype != FLOAT32:
        return None
    input_scale, weight_scale = scales.operands
    if [product.inputs[0], input_scale, product.inputs[1]] != source.outputs:
        return None
    cursor().origin = product.origin
    codes, scale, zero_point = quantized.dynamic_quantize(source.operands[0])
    sums = ops.like(product, [codes, zero_point, *product.operands[2:]], INT32)
    return quantized.dequantize(sums, scale * quantized.held(weight_scale, "weight_scale"))


def dynamic_layer(node: Node) -> Replacement:
    """What `scaled_sums` leaves of a product with a stored matrix, as one layer."""
    sums, scales, *_ = node.operands
    product, both = made_by(sums, "integer_matmul"), made_by(scales, "mul")
    source = product and made_by(product.operands[0], "dynamic_quantize")
    if not (product and both and source) or node.inputs[2] or node.output.dtype != FLOAT32:
        return None
    (codes, input_zero, weight, zero), (input_scale, scale) = product.operands, both.operands
    if [codes, input_scale, input_zero] != source.outputs or not used_once(sums):
        return None
    if not (weight.is_stored and scale.is_stored and zero.is_stored and zero.constant):
        return None
    bias, columns = node.inputs[3], weight.shape[-1]
    if weight.rank != 2 or weight.size == 0 or node.output.shape != sums.shape:
        return None
    is_symmetric = not zero.constant.load().any()
    vectors = filter(None, (scale, bias, None if is_symmetric else zero))
    if not all(_is_by_column(vector) for vector in vectors) or (bias and bias.size != columns):
        return None
    if not is_symmetric and zero.size != scale.size:
        return None
    shape = [columns] * (scale.size != 1)
    cursor().origin = product.origin
    return quantized.int8_linear(
        source.operands[0],
        weight,
        bias and ops.reshape(bias, [columns]),
        ops.reshape(scale, shape),
        None if is_symmetric else ops.reshape(zero, shape),
    )


def _is_by_column(parameter: Value) -> bool:
    return all(size == 1 for size in parameter.shape[:-1])


def layer_bias(node: Node) -> Replacement:
    """As `added_bias`, for a layer that is one operator."""
    for product, bias in (node.operands, node.operands[::-1]):
        layer = made_by(product, *quantized.LINEAR)
        if not layer or layer.inputs[2] or not used_once(product) or not bias.is_stored:
            continue
        is_vector = _is_by_column(bias) and bias.size == product.shape[-1]
        if is_vector and product.shape == node.output.shape:
            cursor().origin = layer.origin
            x, weight, _, *others = layer.inputs
            vector = ops.reshape(bias, [bias.size])
            return ops.like(layer, [x, weight, vector, *others], product.dtype)
    return None


def added_bias(node: Node) -> Replacement:
    """As part of the layer, a bias is frozen like the rest of it, wherever the layer stands."""
    for product, bias in (node.operands, node.operands[::-1]):
        real = made_by(product, "dequantize")
        if not real or len(real.operands) > 2 or not used_once(product) or not bias.is_stored:
            continue
        sums, scale = real.operands
        if made_by(sums, "integer_matmul", "integer_conv") and product.shape == node.output.shape:
            cursor().origin = real.origin
            return quantized.dequantize(sums, scale, None, quantized.held(bias, "bias"))
    return None


def _weight_steps(value: Value | None) -> list[Node]:
    """The nodes, in order, that dequantise a stored tensor into `value` for a single reader."""
    node = made_by(value, "dequantize", "reshape", "transpose")
    if not node or not used_once(node.output):
        return []
    if node.op == "dequantize":
        return [node] if all(operand.is_stored for operand in node.operands) else []
    earlier = _weight_steps(node.operands[0])
    return earlier and [*earlier, node]


def weights_beside_reader(node: Node) -> Replacement:
    """Quantisers list the dequantisation of every weight first, and in no module."""
    chains = [_weight_steps(value) for value in node.inputs]
    steps = [step for chain in chains for step in chain]
    at, scope = cursor(), node.origin.scope
    if not steps or (
        set(at.block.nodes[-len(steps) :]) == set(steps)
        and all(step.origin.scope == scope for step in steps)
    ):
        return None
    inputs = list(node.inputs)
    for position, chain in enumerate(chains):
        for step in chain:
            at.origin = replace(step.origin, scope=scope)
            operands = step.inputs if step is chain[0] else [inputs[position]]
            result = step.output
            inputs[position] = emit(step.op, operands, result.dtype, result.shape, **step.attrs)
    at.origin = node.origin
    return ops.like(node, inputs, node.output.dtype)


_READERS = ("conv", "conv_transpose", "matmul", "linear", "take", "layer_norm")
RULES: Rules = {
    **{op: [weights_beside_reader] for op in _READERS},
    "add": [layer_bias, added_bias, weights_beside_reader],
    "dequantize": [there_and_back, dynamic_layer],
    "mul": [scaled_sums],
}
