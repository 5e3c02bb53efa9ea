"""Codes of a few bits, packed into wider words. Stored ones stay packed in the weights file."""

import math
from collections.abc import Sequence

from onnx import TensorProto

from unonnx.codegen.frontend.operators.quantization import MICROSOFT, from_codes
from unonnx.codegen.frontend.registry import Translations, choice
from unonnx.codegen.frontend.tensors import dtype_of
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.dims import Dim
from unonnx.codegen.ir.dtypes import FLOAT32, INT64, UINT8
from unonnx.codegen.ir.graph import Invalid, Unsupported, Value
from unonnx.codegen.ir.ops.quantized import block_linear, held, split_bytes, table

operator = Translations()


def _merge_last(x: Value) -> Value:
    return ops.reshape(x, [*x.shape[:-2], x.shape[-2] * x.shape[-1]])


def _digits(x: Value, radix: int, count: int) -> Value:
    """Each int64 of the last axis as `count` digits, the lowest first."""
    if count == 1:
        return x
    places = ops.constant([radix**at for at in range(count)], INT64)
    return _merge_last(ops.binary("mod", ops.unsqueeze(x, -1) / places, radix))


def _numbers(digits: Value, radix: int, count: int) -> Value:
    """The inverse of `_digits`. The last number is filled up with zeros."""
    if count == 1:
        return digits
    length = digits.shape[-1]
    total = dims.ceil_divide(length, count)
    padded = ops.pad(digits, [(0, dims.maximum(total * count - length, 0))])
    places = ops.constant([radix**at for at in range(count)], INT64)
    groups = ops.reshape(padded, [*digits.shape[:-1], total, count])
    return ops.reduce("sum", groups * places, [-1], keep=False)


def _grouping(bits: int | None, radix: int | None, group_size: int | None) -> tuple[int, int, int]:
    """The radix, the codes in a group, and the bits that a group takes."""
    if bits is not None and radix is group_size is None and 1 <= bits <= 8:
        return 2**bits, 1, bits
    is_grouped = bits is None and radix and group_size and 2 <= radix <= 256 and 0 < group_size < 64
    if is_grouped and radix and group_size and radix**group_size < 2**63:
        return radix, group_size, (radix**group_size - 1).bit_length()
    raise Invalid("it needs 1 to 8 bits, or else a radix and a group size that fit in 63 bits")


