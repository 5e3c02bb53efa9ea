"""Conversion between floats and the integer codes that stand for them."""

import numpy as np
from onnx import TensorProto

from unonnx.codegen.frontend.registry import Translations
from unonnx.codegen.frontend.tensors import dtype_of
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.builder import is_literal
from unonnx.codegen.ir.dims import Shape
from unonnx.codegen.ir.dtypes import FLOAT32, FLOATS, INT8, INT16, UINT8, UINT16, Array, DType
from unonnx.codegen.ir.graph import Invalid, Unsupported, Value
from unonnx.codegen.ir.ops import quantized

operator = Translations()

MICROSOFT = "com.microsoft"
_FOLDED_CODES = "<codes>"


def per_axis(x: Value, parameter: Value, axis: int) -> Value:
    """One number, or one for each position along `axis`, shaped to broadcast against `x`."""
    if parameter.size == 1 or x.rank == 0:
        return ops.reshape(parameter, [])
    if parameter.rank != 1:
        raise Invalid("a scale or zero point must be one number or a vector")
    length, axis = parameter.size, 0 if x.rank == 1 else ops.axis_of(axis, x.rank)
    if isinstance(length, int):
        ops.merge_sizes(x.shape[axis], length)
    return ops.along(parameter, axis, x.rank)


def _in_blocks(x: Value, parameter: Value, axis: int, block_size: int) -> tuple[Shape, Value]:
    """The shape to give `x`, and one number per block shaped to broadcast against that."""
    if parameter.rank != x.rank:
        raise Invalid("a blocked scale or zero point must have the rank of the input")
    axis = ops.axis_of(axis, x.rank)
    length = x.shape[axis]
    count = ops.merge_sizes(dims.ceil_divide(length, block_size), parameter.shape[axis])
    if length % block_size == 0:
        return ops.with_size(x.shape, axis, count, block_size), ops.unsqueeze(parameter, axis + 1)
    return x.shape, ops.take(quantized.table(parameter), ops.arange(0, length) / block_size, axis)


def _fitted(x: Value, parameter: Value, axis: int, block_size: int) -> tuple[Shape, Value]:
    if block_size < 0:
        raise Invalid("its block size is negative")
    if block_size and parameter.size != 1:
        return _in_blocks(x, parameter, axis, block_size)
    return x.shape, per_axis(x, parameter, axis)


def to_codes(x: Value, scale: Value, zero_point: Value) -> Value:
    """For a scale and a zero point that broadcast against `x`."""
    scale = quantized.held(ops.cast(scale, FLOAT32), "output_scale")
    zero_point = quantized.held(zero_point, "output_zero_point")
    return quantized.quantize(ops.cast(x, FLOAT32), scale, zero_point)


def from_codes(codes: Value, scale: Value, zero_point: Value | None, role: str = "") -> Value:
    """For a scale and a zero point that broadcast against `codes`. `role` names their fields."""
    prefix = f"{role}_" if role else ""
    codes, scale = quantized.held(codes, role or "codes"), quantized.held(scale, f"{prefix}scale")
    zero_point = zero_point and quantized.held(zero_point, f"{prefix}zero_point")
    dtype = scale.dtype
    if dtype.itemsize < FLOAT32.itemsize and codes.dtype.itemsize > 1:  # A half can't hold them.
        scale = ops.convert(scale, FLOAT32)
    if zero_point and zero_point.dtype in FLOATS:
        codes = ops.convert(codes, scale.dtype) - ops.cast(zero_point, scale.dtype)
        zero_point = None
    elif codes.dtype in FLOATS and codes.dtype != scale.dtype:
        codes = ops.convert(codes, scale.dtype)
    return ops.cast(quantized.dequantize(codes, scale, zero_point), dtype)


def _code_type(zero_point: Value | None, output_dtype: int) -> DType:
    dtype = zero_point.dtype if zero_point else dtype_of(output_dtype or TensorProto.UINT8)
    if dtype not in (INT8, UINT8, INT16, UINT16):
        raise Unsupported(f"quantising to {dtype} is not supported")
    return dtype


def _are_numbers(x: Value, scale: Value, zero_point: Value) -> bool:
    """Whether all three are fixed and finite, with one scale above zero."""
    if not all(v.is_stored for v in (x, scale, zero_point)) or scale.rank or zero_point.rank:
        return False
    numbers, step = _arrays(x, scale)
    return bool(np.isfinite(numbers).all() and 0 < step < np.inf)


def _arrays(*values: Value) -> list[Array]:
    return [value.constant.load() for value in values if value.constant]


def _literal_codes(x: Value, scale: Value, zero_point: Value) -> Value:
    """Quantisers also round the numbers that padding is worked out from, which must stay known."""
    (numbers, step, zero), limits = _arrays(x, scale, zero_point), np.iinfo(zero_point.dtype)
    codes = np.clip(np.rint(numbers / step) + zero, limits.min, limits.max)
    return ops.constant(codes, zero_point.dtype, _FOLDED_CODES)


@operator("QuantizeLinear")
@operator("QuantizeLinear", domain=MICROSOFT)
def quantize_linear(
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    """`saturate` is for float8 alone. Like onnxruntime, this divides in float32 by default."""
    dtype = _code_type(zero_point, output_dtype)
    shape, scale = _fitted(x, scale, axis, block_size)
    zero = _fitted(x, zero_point, axis, block_size)[1] if zero_point else ops.constant(0, dtype)
    blocks = ops.reshape(x, shape)
    if precision in (0, TensorProto.FLOAT):
        if x.dtype == scale.dtype == FLOAT32 and is_literal(x) and _are_numbers(x, scale, zero):
            return _literal_codes(x, scale, zero)
        return ops.reshape(to_codes(blocks, scale, zero), x.shape)
    steps = ops.cast(blocks, dtype_of(precision)) / ops.cast(scale, dtype_of(precision))
    rounded = ops.cast(ops.unary("round", steps), FLOAT32)
    return ops.reshape(quantized.saturate(rounded, zero), x.shape)


@operator("DequantizeLinear")
@operator("DequantizeLinear", domain=MICROSOFT)
def dequantize_linear(
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    shape, scale = _fitted(x, scale, axis, block_size)
    zero_point = zero_point and _fitted(x, zero_point, axis, block_size)[1]
    dtype = dtype_of(output_dtype) if output_dtype else scale.dtype
    if dtype != scale.dtype:
        scale = ops.cast(scale, FLOAT32)
    is_folded = x.constant and x.constant.name == _FOLDED_CODES and dtype == FLOAT32
    if is_folded and zero_point and _are_numbers(x, scale, zero_point):
        codes, step, zero = _arrays(x, scale, zero_point)
        return ops.constant((codes.astype(dtype) - zero.astype(dtype)) * step, dtype)
    role = "" if not x.is_stored else "bias" if x.rank == 1 and x.dtype.itemsize == 4 else "weight"
    result = from_codes(ops.reshape(x, shape), scale, zero_point, role)
    return ops.reshape(ops.cast(result, dtype), x.shape)


@operator("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Value) -> tuple[Value, ...]:
    return tuple(quantized.dynamic_quantize(ops.cast(x, FLOAT32)))
