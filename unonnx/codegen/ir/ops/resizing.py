"""Resizing one axis at a time, for every setting that ONNX has."""

from dataclasses import dataclass

from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.dims import Dim
from unonnx.codegen.ir.dtypes import BOOL, FLOAT32, FLOAT64
from unonnx.codegen.ir.graph import Value
from unonnx.codegen.ir.ops import sampling
from unonnx.codegen.ir.ops.sampling import ceil, floor

# onnxruntime takes a coordinate this near to halfway for a tie.
_TIE = 1e-6
# What rounding does to an axis of unknown size is checked up to this length.
LONGEST_AXIS = 2**21


@dataclass(frozen=True)
class Method:
    """How to resize. The values are those of Resize's attributes."""

    mode: str
    transform: str
    # Also "outward", as before opset 11: down when enlarging and up when shrinking.
    rounding: str = "floor"
    slope: float = sampling.CUBIC_SLOPE
    antialias: bool = False
    exclude_outside: bool = False


@dataclass(frozen=True)
class Stretch:
    """What becomes of one axis."""

    axis: int
    size: Dim
    # A float32 of rank 0. None is the ratio of the sizes.
    scale: Value | None = None
    # The start and end of the part to resize, from 0 to 1.
    region: tuple[Value, Value] | None = None


def as_float(size: Dim) -> Value:
    return ops.as_value(size, FLOAT32)


def _scale(old: Dim, stretch: Stretch) -> Value:
    return stretch.scale or as_float(stretch.size) / as_float(old)


def source_coordinates(old: Dim, stretch: Stretch, transform: str) -> Value:
    """Where each new element lies among the old ones.

    Rounding decides which element is nearest, so this is in float32 and in onnxruntime's order.
    """
    new, scale = stretch.size, _scale(old, stretch)
    steps, last = sampling.counting(new), dims.maximum(new - 1, 1)
    if transform == "asymmetric":
        return steps / scale
    if transform == "tf_half_pixel_for_nn":
        return (steps + 0.5) / scale
    if transform == "align_corners":
        return steps * (old - 1) / last
    is_single = ops.from_sizes(dims.equal(new, 1), BOOL)
    if stretch.region:
        start, end = stretch.region
        spread = start * (old - 1) + steps * (end - start) * (old - 1) / last
        cropped = ops.where(is_single, (start + end) * 0.5 * (old - 1), spread)
        # onnxruntime doesn't crop an axis that keeps its size.
        return ops.where(ops.equal(scale, 1), steps, cropped)
    if transform == "half_pixel_symmetric":  # This one it works out in double precision.
        shift = as_float(old) / 2 * (1 - as_float(new) / (scale * old))
        shift, steps, scale = (ops.cast(value, FLOAT64) for value in (shift, steps, scale))
        return ops.cast(shift + (steps + 0.5) / scale - 0.5, FLOAT32)
    centres = (steps + 0.5) / scale
    if transform == "pytorch_half_pixel":
        return ops.where(is_single, 0, centres - 0.5)
    return centres - 0.5


def _nearest(coordinates: Value, rounding: str, scale: Value) -> Value:
    if rounding == "outward":
        return ops.where(scale < 1, ceil(coordinates), floor(coordinates))
    if rounding in ("floor", "ceil"):
        return ops.unary(rounding, coordinates)
    below = floor(coordinates)
    turn = 0.5 + _TIE if rounding == "round_prefer_floor" else 0.5 - _TIE
    return below + ceil(coordinates - below - turn)


def _taps(coordinates: Value, old: Dim, scale: Value, method: Method) -> sampling.Taps:
    shrink = reach = None
    if method.antialias:
        shrink = ops.minimum(scale, 1)
        widest = ceil((1 if method.mode == "linear" else 2) / shrink)
        reach = ops.read_int(widest, 1, dims.MAX_SIZE)
    taps = sampling.kernel_taps(coordinates, method.mode, method.slope, shrink, reach)
    if method.exclude_outside:
        taps = sampling.without_outside(taps, old)
    if method.antialias or method.exclude_outside:
        return taps._replace(weights=taps.weights / ops.reduce("sum", taps.weights, [1]))
    return taps


def resize_axis(x: Value, stretch: Stretch, method: Method) -> Value:
    """`x` is of a float type, unless the mode is "nearest"."""
    axis, old = stretch.axis, x.shape[stretch.axis]
    with ops.function(f"resize_{method.mode}"):
        coordinates, scale = (
            source_coordinates(old, stretch, method.transform),
            _scale(old, stretch),
        )
        if method.mode == "nearest":
            nearest = _nearest(coordinates, method.rounding, scale)
            return ops.take(x, sampling.clamped(nearest, old), axis)
        if method.mode == "linear" and not method.antialias:
            # This only repeats the edges, which is also what leaving out the outside comes to.
            within = ops.clip(coordinates, 0, old - 1)
            below = floor(within)
            first, second = (
                ops.take(x, sampling.clamped(at, old), axis) for at in (below, below + 1)
            )
            share = ops.along(ops.cast(within - below, x.dtype), axis, x.rank)
            return first * (1 - share) + second * share
        return sampling.blend_along(x, _taps(coordinates, old, scale, method), axis)
