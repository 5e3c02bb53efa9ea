"""Operators that resample or rearrange images, for whichever target lacks a form of them."""

from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.dims import Dim
from unonnx.codegen.ir.dtypes import FLOAT32
from unonnx.codegen.ir.graph import Node, Value
from unonnx.codegen.ir.ops import sampling
from unonnx.codegen.ir.ops.resizing import Method, Stretch, resize_axis
from unonnx.codegen.ir.ops.windows import add_patches


def interpolate(node: Node) -> Value:
    (x,), (sizes, factors, mode, align_corners) = node.operands, node.attrs.values()
    centred = "align_corners" if align_corners else "half_pixel"
    method = Method(mode, "asymmetric" if mode == "nearest" else centred)
    result = x if mode == "nearest" else sampling.widened(x)
    for at, size in enumerate(sizes):
        if size != x.shape[at + 2]:
            scale = ops.constant(factors[at], FLOAT32) if factors else None
            result = resize_axis(result, Stretch(at + 2, size, scale), method)
    return ops.cast(result, x.dtype)


def _reflected(coordinates: Value, size: Dim, align_corners: bool) -> Value:
    """The mirrors are at the centres of the outer elements, or else at their outer edges."""
    span, edge = (dims.maximum(size - 1, 1), 0.0) if align_corners else (size, 0.5)
    turned = ops.binary("mod", ops.unary("abs", coordinates + edge), 2 * span)
    return ops.minimum(turned, 2 * span - turned) - edge


def _grid_taps(unit: Value, size: Dim, mode: str, padding: str, align: bool) -> sampling.Taps:
    """`unit` runs from -1 to 1 over an axis."""
    coordinates = (unit + 1) / 2 * (size - 1) if align else ((unit + 1) * size - 1) / 2
    if padding == "reflection" and mode != "cubic":
        coordinates = _reflected(coordinates, size, align)
    elif padding != "reflection":  # Nothing changes further out, and the cast to indices is safe.
        coordinates = ops.clip(coordinates, -3, size + 2)
    if mode == "nearest":
        nearest = ops.unsqueeze(ops.unary("round", coordinates), -1)
        taps = sampling.Taps(nearest, ops.full(nearest.shape, 1, nearest.dtype))
    else:
        taps = sampling.kernel_taps(coordinates, mode)
    if padding == "reflection" and mode == "cubic":
        return taps._replace(positions=_reflected(taps.positions, size, align))
    return sampling.without_outside(taps, size) if padding == "zeros" else taps


def grid_sample(node: Node) -> Value:
    (x, grid), shape = node.operands, node.output.shape
    with ops.function("grid_sample"):
        points = ops.reshape(
            sampling.widened(grid), [shape[0], dims.product(shape[2:]), x.rank - 2]
        )
        axes = [  # The grid lists the last axis first.
            _grid_taps(ops.index(points, 2, x.rank - 1 - axis), x.shape[axis], *node.attrs.values())
            for axis in range(2, x.rank)
        ]
        samples = sampling.blend_points(sampling.widened(x), axes)
        return ops.cast(ops.reshape(samples, shape), x.dtype)


def depth_to_space(node: Node) -> Value:
    (x,), (block, channels_first) = node.operands, node.attrs.values()
    (batch, _, height, width), channels = x.shape, node.output.shape[1]
    depth = [channels, block, block] if channels_first else [block, block, channels]
    order = [0, 1, 4, 2, 5, 3] if channels_first else [0, 3, 4, 1, 5, 2]
    blocks = ops.reshape(x, [batch, *depth, height, width])
    return ops.reshape(ops.transpose(blocks, order), node.output.shape)


def space_to_depth(node: Node) -> Value:
    (x,), (block, channels_first) = node.operands, node.attrs.values()
    height, width = node.output.shape[2:]
    order = [0, 1, 3, 5, 2, 4] if channels_first else [0, 3, 5, 1, 2, 4]
    blocks = ops.reshape(x, [*x.shape[:2], height, block, width, block])
    return ops.reshape(ops.transpose(blocks, order), node.output.shape)


def fold_columns(node: Node) -> Value:
    image, window = node.attrs.values()
    return add_patches(node.operands[0], image, window.kernel, window)
