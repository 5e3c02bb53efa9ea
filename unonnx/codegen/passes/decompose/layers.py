"""Layers in terms of simpler operators, for whichever target lacks a form of them."""

from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.dtypes import BOOL, FLOAT64, FLOATS, INT32, lowest
from unonnx.codegen.ir.graph import Node, Unsupported, Value


def norm(node: Node) -> Value:
    x, weight, bias = [*node.inputs, None][:3]
    assert x
    axes = range(x.rank - node.attrs["count"], x.rank)
    with ops.function(node.op):
        wide = ops.widened(x)
        if node.op == "layer_norm":
            wide = wide - ops.reduce("mean", wide, axes)
        spread = ops.unary("sqrt", ops.reduce("mean", wide * wide, axes) + node.attrs["epsilon"])
        result = ops.cast(wide / spread, x.dtype)
    result = result * weight if weight else result
    return result + bias if bias else result


def group_norm(node: Node) -> Value:
    x, weight, bias = node.inputs
    assert x
    groups = node.attrs["groups"]
    rows = ops.reshape(x, [x.shape[0], groups, dims.product(x.shape[1:]) // groups])
    result = ops.reshape(ops.layer_norm(rows, None, None, 1, node.attrs["epsilon"]), x.shape)
    if weight and bias:
        return result * ops.along(weight, 1, x.rank) + ops.along(bias, 1, x.rank)
    return result


def batch_norm(node: Node) -> Value:
    x, *vectors = node.operands
    weight, bias, mean, variance = (ops.along(vector, 1, x.rank) for vector in vectors)
    return (x - mean) / ops.unary("sqrt", variance + node.attrs["epsilon"]) * weight + bias


def linear(node: Node) -> Value:
    x, weight, *bias = node.operands
    result = ops.matmul(x, weight if node.attrs["transposed"] else ops.transpose(weight, [1, 0]))
    return result + bias[0] if bias else result


def conv(node: Node) -> Value:
    x, weight, bias = node.inputs
    assert x and weight
    window = node.attrs["window"]
    if window.rank > 3:
        raise Unsupported("a convolution over more than three axes is not supported")
    if x.dtype not in FLOATS:  # Float64 holds these sums exactly.
        wide = [value and ops.cast(value, FLOAT64) for value in (x, weight, bias)]
        return ops.cast(ops.conv(*wide, **node.attrs), x.dtype)  # type: ignore[arg-type]
    return ops.conv(ops.pad(x, window.pads), weight, bias, window.unpadded(), node.attrs["groups"])


def conv_transpose(node: Node) -> Value:
    raise Unsupported("a transposed convolution needs floats, and at most three axes")


def attention(node: Node) -> Value:
    query, key, value, mask = node.inputs
    assert query and key and value
    scale = node.attrs["scale"]
    with ops.function("attention"):
        scores = ops.matmul(query, ops.swap_axes(key, -1, -2))
        if scale is None:
            scores = scores / ops.unary("sqrt", ops.as_value(query.shape[-1], query.dtype))
        else:
            scores = scores * scale
        if mask:
            hidden = lowest(query.dtype)
            scores = ops.where(mask, scores, hidden) if mask.dtype == BOOL else scores + mask
        weights = ops.softmax(scores, -1)
        return ops.matmul(ops.where(ops.unary("is_nan", weights), 0, weights), value)


def hard_sigmoid(node: Node) -> Value:
    return ops.clip(node.operands[0] * node.attrs["alpha"] + node.attrs["beta"], 0, 1)


def embedding(node: Node) -> Value:
    indices, table = node.operands
    return ops.take(table, indices, 0)


def integer_conv(node: Node) -> Value:
    """Float64 holds the sums exactly. Rounding undoes the noise of Winograd and FFT kernels."""
    if node.output.dtype != INT32:  # Its sums are only scaled, so float32's rounding is enough.
        x, x_zero_point, weight, weight_zero_point = node.operands
        x = x - ops.convert(x_zero_point, x.dtype)
        return ops.conv(x, weight - ops.convert(weight_zero_point, x.dtype), None, **node.attrs)
    x, x_zero_point, weight, weight_zero_point = (
        ops.convert(value, FLOAT64) for value in node.operands
    )
    sums = ops.conv(x - x_zero_point, weight - weight_zero_point, None, **node.attrs)
    return ops.cast(ops.unary("round", sums), INT32)


def relu(node: Node) -> Value:
    return ops.maximum(node.operands[0], 0)
