"""Weights whose 4-bit codes stand for the entries of a table, as bitsandbytes has them."""

from unonnx.codegen.frontend.operators.quantization import MICROSOFT
from unonnx.codegen.frontend.registry import Translations, choice
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.dtypes import INT64
from unonnx.codegen.ir.graph import Value
from unonnx.codegen.ir.ops.quantized import held, split_bytes

operator = Translations()

_FP4_MAGNITUDES = (0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4)
_FP4 = (*_FP4_MAGNITUDES, *(-number for number in _FP4_MAGNITUDES))
# The quantiles of the normal distribution from the QLoRA paper (arXiv:2305.14314).
_NF4 = (
    *(-1.0, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0.0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0),
)


@operator("MatMulBnb4", domain=MICROSOFT)
def matmul_bnb4(
    x: Value,
    packed: Value,
    scales: Value,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: int = 0,
    transB: int = 1,
) -> Value:
    """Blocks run through the whole [N, K] weight, and a byte's high half comes first."""
    choice("quant_type", quant_type, 0, 1)
    levels = ops.constant(_NF4 if quant_type else _FP4, x.dtype, "levels")
    packed, scales = held(ops.flatten(packed), "weight"), held(ops.flatten(scales), "weight_scale")
    blocks = dims.ceil_divide(N * K, block_size)
    with ops.function("decode_blocks"):
        pairs = ops.reshape(split_bytes(packed, 4), [packed.size, 2])
        codes = ops.flatten(ops.flip(ops.cast(pairs, INT64), 1))
        codes = ops.pad(codes, [(0, blocks * block_size - codes.size)])
        real = ops.take(levels, ops.reshape(codes, [blocks, block_size]), 0)
        real = ops.flatten(real * ops.unsqueeze(scales, 1))
        weight = ops.reshape(ops.slice(real, 0, 0, N * K), [N, K])
    return ops.linear(x, weight, transposed=not transB)