@operator("Pack")
def pack(
    x: Value,
    *,
    axis: int = -1,
    bits: int | None = None,
    group_size: int | None = None,
    output_type: int = TensorProto.UINT8,
    radix: int | None = None,
) -> Value:
    choice("output_type", output_type, TensorProto.UINT8, TensorProto.UINT32)
    radix, count, width = _grouping(bits, radix, group_size)
    dtype, axis = dtype_of(output_type), ops.axis_of(axis, x.rank)
    word = 8 * dtype.itemsize
    piece = math.gcd(width, word)  # No piece straddles two groups or two words.
    with ops.function("pack_codes"):
        groups = _numbers(ops.cast(ops.move_axis(x, axis, -1), INT64), radix, count)
        words = _numbers(_digits(groups, 2**piece, width // piece), 2**piece, word // piece)
        return ops.move_axis(ops.cast(words, dtype), -1, axis)


@operator("Unpack")
def unpack(
    x: Value,
    count: Value,
    *,
    axis: int = -1,
    bits: int | None = None,
    group_size: int | None = None,
    radix: int | None = None,
) -> Value:
    radix, per_group, width = _grouping(bits, radix, group_size)
    axis, word = ops.axis_of(axis, x.rank), 8 * x.dtype.itemsize
    length, piece = ops.read_int(count, 0, dims.MAX_SIZE), math.gcd(width, word)
    words = ops.move_axis(x, axis, -1)
    if x.dtype == UINT8 and radix == 2**piece and per_group == 1:
        codes = split_bytes(held(words, "packed"), width)
    else:
        with ops.function("unpack_codes"):
            pieces = _digits(ops.cast(words, INT64), 2**piece, word // piece)
            groups = _numbers(pieces, 2**piece, width // piece)
            codes = ops.cast(_digits(groups, radix, per_group), UINT8)
    ops.require(dims.at_least(codes.shape[-1], length), "there are fewer codes than are asked for")
    return ops.move_axis(ops.slice(codes, -1, 0, length), -1, axis)


def _first(x: Value, axis: int, count: Dim) -> Value:
    if dims.less(x.shape[axis], count) == 1:
        raise Invalid("its scales or zero points don't cover its data")
    return ops.slice(x, axis, 0, count)


@operator("MatMulNBits", domain=MICROSOFT)
def matmul_n_bits(
    x: Value,
    packed: Value,
    scales: Value,
    zero_points: Value | None = None,
    group_index: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: int = 0,
    bits: int = 4,
    weight_prepacked: int = 0,
) -> Value:
    """An `accuracy_level` of 3 allows a product in bfloat16, and 4 even one in int8."""
    choice("bits", bits, 2, 4, 8)
    choice("weight_prepacked", weight_prepacked, 0)
    if packed.size == 0:
        raise Unsupported("an empty weight is not supported")
    if group_index:
        raise Unsupported("the deprecated input g_idx is not supported")
    if block_size < 1 or block_size * bits % 8:
        raise Invalid("its blocks must fill whole bytes")
    if not x.rank:
        raise Invalid("a matrix product needs operands of rank 1 or more")
    ops.merge_sizes(x.shape[-1], K)
    blocks = dims.ceil_divide(K, block_size)
    packed = ops.reshape(packed, [N, blocks, block_size * bits // 8])
    scales = ops.cast(ops.reshape(scales, [N, blocks]), x.dtype)
    zero = zero_points and ops.reshape(zero_points, [N, -1])
    if zero and zero.dtype != UINT8:
        codes = split_bytes(held(packed, "weight"), bits)
        scales, zero = ops.unsqueeze(scales, 2), ops.unsqueeze(_first(zero, 1, blocks), 2)
        weight = _merge_last(from_codes(codes, scales, zero, "weight"))
        return ops.linear(x, _first(weight, 1, K), bias)
    zero = zero and _first(zero, 1, dims.ceil_divide(blocks * bits, 8))
    filled = ops.pad(x, [(0, -K % block_size)]) if K % block_size else x
    may_round = accuracy_level >= 3 and x.dtype == FLOAT32
    bias = bias and ops.reshape(bias, [N])
    return block_linear(filled, packed, bias, scales, zero, bits=bits, may_round=may_round)


@operator("GatherBlockQuantized", domain=MICROSOFT)
def gather_block_quantized(
    data: Value,
    indices: Value,
    scales: Value,
    zero_points: Value | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    """Only uint8 data is still packed: 4-bit and float8 tensors are widened as they are read."""
    choice("bits", bits, 2, 4, 8)
    gathered, blocked = ops.axis_of(gather_axis, data.rank), ops.axis_of(quantize_axis, data.rank)
    is_packed = data.dtype == UINT8 and bits < 8
    if is_packed and not gathered < blocked == data.rank - 1:
        raise Unsupported("packed data must be quantised along its last axis, and no other")
    entries, indices = data.shape[gathered], ops.cast(indices, INT64)
    positions = ops.clip(ops.wrap_indices(indices, entries), 0, entries - 1)
    codes = ops.take(data, positions, gathered)
    codes = split_bytes(codes, bits) if is_packed else codes
    length = codes.shape[-1] if is_packed else data.shape[blocked]
    step = block_size or length
    axis = blocked + (indices.rank - 1) * (blocked > gathered)
    is_whole = gathered != blocked and length % step == 0

    def per_code(blocks: Value) -> Value:
        rows = positions / step if gathered == blocked else positions
        rows = ops.clip(rows, 0, 0) if blocks.shape[gathered] == 1 else rows
        picked = ops.take(table(blocks), rows, gathered)
        if gathered == blocked:
            return picked
        if is_packed and blocks is zero_points:
            picked = split_bytes(picked, bits)
        if is_whole:
            return ops.unsqueeze(_first(picked, axis, length // step), axis + 1)
        return ops.take(picked, ops.arange(0, length) / step, axis)

    middle = ops.constant(2 ** (bits - 1), UINT8) if data.dtype == UINT8 else None
    zero = per_code(zero_points) if zero_points else middle
    shape = ops.with_size(codes.shape, axis, length // step, step) if is_whole else codes.shape
    rows = from_codes(ops.reshape(codes, shape), per_code(scales), zero, "weight")
    rows = ops.reshape(rows, codes.shape)
    is_inside = (indices >= -entries) & (indices < entries)  # Others give zeros.
    trailing: Sequence[Dim] = [1] * (data.rank - 1 - gathered)
    return ops.where(ops.reshape(is_inside, [*indices.shape, *trailing]), rows, 0)
