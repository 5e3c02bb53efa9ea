"""Reading a tensor between its elements, in terms of gathers and weights."""

from collections.abc import Sequence
from typing import NamedTuple

from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.dims import Dim
from unonnx.codegen.ir.dtypes import FLOAT32, FLOAT64, INT64, DType
from unonnx.codegen.ir.graph import Operand, Value

# The slope of the cubic kernel at distance 1, in PyTorch, Burn and GridSample.
CUBIC_SLOPE = -0.75


class Taps(NamedTuple):
    """The elements of one axis that make up each sample. They lie along the last axis."""

    positions: Value
    weights: Value


def widened(x: Value) -> Value:
    """`x` in a type that is fit for coordinates and for sums."""
    return x if x.dtype == FLOAT64 else ops.cast(x, FLOAT32)


def counting(count: Dim, dtype: DType = FLOAT32) -> Value:
    return ops.cast(ops.arange(0, count), dtype)


def floor(x: Value) -> Value:
    return ops.unary("floor", x)


def ceil(x: Value) -> Value:
    return ops.unary("ceil", x)


def clamped(positions: Value, size: Dim) -> Value:
    """Whole floats as indices into an axis. The edges repeat."""
    return ops.clip(ops.cast(positions, INT64), 0, size - 1)


def inside(positions: Value, size: Dim) -> Value:
    return (positions >= 0) & (positions <= size - 1)


def kernel_taps(
    coordinates: Value,
    mode: str,
    slope: float = CUBIC_SLOPE,
    shrink: Operand | None = None,
    reach: Dim | None = None,
) -> Taps:
    """For "linear" or "cubic". Distances are multiplied by `shrink`, so it needs more `reach`."""
    reach = (1 if mode == "linear" else 2) if reach is None else reach
    centres = ops.unsqueeze(coordinates, -1)
    positions = floor(centres) + ops.cast(ops.arange(1 - reach, reach + 1), centres.dtype)
    distance = ops.unary("abs", positions - centres)
    if shrink is not None:
        distance = ops.minimum(distance * shrink, 1 if mode == "linear" else 2)
    return Taps(positions, kernel(distance, mode, slope))


def kernel(distance: Value, mode: str, slope: float) -> Value:
    """For distances up to 1 if "linear", and up to 2 if "cubic"."""
    if mode == "linear":
        return 1 - distance
    near = (distance * (slope + 2) - (slope + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * slope
    return ops.where(distance <= 1, near, far)


def without_outside(taps: Taps, size: Dim) -> Taps:
    return taps._replace(weights=ops.where(inside(taps.positions, size), taps.weights, 0))


def blend_along(x: Value, taps: Taps, axis: int) -> Value:
    """Replace `axis` by the samples of `taps`, which are [samples, taps]."""
    picked = ops.take(x, clamped(taps.positions, x.shape[axis]), axis)
    spare = [1] * (x.rank - 1 - axis)
    weights = ops.reshape(ops.cast(taps.weights, x.dtype), [*taps.weights.shape, *spare])
    return ops.reduce("sum", picked * weights, [axis + 1], keep=False)


def blend_points(x: Value, axes: Sequence[Taps]) -> Value:
    """[batch, channels, points] from the taps [batch, points, taps] of each spatial axis."""
    batch, channels, *space = x.shape
    points = axes[0].weights.shape[1]
    positions, weights = clamped(axes[0].positions, space[0]), axes[0].weights
    for taps, size in zip(axes[1:], space[1:], strict=True):
        shape = [batch, points, weights.shape[2] * taps.weights.shape[2]]
        own = ops.unsqueeze(clamped(taps.positions, size), 2)
        positions = ops.reshape(ops.unsqueeze(positions, 3) * size + own, shape)
        weights = ops.reshape(ops.unsqueeze(weights, 3) * ops.unsqueeze(taps.weights, 2), shape)
    count = points * weights.shape[2]
    indices = ops.expand(ops.reshape(positions, [batch, 1, count]), [batch, channels, count])
    picked = ops.take_along(ops.reshape(x, [batch, channels, dims.product(space)]), indices, 2)
    picked = ops.reshape(picked, [batch, channels, *weights.shape[1:]])
    return ops.reduce("sum", picked * ops.unsqueeze(weights, 1), [3], keep=False)
