"""Operators on quantised tensors. None folds, so that weights stay as small as they are stored.

A scale or a zero point broadcasts against the tensor that it belongs to. `passes/gradients.py`
later makes floats of the codes and sums that a run computes.
"""

import re
from dataclasses import replace

from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.builder import FOLD_LIMIT, add_node, emit
from unonnx.codegen.ir.dtypes import FLOAT32, INT32, UINT8, DType
from unonnx.codegen.ir.graph import Value

LINEAR = ("block_linear", "int8_linear")
# What such a layer calls its inputs, from the second on.
SLOTS = ("weight", "bias", "weight_scale", "weight_zero_point")
# A name that an author chose, as against one that an exporter numbered.
_TELLING_NAME = re.compile(r"([\w.]+\.)?[A-Za-z_]+")


def held(value: Value, role: str) -> Value:
    """A stored tensor as a field, even a single number, so that alike layers share a class."""
    stored = value.constant
    if not stored or not value.is_stored:
        return value
    if stored.is_shared and dims.less(FOLD_LIMIT, value.size) == 1:
        return value  # A copy would be stored twice.
    name = stored.name if _TELLING_NAME.fullmatch(stored.name) else role
    return replace(value, constant=replace(stored, name=name, is_weight=True, is_shared=False))


def table(value: Value) -> Value:
    """`value`, marked so that looking up its rows makes no embedding, which would be trained."""
    if value.is_stored and value.constant:
        value.constant.is_weight = False
    return value


def quantize(x: Value, scale: Value, zero_point: Value) -> Value:
    """`saturate(x / scale, zero_point)`, for float32 `x` and `scale`."""
    shape = ops.broadcast_shapes(x.shape, scale.shape, zero_point.shape)
    return emit("quantize", [x, scale, zero_point], zero_point.dtype, shape)


def saturate(x: Value, zero_point: Value) -> Value:
    """Round float32 `x` to even, add `zero_point`, and clamp to the range of its dtype."""
    return emit("saturate", [x, zero_point], zero_point.dtype, x.shape)


def dequantize(
    codes: Value, scale: Value, zero_point: Value | None = None, bias: Value | None = None
) -> Value:
    """(codes - zero_point) * scale + bias, in the dtype of `scale`.

    Only integers have a zero point, and only those without one have a bias.
    """
    shape = ops.broadcast_shapes(codes.shape, scale.shape, zero_point.shape if zero_point else ())
    return emit("dequantize", [codes, scale, zero_point, bias], scale.dtype, shape)


def fake_quantize(x: Value, scale: Value, zero_point: Value) -> Value:
    """`quantize`, and then `dequantize`."""
    return emit("fake_quantize", [x, scale, zero_point], x.dtype, x.shape)


def dynamic_quantize(x: Value, codes: DType = UINT8) -> list[Value]:
    """The uint8 codes, scale and zero point that cover the range of float32 `x`."""
    results = [Value(codes, x.shape), Value(FLOAT32, ()), Value(UINT8, ())]
    return add_node("dynamic_quantize", [x], results).outputs


def split_bytes(packed: Value, bits: int) -> Value:
    """Each byte of the last axis as codes of 1, 2, 4 or 8 bits, the lowest first."""
    shape = (*packed.shape[:-1], packed.shape[-1] * (8 // bits))
    if packed.size == 0:
        return ops.full(shape, 0, UINT8)
    return packed if bits == 8 else emit("split_bytes", [packed], UINT8, shape, bits=bits)


def integer_matmul(a: Value, a_zero_point: Value, b: Value, b_zero_point: Value) -> Value:
    """The exact int32 product of 8-bit operands of rank 2 or more, less their zero points."""
    ops.merge_sizes(a.shape[-1], b.shape[-2])
    shape = (*ops.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    return emit("integer_matmul", [a, a_zero_point, b, b_zero_point], INT32, shape)


def block_linear(
    x: Value,
    weight: Value,
    bias: Value | None,
    scale: Value,
    zero_point: Value | None,
    *,
    bits: int,
    may_round: bool = False,
) -> Value:
    """A linear layer whose rows of weights are cut into blocks, each with a scale.

    `weight` is `[outputs, blocks, bytes]` and `zero_point` is `[outputs, bytes]`, both packed as
    for `split_bytes`. Without a zero point, the middle code is zero. With `may_round`, the product
    may be of bfloat16 operands, and be rounded to that.
    """
    outputs, blocks, length = weight.shape
    ops.merge_sizes(x.shape[-1], blocks * length * (8 // bits))
    inputs, shape = [x, weight, bias, scale, zero_point], (*x.shape[:-1], outputs)
    return emit("block_linear", inputs, x.dtype, shape, bits=bits, may_round=may_round)


def int8_linear(
    x: Value, weight: Value, bias: Value | None, scale: Value, zero_point: Value | None
) -> Value:
    """A linear layer on `dynamic_quantize(x)` and 8-bit codes of shape `[inputs, outputs]`.

    `scale` and `zero_point` are alike: a single number, or one for each output.
    """
    ops.merge_sizes(x.shape[-1], weight.shape[0])
    shape = (*x.shape[:-1], weight.shape[1])
    return emit("int8_linear", [x, weight, bias, scale, zero_point], x.dtype, shape)


def integer_conv(
    x: Value,
    x_zero_point: Value,
    weight: Value,
    weight_zero_point: Value,
    window: ops.Window,
    groups: int,
) -> Value:
    """The exact int32 convolution of integers less their zero points."""
    ops.merge_sizes(x.shape[1], weight.shape[1] * groups)
    shape = (x.shape[0], weight.shape[0], *window.output_sizes(x.shape[2:]))
    ops.not_empty(*shape[2:])
    inputs = [x, x_zero_point, weight, weight_zero_point]
    return emit("integer_conv", inputs, INT32, shape, window=window, groups=groups)
