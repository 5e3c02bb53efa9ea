"""The norms, activations and products that onnxruntime's optimiser fuses, taken apart again."""

from unonnx.codegen.frontend.operators.activations import operator as activations
from unonnx.codegen.frontend.operators.experimental import operator as experimental
from unonnx.codegen.frontend.operators.matrices import gemm
from unonnx.codegen.frontend.operators.normalization import rms_normalization
from unonnx.codegen.frontend.operators.quantization import MICROSOFT, from_codes
from unonnx.codegen.frontend.registry import Item, Translations, choice
from unonnx.codegen.frontend.tensors import dtype_of
from unonnx.codegen.ir import ops
from unonnx.codegen.ir.dtypes import FLOAT32, INT32, INT64
from unonnx.codegen.ir.graph import Invalid, Value

operator = Translations()

# For each activation of FusedGemm, the attributes that it takes.
_ACTIVATIONS = {
    **dict.fromkeys(("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"), ()),
    **dict.fromkeys(("Celu", "Elu", "LeakyRelu", "ThresholdedRelu"), ("alpha",)),
    **dict.fromkeys(("HardSigmoid", "ParametricSoftplus", "ScaledTanh"), ("alpha", "beta")),
    "Selu": ("alpha", "gamma"),
}


def _inverse_spread(x: Value, axis: int, epsilon: float) -> Value:
    return 1 / ops.unary("sqrt", ops.reduce("mean", x * x, range(axis, x.rank)) + epsilon)


@operator("SimplifiedLayerNormalization")
@operator("SimplifiedLayerNormalization", domain=MICROSOFT)
def simplified_layer_normalization(
    x: Value,
    scale: Value,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    **_: object,
) -> tuple[Value, Value]:
    result = rms_normalization(x, scale, axis=axis, epsilon=epsilon)
    wide = ops.cast(x, dtype_of(stash_type))
    return result, _inverse_spread(wide, ops.axis_of(axis, x.rank), epsilon)


def _with_skip(x: Value, skip: Value, bias: Value | None) -> Value:
    """The bias is added where it can rejoin the linear layer that it was taken from."""
    if bias and skip.producer and skip.producer.op in ("matmul", "linear"):
        return x + (skip + bias)
    return (x + bias if bias else x) + skip


@operator("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_normalization(
    x: Value,
    skip: Value,
    scale: Value,
    shift: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Value, ...]:
    total = _with_skip(x, skip, bias)
    wide = ops.cast(total, FLOAT32)
    mean = ops.reduce("mean", wide, [-1])
    spread = _inverse_spread(wide - mean, total.rank - 1, epsilon)
    return ops.layer_norm(total, scale, shift, 1, epsilon), mean, spread, total


@operator("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_simplified_layer_normalization(
    x: Value, skip: Value, scale: Value, bias: Value | None = None, *, epsilon: float = 1e-12
) -> tuple[Value, ...]:
    total = _with_skip(x, skip, bias)
    spread = _inverse_spread(ops.cast(total, FLOAT32), total.rank - 1, epsilon)
    mean = ops.full(spread.shape, 0, FLOAT32)
    return ops.rms_norm(total, scale, 1, epsilon), mean, spread, total


@operator("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_normalization(
    ids: Value,
    segment_ids: Value | None,
    words: Value,
    positions: Value,
    segments: Value | None,
    scale: Value,
    shift: Value,
    mask: Value | None = None,
    position_ids: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Item, ...]:
    _, length = ids.shape
    order = ops.cast(position_ids, INT64) if position_ids else ops.arange(0, length)
    total = ops.embedding(ops.cast(ids, INT64), words) + ops.embedding(order, positions)
    if segment_ids and segments:
        total = total + ops.embedding(ops.cast(segment_ids, INT64), segments)
    return ops.layer_norm(total, scale, shift, 1, epsilon), _lengths(mask, ids), total


def _lengths(mask: Value | None, ids: Value) -> Value:
    if mask is None:
        return ops.full(ids.shape[:1], 0, INT32)
    return ops.reduce("sum", ops.cast(ops.equal(mask, 1), INT32), [1], keep=False)


@operator("QEmbedLayerNormalization", domain=MICROSOFT)
def quantized_embed_layer_normalization(
    ids: Value,
    segment_ids: Value | None,
    words: Value,
    positions: Value,
    segments: Value | None,
    scale: Value,
    shift: Value,
    mask: Value | None,
    *parameters: Value,
    epsilon: float = 1e-12,
) -> tuple[Item, ...]:
    """`parameters` holds the scales of the five stored tensors, and then their zero points."""

    def real(codes: Value, at: int, role: str) -> Value:
        step, zero_point = (ops.reshape(parameters[first + at], []) for first in (0, 5))
        return from_codes(codes, step, zero_point, role)

    total = real(ops.take(words, ops.cast(ids, INT64), 0), 0, "word")
    total = total + real(ops.take(positions, ops.arange(0, ids.shape[1]), 0), 1, "position")
    if segment_ids and segments:
        total = total + real(ops.take(segments, ops.cast(segment_ids, INT64), 0), 2, "segment")
    result = ops.layer_norm(total, real(scale, 3, "weight"), real(shift, 4, "bias"), 1, epsilon)
    return result, _lengths(mask, ids)


@operator("Gelu", "BiasGelu", domain=MICROSOFT)
def gelu(x: Value, bias: Value | None = None) -> Value:
    return ops.unary("gelu", x + bias if bias else x)


@operator("FastGelu", domain=MICROSOFT)
def fast_gelu(x: Value, bias: Value | None = None) -> Value:
    return ops.unary("gelu_tanh", x + bias if bias else x)


@operator("QuickGelu", domain=MICROSOFT)
def quick_gelu(x: Value, *, alpha: float = 1.702) -> Value:
    return ops.unary("silu", x) if alpha == 1 else x * ops.unary("sigmoid", x * alpha)


def _arranged(x: Value, transposes: int, moves_batch: int) -> Value:
    if moves_batch:
        if x.rank < 3:
            raise Invalid("only an operand of rank 3 or more has batch axes to move")
        x = ops.move_axis(x, 0, -2)
    return ops.swap_axes(x, -1, -2) if transposes and x.rank > 1 else x


@operator("FusedMatMul", domain=MICROSOFT)
def fused_matmul(
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    product = ops.matmul(_arranged(a, transA, transBatchA), _arranged(b, transB, transBatchB))
    return product if alpha == 1 else product * alpha


@operator("FusedGemm", domain=MICROSOFT)
def fused_gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    activation: str,
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    choice("activation", activation, *_ACTIVATIONS)
    product = gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    options = {name: given[name] for name in _ACTIVATIONS[activation] if given[name] is not None}
    known = activations.table | experimental.table
    result: Value = known["", activation].translate(product, **options)
    return result
