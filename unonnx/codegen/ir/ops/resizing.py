"""Resizing one axis at a time, for every setting that ONNX has."""

from dataclasses import dataclass

from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.dims import Dim
from unonnx.codegen.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT32, highest, lowest
from unonnx.codegen.ir.graph import Value
from unonnx.codegen.ir.ops import sampling
from unonnx.codegen.ir.ops.sampling import ceil, floor

# onnxruntime takes a coordinate this near to halfway for a tie.
_TIE = 1e-6
# What rounding does to an axis of unknown size is checked up to this length.
LONGEST_AXIS = 2**21
# The weights for bytes are whole multiples of 2 to the minus this, as in Pillow and onnxruntime.
_WEIGHT_BITS = 22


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
    # Integers are blended, and rounded after each axis.
    is_rounded: bool = False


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


def _rounded(x: Value) -> Value:
    """Halves go away from zero."""
    whole = floor(magnitude := ops.unary("abs", x))
    return ops.unary("sign", x) * (whole + ops.cast(magnitude - whole >= 0.5, x.dtype))


def _exact_taps(coordinates: Value, old: Dim, scale: Value, method: Method) -> sampling.Taps:
    """As `_taps` with antialiasing, but rounded step by step as onnxruntime does it.

    Blends of integers often lie halfway between two, where a weight's last bit decides.
    """
    support = 1 if method.mode == "linear" else 2
    spread = ops.maximum(1 / scale, 1) if method.antialias else ops.constant(1, FLOAT32)
    centres, radius = ops.unsqueeze(coordinates, 1) + 0.5, spread * support
    count = 2 * ops.read_int(ceil(radius), 1, dims.MAX_SIZE) + 1
    positions = floor(centres - radius + 0.5) + sampling.counting(count)
    distance = ops.unary("abs", (positions - centres + 0.5) * (1 / spread))
    is_near = (distance < support) & (positions < floor(centres + radius + 0.5))
    weights = ops.where(is_near, sampling.kernel(distance, method.mode, method.slope), 0)
    within = ops.where(sampling.inside(positions, old), weights, 0)
    weights = within if method.exclude_outside else weights

    def add_tap(at: Dim, carried: list[Value]) -> list[Value]:
        """A weight that lies outside goes to the edge."""
        total, gathered = carried
        place, weight = (ops.slice(each, 1, at, at + 1) for each in (positions, weights))
        edge = ops.clip(place, 0, old - 1)
        moved = ops.where(ops.equal(place, edge), 0, weight)
        return [total + weight, ops.where(ops.equal(positions, edge), gathered + moved, gathered)]

    total, gathered = ops.loop(count, [ops.full(centres.shape, 0, FLOAT32), within], add_tap)
    return sampling.Taps(positions, gathered * (1 / total))


def _blend_integers(x: Value, taps: sampling.Taps, axis: int) -> Value:
    if x.dtype.itemsize > 1:
        return ops.cast(_rounded(sampling.blend_along(sampling.widened(x), taps, axis)), x.dtype)
    weights = _rounded(taps.weights * 2**_WEIGHT_BITS)
    sums = sampling.blend_along(ops.cast(x, INT32), taps._replace(weights=weights), axis)
    levels = ops.binary("shift_right", sums + 2 ** (_WEIGHT_BITS - 1), _WEIGHT_BITS)
    return ops.cast(ops.clip(levels, lowest(x.dtype), highest(x.dtype)), x.dtype)


def resize_axis(x: Value, stretch: Stretch, method: Method) -> Value:
    """`x` is of a float type, unless the mode is "nearest" or the method is rounded."""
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
        if method.is_rounded:
            return _blend_integers(x, _exact_taps(coordinates, old, scale, method), axis)
        return sampling.blend_along(x, _taps(coordinates, old, scale, method), axis)
