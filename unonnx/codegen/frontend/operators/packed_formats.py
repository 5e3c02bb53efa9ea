"""DequantizePacked: the block formats of GGUF files."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from unonnx.codegen.frontend.registry import Translations, choice
from unonnx.codegen.frontend.tensors import dtype_of
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.dtypes import FLOAT32, INT32, INT64
from unonnx.codegen.ir.graph import Invalid, Value
from unonnx.codegen.ir.ops import quantized

operator = Translations()

_NONLINEAR = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
# Twice the values of a 4-bit float, whose exponents below are halved to match.
_DOUBLED_FLOAT4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)
# What one unit of a float16's significand is worth, for each sign and exponent.
_HALF_UNITS = [sign * 2.0 ** (max(e, 1) - 25) for sign in (1, -1) for e in range(32)]


def _bytes(blocks: Value, start: int, count: int) -> Value:
    """`blocks` is int32, with a row for each block and an element for each byte."""
    return ops.slice(blocks, 1, start, start + count)


def _floats(x: Value) -> Value:
    return ops.cast(x, FLOAT32)


def _look_up(table: Sequence[float], positions: Value) -> Value:
    return ops.take(ops.constant(table, FLOAT32), ops.cast(positions, INT64), 0)


def _half(blocks: Value, start: int) -> Value:
    """The float16 in two bytes. Neither target can reinterpret bits on every device."""
    low, high = _bytes(blocks, start, 1), _bytes(blocks, start + 1, 1)
    with ops.function("float16_of_bytes"):
        fraction, top = (high & 3) * 256 + low, high / 4
        exponent = top & 31
        significand = _floats(ops.where(exponent > 0, fraction + 1024, fraction))
        special = ops.where(fraction > 0, ops.constant(np.nan, FLOAT32), np.inf)
        return ops.where(exponent < 31, significand, special) * _look_up(_HALF_UNITS, top)


def _fields(data: Value, bits: int, run: int) -> Value:
    """The lowest `bits` of a run of bytes, then their next ones, and so on to the next run."""
    count, length = data.shape
    runs = ops.reshape(data, [count, length // run, 1, run])
    shifts = ops.constant([[shift] for shift in range(0, 8, bits)], INT32)
    fields = ops.binary("shift_right", runs, shifts) & (2**bits - 1)
    return ops.reshape(fields, [count, length * 8 // bits])


def _signed(data: Value) -> Value:
    return _floats(ops.binary("xor", data, 128) - 128)


def _plain(bits: int, has_offset: bool, blocks: Value) -> Value:
    start = 4 if has_offset else 2
    codes = _fields(_bytes(blocks, start + 4 * (bits == 5), 16), 4, 16)
    if bits == 5:
        codes = codes + _fields(_bytes(blocks, start, 4), 1, 1) * 16
    if has_offset:
        return _half(blocks, 0) * _floats(codes) + _half(blocks, 2)
    return _half(blocks, 0) * _floats(codes - 2 ** (bits - 1))


def _eight_bits(start: int, blocks: Value) -> Value:
    return _half(blocks, 0) * _signed(_bytes(blocks, start, 32))


def _nonlinear(blocks: Value) -> Value:
    return _half(blocks, 0) * _look_up(_NONLINEAR, _fields(_bytes(blocks, 2, 16), 4, 16))


def _microscaled(blocks: Value) -> Value:
    scale = _look_up([2.0 ** (exponent - 128) for exponent in range(256)], _bytes(blocks, 0, 1))
    return scale * _look_up(_DOUBLED_FLOAT4, _fields(_bytes(blocks, 1, 16), 4, 16))


def _by_group(codes: Value, scales: Value, offsets: Value | None = None) -> Value:
    """The 256 codes of a block form as many groups as it has scales."""
    count, groups = scales.shape
    result = ops.unsqueeze(scales, 2) * ops.reshape(_floats(codes), [count, groups, 256 // groups])
    return result - ops.unsqueeze(offsets, 2) if offsets else result


def _two_bit_groups(blocks: Value) -> Value:
    pairs = _bytes(blocks, 0, 16)
    scales, offsets = _floats(pairs & 15), _floats(pairs / 16)
    codes = _fields(_bytes(blocks, 16, 64), 2, 32)
    return _by_group(codes, _half(blocks, 80) * scales, _half(blocks, 82) * offsets)


def _three_bit_groups(blocks: Value) -> Value:
    codes = _fields(_bytes(blocks, 32, 64), 2, 32) + _fields(_bytes(blocks, 0, 32), 1, 32) * 4
    scales = _fields(_bytes(blocks, 96, 8), 4, 8) + _fields(_bytes(blocks, 104, 4), 2, 4) * 16
    return _by_group(codes - 4, _half(blocks, 108) * _floats(scales - 32))


def _offset_groups(bits: int, blocks: Value) -> Value:
    """Twelve bytes hold eight scales and eight offsets of six bits."""
    first, second, rest = (_bytes(blocks, start, 4) for start in (4, 8, 12))
    scales = _floats(ops.concat([first & 63, first / 64 * 16 + (rest & 15)], 1))
    offsets = _floats(ops.concat([second & 63, second / 64 * 16 + rest / 16], 1))
    codes = _fields(_bytes(blocks, 16 if bits == 4 else 48, 128), 4, 32)
    if bits == 5:
        codes = codes + _fields(_bytes(blocks, 16, 32), 1, 32) * 16
    return _by_group(codes, _half(blocks, 0) * scales, _half(blocks, 2) * offsets)


def _six_bit_groups(blocks: Value) -> Value:
    codes = _fields(_bytes(blocks, 0, 128), 4, 64) + _fields(_bytes(blocks, 128, 64), 2, 32) * 16
    return _by_group(codes - 32, _half(blocks, 208) * _signed(_bytes(blocks, 192, 16)))


class _Format(NamedTuple):
    elements: int
    length: int  # In bytes.
    decode: Callable[[Value], Value]


_FORMATS = {
    "gguf:q4_0": _Format(32, 18, partial(_plain, 4, False)),
    "gguf:q4_1": _Format(32, 20, partial(_plain, 4, True)),
    "gguf:q5_0": _Format(32, 22, partial(_plain, 5, False)),
    "gguf:q5_1": _Format(32, 24, partial(_plain, 5, True)),
    "gguf:q8_0": _Format(32, 34, partial(_eight_bits, 2)),
    "gguf:q8_1": _Format(32, 36, partial(_eight_bits, 4)),
    "gguf:q2_k": _Format(256, 84, _two_bit_groups),
    "gguf:q3_k": _Format(256, 110, _three_bit_groups),
    "gguf:q4_k": _Format(256, 144, partial(_offset_groups, 4)),
    "gguf:q5_k": _Format(256, 176, partial(_offset_groups, 5)),
    "gguf:q6_k": _Format(256, 210, _six_bit_groups),
    "gguf:iq4_nl": _Format(32, 18, _nonlinear),
    "gguf:mxfp4": _Format(32, 17, _microscaled),
}


@operator("DequantizePacked")
def dequantize_packed(
    x: Value, *, format: str, shape: Sequence[int], output_dtype: int = TensorProto.FLOAT
) -> Value:
    dtype, size = dtype_of(output_dtype), dims.product(shape)
    if size == 0:
        return ops.full(shape, 0, dtype)
    choice("format", format, *_FORMATS)
    elements, length, decode = _FORMATS[format]
    if shape[-1] % elements:
        raise Invalid(f"its last size must be a multiple of {elements}")
    packed = quantized.held(ops.reshape(x, [size // elements, length]), "packed")
    blocks = ops.convert(packed, INT32)
    with ops.function(f"decode_{format.removeprefix('gguf:')}"):
        decoded = decode(blocks)
    return ops.cast(ops.reshape(decoded, shape), dtype)
