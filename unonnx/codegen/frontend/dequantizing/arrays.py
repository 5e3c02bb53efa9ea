"""The numbers that stored codes stand for."""

import ml_dtypes
import numpy as np

from unonnx.codegen.ir.dtypes import Array


def fitted(parameter: Array, shape: tuple[int, ...], axis: int, block_size: int = 0) -> Array:
    """A scale or a zero point as float32, shaped to broadcast against its tensor."""
    parameter = parameter.astype(np.float32)
    if parameter.size == 1:
        return parameter.reshape(())
    if block_size:
        return parameter.take(np.arange(shape[axis]) // block_size, axis)
    if parameter.ndim > 1 or len(shape) == 1:
        return parameter
    return parameter.reshape([-1] + [1] * (len(shape) - 1 - axis % len(shape)))


def dequantized(
    codes: Array, scale: Array, zero_point: Array | None, axis: int, block_size: int = 0
) -> Array:
    steps = codes.astype(np.float32)
    if zero_point is not None:
        steps = steps - fitted(zero_point, codes.shape, axis, block_size)
    return np.asarray(steps * fitted(scale, codes.shape, axis, block_size), scale.dtype)


def code_range(zero_point: Array) -> tuple[int, int]:
    limits = ml_dtypes.iinfo(zero_point.dtype)  # type: ignore[no-untyped-call]
    return int(limits.min), int(limits.max)


def quantized(x: Array, scale: Array, zero_point: Array, axis: int, block_size: int = 0) -> Array:
    steps = np.rint(x.astype(np.float32) / fitted(scale, x.shape, axis, block_size))
    shifted = steps + fitted(zero_point, x.shape, axis, block_size)
    return np.asarray(np.clip(shifted, *code_range(zero_point)))


def unpacked(packed: Array, bits: int) -> Array:
    """Each byte of the last axis as several codes, the lowest first."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    codes: Array = (packed[..., None] >> shifts) & np.uint8(2**bits - 1)
    return codes.reshape(*packed.shape[:-1], -1)
