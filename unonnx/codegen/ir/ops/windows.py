"""Sliding windows in terms of slices and indices, for what no layer can do."""

from collections.abc import Sequence
from functools import reduce

from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.dims import Dim, Shape
from unonnx.codegen.ir.dtypes import lowest
from unonnx.codegen.ir.graph import Value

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


def pool_by_slices(op: str, x: Value, window: ops.Window) -> Value:
    """Combine the elements of each window of a plain pool with `op`, one axis after another."""
    for axis in range(window.rank):
        x = reduce(lambda a, b: ops.binary(op, a, b), _taps(x, window, axis))
    return x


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


def window_places(
    axis: int, kernel: Shape, counts: Shape, strides: Sequence[int], dilations: Sequence[int]
) -> Value:
    """Where along one padded axis each element of each window is. It broadcasts to both shapes."""
    rank = len(kernel)
    within = ops.along(ops.arange(0, kernel[axis]) * dilations[axis], axis, 2 * rank)
    return within + ops.along(ops.arange(0, counts[axis]) * strides[axis], axis, rank)


def add_patches(x: Value, image: Shape, kernel: Shape, window: ops.Window) -> Value:
    """`fold_columns`, with a `kernel` that may depend on the run in place of the window's."""
    padded = [size + sum(pads) for size, pads in zip(image, window.pads, strict=True)]
    axes = zip(padded, kernel, window.dilations, window.strides, strict=True)
    counts = tuple((size - (k - 1) * d - 1) // stride + 1 for size, k, d, stride in axes)
    batch, channels = x.shape[0], x.shape[1] // dims.product(kernel)
    with ops.function("fold_columns"):
        places = window_places(0, kernel, counts, window.strides, window.dilations)
        for axis in range(1, len(image)):
            own = window_places(axis, kernel, counts, window.strides, window.dilations)
            places = places * padded[axis] + own
        patches = ops.reshape(x, [batch, channels, places.size])
        indices = ops.expand(ops.flatten(places), patches.shape)
        blank = ops.full([batch, channels, dims.product(padded)], 0, x.dtype)
        result = ops.scatter_along(blank, indices, patches, 2, "add")
        result = ops.reshape(result, [batch, channels, *padded])
        for axis, (size, (before, _)) in enumerate(zip(image, window.pads, strict=True), 2):
            result = ops.slice(result, axis, before, before + size)
        return result
