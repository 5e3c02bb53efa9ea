"""Operators on images, laid out as [batch, channels, *space], that a target has a form of."""

from collections.abc import Sequence

from unonnx.codegen.ir import dims
from unonnx.codegen.ir.builder import emit
from unonnx.codegen.ir.dims import Dim
from unonnx.codegen.ir.dtypes import INT64
from unonnx.codegen.ir.graph import Value
from unonnx.codegen.ir.ops.elementwise import same_type
from unonnx.codegen.ir.ops.layers import Window
from unonnx.codegen.ir.ops.layout import merge_sizes


def prelu(x: Value, slope: Value) -> Value:
    """`slope` is a vector, of one element or of one for each channel."""
    same_type(x, slope)
    return emit("prelu", [x, slope], x.dtype, x.shape)


def max_positions(x: Value, window: Window) -> Value:
    """Where in its channel, row by row, the first greatest element of each window is."""
    shape = (*x.shape[:2], *window.output_sizes(x.shape[2:]))
    return emit("max_positions", [x], INT64, shape, window=window)


def response_norm(x: Value, size: int, alpha: float, beta: float, bias: float) -> Value:
    """x / (bias + alpha * the mean square of `size` neighbouring channels) ** beta."""
    return emit("response_norm", [x], x.dtype, x.shape, size=size, factors=(alpha, beta, bias))


def depth_to_space(x: Value, block: int, channels_first: bool) -> Value:
    """With `channels_first`, the elements of a block come from neighbouring channels."""
    batch, channels, height, width = x.shape
    merge_sizes(channels % block**2, 0)
    shape = (batch, channels // block**2, height * block, width * block)
    return emit("depth_to_space", [x], x.dtype, shape, block=block, channels_first=channels_first)


def space_to_depth(x: Value, block: int, channels_first: bool) -> Value:
    batch, channels, height, width = x.shape
    merge_sizes(height % block + width % block, 0)
    shape = (batch, channels * block**2, height // block, width // block)
    return emit("space_to_depth", [x], x.dtype, shape, block=block, channels_first=channels_first)


def fold_columns(x: Value, image: Sequence[Dim], window: Window) -> Value:
    """Add up the patches [batch, channels * kernel, windows] at their places in an image."""
    merge_sizes(x.shape[2], dims.product(window.output_sizes(image)))
    shape = (x.shape[0], x.shape[1] // dims.product(window.kernel), *image)
    return emit("fold_columns", [x], x.dtype, shape, image=tuple(image), window=window)


def interpolate(
    x: Value, sizes: Sequence[Dim], factors: Sequence[float] | None, mode: str, align_corners: bool
) -> Value:
    """Resize the spatial axes to `sizes`, repeating the elements at the edges.

    Output element i is at i / scale, rounded down, for "nearest". For "linear" and "cubic" it is
    at (i + 0.5) / scale - 0.5, unless the corners are aligned. The scales are the `factors`, each
    whole or a power of a half, or without them the ratios of the sizes.
    """
    return emit(
        "interpolate",
        [x],
        x.dtype,
        (*x.shape[:2], *sizes),
        sizes=tuple(sizes),
        factors=factors and tuple(factors),
        mode=mode,
        align_corners=align_corners,
    )


def grid_sample(x: Value, grid: Value, mode: str, padding: str, align_corners: bool) -> Value:
    """As ONNX's GridSample. `mode` is "nearest", "linear" or "cubic"."""
    same_type(x, grid)
    merge_sizes(grid.rank, x.rank)
    merge_sizes(grid.shape[-1], x.rank - 2)
    shape = (merge_sizes(x.shape[0], grid.shape[0]), x.shape[1], *grid.shape[1:-1])
    options = {"mode": mode, "padding": padding, "align_corners": align_corners}
    return emit("grid_sample", [x, grid], x.dtype, shape, fold=None, host=None, **options)


def suppress_overlaps(
    boxes: Value, scores: Value, limit: Dim, overlap: Value, least_score: Value | None
) -> Value:
    """Non-maximum suppression of boxes given by opposite corners, as rows (batch, class, box)."""
    inputs = [boxes, scores, overlap, least_score]
    return emit("suppress_overlaps", inputs, INT64, [dims.unknown_size("count"), 3], limit=limit)
