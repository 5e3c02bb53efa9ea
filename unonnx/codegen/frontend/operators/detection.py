"""Operators on boxes: suppression, and pooling over regions of an image."""

from collections.abc import Sequence
from functools import reduce

from unonnx.codegen.frontend.registry import Translations, choice, sized
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.dims import Dim
from unonnx.codegen.ir.dtypes import BOOL, FLOAT32, INT64, lowest
from unonnx.codegen.ir.graph import Invalid, Value
from unonnx.codegen.ir.ops import sampling, vision
from unonnx.codegen.ir.ops.sampling import ceil, floor

operator = Translations()


def _threshold(operand: Value | None) -> Value | None:
    if operand is None or operand.size == 0:
        return None
    if operand.constant:  # Even one that is stored like a weight.
        return ops.constant(operand.constant.load().item(), FLOAT32)
    return ops.reshape(operand, [])


@operator("NonMaxSuppression")
def non_max_suppression(
    boxes: Value,
    scores: Value,
    limit: Value | None = None,
    iou_threshold: Value | None = None,
    score_threshold: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Value:
    if boxes.rank != 3 or scores.rank != 3:
        raise Invalid("its boxes and scores must have rank 3")
    if center_point_box:
        centres, sides = ops.split(boxes, 2, [2, 2])
        halves = sides / 2
        boxes = ops.concat([centres - halves, centres + halves], 2)
    most = dims.clamp(ops.read_int(limit), 0, dims.MAX_SIZE) if limit else 0
    overlap = _threshold(iou_threshold) or ops.constant(0, FLOAT32)
    return vision.suppress_overlaps(boxes, scores, most, overlap, _threshold(score_threshold))


class _Pixels:
    """An image as a table of pixels, read for every bin of every region at once.

    Regions differ in how many pixels a bin covers. Looping over those, and not over the regions,
    keeps the memory near the size of the result.
    """

    def __init__(self, x: Value, batch_indices: Value) -> None:
        batch, self.channels, self.height, self.width = x.shape
        pixels = ops.transpose(sampling.widened(x), [0, 2, 3, 1])
        self.table = ops.reshape(pixels, [batch * self.height * self.width, self.channels])
        self.first_rows = ops.unsqueeze(ops.cast(batch_indices, INT64) * self.height, 1)

    def read(self, rows: Value, columns: Value) -> Value:
        """[regions, rows, columns, channels], from whole floats [regions, bins] for each axis."""
        with ops.function("read_pixels"):
            starts = (self.first_rows + sampling.clamped(rows, self.height)) * self.width
            offsets = sampling.clamped(columns, self.width)
            return ops.take(self.table, ops.unsqueeze(starts, 2) + ops.unsqueeze(offsets, 1), 0)


def _spread(rows: Value, columns: Value) -> tuple[Value, Value]:
    """Tensors [regions, bins] for each axis, shaped to broadcast with what `_Pixels` reads."""
    return ops.unsqueeze(rows, 2, 3), ops.unsqueeze(columns, 1, 3)


def _greatest(counts: Value) -> Dim:
    """There may be no regions, so a zero is added."""
    with ops.function("greatest"):
        greatest = ops.reduce("reduce_max", ops.pad(ops.flatten(counts), [(0, 1)]), [0])
        return ops.read_int(greatest, 0, dims.MAX_SIZE)


class _AlignedAxis:
    """The sampling points of RoiAlign along one axis, as [regions, bins]."""

    def __init__(self, start: Value, extent: Value, bins: int, ratio: int, size: Dim) -> None:
        step = extent / bins
        self.size, self.starts = size, start + sampling.counting(bins, step.dtype) * step
        # Without a ratio, each region has as many samples as its bins have pixels.
        self.counts = None if ratio > 0 else ops.maximum(ceil(step), 0)
        self.most = _greatest(self.counts) if self.counts else ratio
        self.divisor = ops.maximum(self.counts or ops.as_value(ratio, step.dtype), 1)
        self.gap = step / self.divisor

    def taps(self, sample: Dim) -> list[tuple[Value, Value]]:
        """The two positions of one sample, with their weights."""
        with ops.function("neighbours"):
            point = self.starts + (ops.as_value(sample, self.gap.dtype) + 0.5) * self.gap
            is_seen = (point >= -1) & (point <= self.size)
            weight = ops.cast(
                is_seen & (self.counts > sample) if self.counts else is_seen, point.dtype
            )
            point = ops.clip(point, 0, self.size - 1)
            below = floor(point)
            share = (point - below) * weight
            return [(below, weight - share), (below + 1, share)]


@operator("RoiAlign")
def roi_align(
    x: Value,
    rois: Value,
    batch_indices: Value,
    *,
    opset: int,
    coordinate_transformation_mode: str | None = None,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value:
    usual = "half_pixel" if opset >= 16 else "output_half_pixel"
    transform = coordinate_transformation_mode or usual
    choice("coordinate_transformation_mode", transform, "half_pixel", "output_half_pixel")
    choice("mode", mode, "avg", "max")
    with ops.function("roi_align"):
        pixels = _Pixels(x, batch_indices)
        corners = ops.cast(rois, pixels.table.dtype) * spatial_scale
        corners = corners - 0.5 if transform == "half_pixel" else corners
        left, top, right, bottom = ops.split(corners, 1, [1] * 4)
        height, width = bottom - top, right - left
        if transform != "half_pixel":
            height, width = ops.maximum(height, 1), ops.maximum(width, 1)
        down = _AlignedAxis(top, height, output_height, sampling_ratio, pixels.height)
        across = _AlignedAxis(left, width, output_width, sampling_ratio, pixels.width)

        def add_sample(step: Dim, carried: list[Value]) -> list[Value]:
            line, place = step // across.most, step % across.most
            rows, columns = down.taps(line), across.taps(place)
            terms = [
                pixels.read(row, column) * ops.binary("mul", *_spread(row_share, column_share))
                for row, row_share in rows
                for column, column_share in columns
            ]
            if mode == "avg":
                return [sum(terms, carried[0])]
            # The standard takes the greatest of the four weighted corners, not of their sum.
            greatest = reduce(ops.maximum, terms, carried[0])
            if not down.counts or not across.counts:
                return [greatest]
            exists = ops.unsqueeze((down.counts > line) & (across.counts > place), 2, 3)
            return [ops.where(exists, greatest, carried[0])]

        shape = [rois.shape[0], output_height, output_width, pixels.channels]
        blank = 0 if mode == "avg" else lowest(corners.dtype)
        first = ops.full(shape, blank, corners.dtype)
        (result,) = ops.loop(down.most * across.most, [first], add_sample)
        if mode == "avg":
            count = down.divisor * across.divisor
            result = result / (ops.unsqueeze(count, 2, 3) if count.rank else count)
        elif sampling_ratio <= 0:
            result = ops.where(ops.equal(result, blank), 0, result)
        return ops.cast(ops.transpose(result, [0, 3, 1, 2]), x.dtype)


def _crop_points(start: Value, end: Value, count: Dim, size: Dim) -> Value:
    """[regions, count] coordinates from corner to corner. A lone one lies in the middle."""
    steps, first, last = sampling.counting(count, start.dtype), start * (size - 1), end * (size - 1)
    points = first + steps * ((end - start) * (size - 1) / dims.maximum(count - 1, 1))
    points = ops.where(ops.equal(steps, count - 1), last, points)
    is_lone = ops.from_sizes(dims.equal(count, 1), BOOL)
    return points if is_lone.scalar is False else ops.where(is_lone, (first + last) / 2, points)


@operator("CropAndResize", domain="com.microsoft")
def crop_and_resize(
    x: Value,
    rois: Value,
    batch_indices: Value,
    crop_size: Value,
    *,
    extrapolation_value: float = 0.0,
    mode: str = "bilinear",
) -> Value:
    choice("mode", mode.lower(), "bilinear", "nearest")
    height, width = ops.read_ints(sized(crop_size, 2), 1, dims.MAX_SIZE)
    with ops.function("crop_and_resize"):
        pixels = _Pixels(x, batch_indices)
        top, left, bottom, right = ops.split(ops.cast(rois, pixels.table.dtype), 1, [1] * 4)
        rows = _crop_points(top, bottom, height, pixels.height)
        columns = _crop_points(left, right, width, pixels.width)
        if mode.lower() == "nearest":
            result = pixels.read(floor(rows + 0.5), floor(columns + 0.5))
        else:
            down, across = _spread(rows - floor(rows), columns - floor(columns))

            def line(at: Value) -> Value:
                first, second = pixels.read(at, floor(columns)), pixels.read(at, ceil(columns))
                return first + (second - first) * across

            upper, lower = line(floor(rows)), line(ceil(rows))
            result = upper + (lower - upper) * down
        within = sampling.inside(rows, pixels.height), sampling.inside(columns, pixels.width)
        result = ops.where(ops.binary("and", *_spread(*within)), result, extrapolation_value)
        return ops.cast(ops.transpose(result, [0, 3, 1, 2]), x.dtype)


def _bin_edges(start: Value, end: Value, bins: int, size: Dim) -> tuple[Value, Value]:
    """The first pixel of each bin of MaxRoiPool along one axis, and the one after its last."""
    with ops.function("bin_edges"):
        step, numbers = ops.maximum(end - start + 1, 1) / bins, sampling.counting(bins, start.dtype)
        edges = floor(numbers * step), ceil((numbers + 1) * step)
        return ops.clip(edges[0] + start, 0, size), ops.clip(edges[1] + start, 0, size)


@operator("MaxRoiPool")
def max_roi_pool(
    x: Value, rois: Value, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0
) -> Value:
    with ops.function("max_roi_pool"):
        pixels = _Pixels(x, ops.index(rois, 1, 0))
        corners = ops.cast(ops.slice(rois, 1, 1, 5), pixels.table.dtype) * spatial_scale
        corners = ops.unary("sign", corners) * floor(ops.unary("abs", corners) + 0.5)
        left, top, right, bottom = ops.split(corners, 1, [1] * 4)
        top, bottom = _bin_edges(top, bottom, pooled_shape[0], pixels.height)
        left, right = _bin_edges(left, right, pooled_shape[1], pixels.width)
        tallest, widest = _greatest(bottom - top), _greatest(right - left)

        def add_pixel(step: Dim, carried: list[Value]) -> list[Value]:
            # A smaller bin reads its last pixel again, which changes no maximum.
            rows = ops.minimum(top + step // widest, bottom - 1)
            columns = ops.minimum(left + step % widest, right - 1)
            return [ops.maximum(carried[0], pixels.read(rows, columns))]

        (result,) = ops.loop(tallest * widest, [pixels.read(top, left)], add_pixel)
        result = ops.where(ops.binary("and", *_spread(top < bottom, left < right)), result, 0)
        return ops.cast(ops.transpose(result, [0, 3, 1, 2]), x.dtype)
