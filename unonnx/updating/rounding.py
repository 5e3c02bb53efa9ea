"""Round a float weight to codes again, by the scheme that the file's own codes show."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from unonnx.codegen.frontend.dequantizing import arrays
from unonnx.codegen.ir.dtypes import Array, DType


@dataclass(frozen=True)
class Scheme:
    low: float
    high: float
    is_integer: bool
    axis: int
    block_size: int


def scheme_of(codes: Array, dtype: DType, bits: int, axis: int, block_size: int) -> Scheme:
    """`codes` are the file's. `bits` is 0 unless they were packed into bytes."""
    if "int" not in dtype.name:
        largest = float(ml_dtypes.finfo(dtype).max)  # type: ignore[no-untyped-call]
        return Scheme(-largest, largest, False, axis, block_size)
    low, high = (0, 2**bits - 1) if bits else arrays.code_range(np.zeros((), dtype))
    if high - low == 255 and codes.size:
        least, most = int(codes.min()), int(codes.max())
        # Quantisers leave out -128 for symmetry, and a bit for processors whose sums saturate.
        if low == 0 and most <= 127:
            high = 127
        elif low < 0 and max(-least, most) <= 64:
            low, high = -64, 64
        elif low < 0 and least > low:
            low = -127
    return Scheme(low, high, True, axis, block_size)


def is_symmetric(zero_point: Array, scheme: Scheme) -> bool:
    middle = (scheme.low + scheme.high) / 2
    return bool((np.abs(zero_point.astype(np.float32) - middle) <= 0.5).all())


def new_parameters(
    weight: Array, scheme: Scheme, scale: Array, zero_point: Array, may_shift: bool
) -> tuple[Array, Array]:
    """A scale and a zero point that span the weight, in the old ones' types."""
    least = np.minimum(_by_group(np.minimum, weight, scheme, scale), 0)
    most = np.maximum(_by_group(np.maximum, weight, scheme, scale), 0)
    zero = zero_point.astype(np.float32)
    if zero.shape != least.shape:
        zero = np.full(least.shape, zero.flat[0])
    if may_shift:
        steps = (most - least) / (scheme.high - scheme.low)
    elif (scale < 0).any():  # The sign gives the largest value the longer side of the codes.
        steps = np.where(most > -least, most, least) / (scheme.low - zero)
    else:
        with np.errstate(all="ignore"):
            sides = np.stack([most / (scheme.high - zero), least / (scheme.low - zero)])
        steps = np.where(np.isfinite(sides), sides, 0).max(axis=0)
    rounded = np.asarray(steps, scale.dtype)
    rounded = np.where(rounded == 0, np.ones_like(rounded), rounded)
    if may_shift:
        zero = np.rint(scheme.low - least / rounded.astype(np.float32))
    return rounded, np.asarray(zero.clip(scheme.low, scheme.high)).astype(zero_point.dtype)


def _by_group(pick: Any, weight: Array, scheme: Scheme, scale: Array) -> Array:
    """One value for each element of a scale, which has more of them for a larger head."""
    if scale.size == 1:
        return np.asarray(pick.reduce(weight, axis=None)).reshape(scale.shape)
    axis = scheme.axis % weight.ndim
    if scheme.block_size:
        starts = np.arange(0, weight.shape[axis], scheme.block_size)
        return np.asarray(pick.reduceat(weight, starts, axis))
    is_shared: Callable[[int], bool] = (
        (lambda at: at != axis)
        if scale.ndim == 1
        else (lambda at: at < weight.ndim - scale.ndim or scale.shape[at - weight.ndim] == 1)
    )
    result = pick.reduce(weight, axis=tuple(filter(is_shared, range(weight.ndim))))
    return np.asarray(result).reshape(-1 if scale.ndim == 1 else scale.shape)


def codes_of(weight: Array, scheme: Scheme, scale: Array, zero_point: Array) -> Array:
    """As float64, which holds every 32-bit code."""
    place = weight.shape, scheme.axis, scheme.block_size
    steps = np.divide(weight, arrays.fitted(scale, *place), dtype=np.float64)
    steps = np.rint(steps) if scheme.is_integer else steps
    return np.asarray(np.clip(steps + arrays.fitted(zero_point, *place), scheme.low, scheme.high))


def packed_into(old: Array, codes: Array, bits: int) -> Array:
    """Bytes like `old`, whose padding stays."""
    whole = arrays.unpacked(old, bits)
    whole[..., : codes.shape[-1]] = codes
    shifted = whole.reshape(*old.shape, -1) << np.arange(0, 8, bits, dtype=np.uint8)
    return np.asarray(np.bitwise_or.reduce(shifted, axis=-1))
