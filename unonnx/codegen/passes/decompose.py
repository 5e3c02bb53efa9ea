"""Core operators in terms of simpler ones, for whichever target lacks a form of them."""

from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.dtypes import BOOL, FLOAT32, FLOAT64, FLOATS, HALVES, lowest
from unonnx.codegen.ir.graph import Node, Unsupported, Value
from unonnx.codegen.passes.rewriting import Rule


def _widened(x: Value) -> Value:
    return ops.cast(x, FLOAT32) if x.dtype in HALVES else x


def _norm(node: Node) -> Value:
    x, weight, bias = [*node.inputs, None][:3]
    assert x
    axes = range(x.rank - node.attrs["count"], x.rank)
    with ops.function(node.op):
        wide = _widened(x)
        if node.op == "layer_norm":
            wide = wide - ops.reduce("mean", wide, axes)
        spread = ops.unary("sqrt", ops.reduce("mean", wide * wide, axes) + node.attrs["epsilon"])
        result = ops.cast(wide / spread, x.dtype)
    result = result * weight if weight else result
    return result + bias if bias else result


def _group_norm(node: Node) -> Value:
    x, weight, bias = node.inputs
    assert x
    groups = node.attrs["groups"]
    rows = ops.reshape(x, [x.shape[0], groups, dims.product(x.shape[1:]) // groups])
    result = ops.reshape(ops.layer_norm(rows, None, None, 1, node.attrs["epsilon"]), x.shape)
    if weight and bias:
        return result * ops.along(weight, 1, x.rank) + ops.along(bias, 1, x.rank)
    return result


def _batch_norm(node: Node) -> Value:
    x, *vectors = node.operands
    weight, bias, mean, variance = (ops.along(vector, 1, x.rank) for vector in vectors)
    return (x - mean) / ops.unary("sqrt", variance + node.attrs["epsilon"]) * weight + bias


def _linear(node: Node) -> Value:
    x, weight, *bias = node.operands
    result = ops.matmul(x, weight if node.attrs["transposed"] else ops.transpose(weight, [1, 0]))
    return result + bias[0] if bias else result


def _conv(node: Node) -> Value:
    x, weight, bias = node.inputs
    assert x and weight
    window = node.attrs["window"]
    if window.rank > 3:
        raise Unsupported("a convolution over more than three axes is not supported")
    if x.dtype not in FLOATS:  # Float64 holds these sums exactly.
        wide = [value and ops.cast(value, FLOAT64) for value in (x, weight, bias)]
        return ops.cast(ops.conv(*wide, **node.attrs), x.dtype)  # type: ignore[arg-type]
    return ops.conv(ops.pad(x, window.pads), weight, bias, window.unpadded(), node.attrs["groups"])


def _conv_transpose(node: Node) -> Value:
    raise Unsupported("a transposed convolution needs floats, and at most three axes")


def _pad(node: Node) -> Value:
    (x,), mode = node.operands, node.attrs["mode"]
    for axis, (before, after) in enumerate(node.attrs["pads"]):
        size = x.shape[axis]
        if (before, after) == (0, 0):
            continue
        if mode == "constant":
            edges = [
                ops.full(ops.with_size(x.shape, axis, width), node.attrs["value"], x.dtype)
                for width in (before, after)
            ]
            x = ops.concat([edges[0], x, edges[1]], axis)
            continue
        positions = ops.arange(-before, size + after)
        if mode == "edge" or dims.less(size, 2) == 1:
            positions = ops.clip(positions, 0, size - 1)
        elif mode == "wrap":
            positions = ops.binary("mod", positions, size)
        else:
            period = dims.maximum(2 * size - 2, 1)
            turned = ops.binary("mod", positions, period)
            positions = ops.minimum(turned, period - turned)
        x = ops.take(x, positions, axis)
    return x


def _wrap_indices(node: Node) -> Value:
    (indices,) = node.operands
    return ops.where(indices < 0, indices + node.attrs["size"], indices)


def _attention(node: Node) -> Value:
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


def _hard_sigmoid(node: Node) -> Value:
    return ops.clip(node.operands[0] * node.attrs["alpha"] + node.attrs["beta"], 0, 1)


def _embedding(node: Node) -> Value:
    indices, table = node.operands
    return ops.take(table, indices, 0)


DECOMPOSITIONS: dict[str, Rule] = {
    "attention": _attention,
    "batch_norm": _batch_norm,
    "conv": _conv,
    "conv_transpose": _conv_transpose,
    "embedding": _embedding,
    "group_norm": _group_norm,
    "hard_sigmoid": _hard_sigmoid,
    "layer_norm": _norm,
    "linear": _linear,
    "pad": _pad,
    "relu": lambda node: ops.maximum(node.operands[0], 0),
    "rms_norm": _norm,
    "wrap_indices": _wrap_indices,
}
