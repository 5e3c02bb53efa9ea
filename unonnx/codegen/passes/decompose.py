"""Core operators in terms of simpler ones, for whichever target lacks a form of them."""

from functools import reduce

from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.dims import Dim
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


def _overhang(x: Value, window: ops.Window) -> list[tuple[Dim, Dim]]:
    """How far the last window of each axis reaches beyond the padding."""
    counts = window.output_sizes(x.shape[2:])
    axes = zip(x.shape[2:], counts, window.strides, window.spans, window.pads, strict=True)
    return [
        (
            0,
            dims.maximum((count - 1) * stride + span - size - sum(pads), 0)
            if window.ceil_mode
            else 0,
        )
        for size, count, stride, span, pads in axes
    ]


def pool_by_slices(op: str, padded: Value, window: ops.Window, counts: tuple[Dim, ...]) -> Value:
    """Combine the elements of each window with `op`, one axis after another."""
    axes = zip(window.kernel, window.dilations, window.strides, counts, strict=True)
    for axis, (size, dilation, stride, count) in enumerate(axes, 2):
        starts = range(0, size * dilation, dilation)
        taps = [ops.slice(padded, axis, at, at + (count - 1) * stride + 1, stride) for at in starts]
        padded = reduce(lambda a, b: ops.binary(op, a, b), taps)
    return padded


def _max_pool(node: Node) -> Value:
    (x,), window = node.operands, node.attrs["window"]
    if x.dtype not in FLOATS:
        return ops.cast(ops.max_pool(ops.cast(x, FLOAT32), window), x.dtype)
    pairs = zip(window.pads, _overhang(x, window), strict=True)
    pads = [(before, after + extra) for (before, after), (_, extra) in pairs]
    if window != window.unpadded():  # The layer may do the rest.
        plain = window.unpadded()._replace(ceil_mode=False)
        pooled = ops.max_pool(ops.pad(x, pads, value=lowest(x.dtype)), plain)
        return _first(pooled, node.output)
    with ops.function("max_pool"):
        padded = ops.pad(x, pads, value=lowest(x.dtype))
        return pool_by_slices("max", padded, window, node.output.shape[2:])


def _first(pooled: Value, like: Value) -> Value:
    """Drop the windows that start in the padding, as `ceil_mode` does."""
    window = like.producer.attrs["window"] if like.producer else None
    for axis in range(2, like.rank if window and window.ceil_mode else 2):
        pooled = ops.slice(pooled, axis, 0, like.shape[axis])
    return pooled


def _avg_pool(node: Node) -> Value:
    (x,), window = node.operands, node.attrs["window"]
    overhang, counts = _overhang(x, window), node.output.shape[2:]

    def total(values: Value, fill: int) -> Value:
        padded = ops.pad(ops.pad(values, window.pads, value=fill), overhang)
        return pool_by_slices("add", padded, window, counts)

    with ops.function("avg_pool"):
        ones = ops.full([1, 1, *x.shape[2:]], 1, _widened(x).dtype)
        mean = total(_widened(x), 0) / total(ones, int(node.attrs["count_pads"]))
        return ops.cast(mean, x.dtype)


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
        if mode == "edge":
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
    "avg_pool": _avg_pool,
    "batch_norm": _batch_norm,
    "conv": _conv,
    "embedding": _embedding,
    "group_norm": _group_norm,
    "hard_sigmoid": _hard_sigmoid,
    "layer_norm": _norm,
    "linear": _linear,
    "max_pool": _max_pool,
    "pad": _pad,
    "relu": lambda node: ops.maximum(node.operands[0], 0),
    "rms_norm": _norm,
    "wrap_indices": _wrap_indices,
}
