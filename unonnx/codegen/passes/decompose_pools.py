"""Pools that a target's layers can't do, in terms of ones that they can or of slices."""

from functools import reduce

from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.dims import Dim, Shape
from unonnx.codegen.ir.dtypes import FLOAT32, FLOAT64, FLOATS, lowest
from unonnx.codegen.ir.graph import Node, Value
from unonnx.codegen.ir.ops.sampling import widened
from unonnx.codegen.passes.decompose import DECOMPOSITIONS

Pads = list[tuple[Dim, Dim]]


def overhang(sizes: Shape, window: ops.Window) -> Pads:
    """How far the last window of each axis reaches beyond the padding."""
    if not window.ceil_mode:
        return [(0, 0)] * window.rank
    counts = window.output_sizes(sizes)
    axes = zip(sizes, counts, window.strides, window.spans, window.pads, strict=True)
    return [
        (0, dims.maximum((count - 1) * stride + span - size - sum(pads), 0))
        for size, count, stride, span, pads in axes
    ]


def full_pads(sizes: Shape, window: ops.Window) -> Pads:
    """The padding after which `plain(window)` visits the same places."""
    pairs = zip(window.pads, overhang(sizes, window), strict=True)
    return [(before, after + extra) for (before, after), (_, extra) in pairs]


def plain(window: ops.Window) -> ops.Window:
    return window.unpadded()._replace(ceil_mode=False)


def _taps(x: Value, window: ops.Window, spatial_axis: int) -> list[Value]:
    """For each element of the kernel along one axis, what it meets in every window."""
    axis, stride = spatial_axis + 2, window.strides[spatial_axis]
    span = window.spans[spatial_axis]
    starts = range(0, span, window.dilations[spatial_axis])
    return [ops.slice(x, axis, at, x.shape[axis] - (span - 1 - at), stride) for at in starts]


def _pool_by_slices(op: str, x: Value, window: ops.Window) -> Value:
    """Combine the elements of each window of a plain pool with `op`, one axis after another."""
    for axis in range(window.rank):
        x = reduce(lambda a, b: ops.binary(op, a, b), _taps(x, window, axis))
    return x


def _max_pool(node: Node) -> Value:
    (x,), window = node.operands, node.attrs["window"]
    if x.dtype not in FLOATS:
        wide = ops.cast(x, FLOAT32 if x.dtype.itemsize < 4 else FLOAT64)
        return ops.cast(ops.max_pool(wide, window), x.dtype)
    if window != plain(window):
        padded = ops.pad(x, full_pads(x.shape[2:], window), value=lowest(x.dtype))
        return ops.max_pool(padded, plain(window))
    with ops.function("max_pool"):
        return _pool_by_slices("max", x, window)


def _avg_pool(node: Node) -> Value:
    (x,), (window, count_pads) = node.operands, node.attrs.values()
    if window == plain(window):
        with ops.function("avg_pool"):
            total = _pool_by_slices("add", widened(x), window)
            return ops.cast(total / dims.product(window.kernel), x.dtype)
    sizes = x.shape[2:]
    mean = ops.avg_pool(ops.pad(x, full_pads(sizes, window)), plain(window), True)
    if count_pads and not window.ceil_mode:
        return mean
    ones = ops.pad(ops.full([1, 1, *sizes], 1, x.dtype), window.pads, value=int(count_pads))
    return mean / ops.avg_pool(ops.pad(ones, overhang(sizes, window)), plain(window), True)


def search_windows(x: Value, window: ops.Window, pads: Pads) -> Value:
    """`max_positions` for a plain window, after padding that may depend on the run."""
    sizes = x.shape[2:]
    with ops.function("max_positions"):
        places = ops.reshape(ops.arange(0, dims.product(sizes)), [1, 1, *sizes])
        places = ops.pad(ops.expand(places, x.shape), pads, value=-1)
        x = ops.pad(x, pads, value=lowest(x.dtype))
        for axis in reversed(range(window.rank)):  # Rows first, so that ties go to the first row.
            (x, places), *others = zip(
                _taps(x, window, axis), _taps(places, window, axis), strict=True
            )
            for values, positions in others:
                is_better = (values > x) | (places < 0)
                x, places = ops.where(is_better, values, x), ops.where(is_better, positions, places)
        return places


def _max_positions(node: Node) -> Value:
    (x,), window = node.operands, node.attrs["window"]
    return search_windows(x, plain(window), full_pads(x.shape[2:], window))


def _response_norm(node: Node) -> Value:
    (x,), (size, (alpha, beta, bias)) = node.operands, node.attrs.values()
    squares = ops.reshape(x * x, [x.shape[0], 1, x.shape[1], dims.product(x.shape[2:])])
    window = ops.Window((size, 1), (1, 1), (1, 1), (((size - 1) // 2, size // 2), (0, 0)))
    mean = ops.reshape(ops.avg_pool(squares, window, True), x.shape)
    return x / ops.binary("pow", mean * alpha + bias, beta)


DECOMPOSITIONS["avg_pool"] = _avg_pool
DECOMPOSITIONS["max_pool"] = _max_pool
DECOMPOSITIONS["max_positions"] = _max_positions
DECOMPOSITIONS["response_norm"] = _response_norm
