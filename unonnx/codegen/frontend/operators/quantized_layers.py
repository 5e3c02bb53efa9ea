"""Layers that compute on 8-bit codes, from the standard and from onnxruntime's quantiser."""

from collections.abc import Callable, Sequence
from functools import partial

from unonnx.codegen.frontend.operators.activations import normalise
from unonnx.codegen.frontend.operators.pools import pool_window, window_means
from unonnx.codegen.frontend.operators.quantization import MICROSOFT, from_codes, per_axis, to_codes
from unonnx.codegen.frontend.operators.windows import Ints, window_of
from unonnx.codegen.frontend.registry import Translations
from unonnx.codegen.ir import ops
from unonnx.codegen.ir.dtypes import FLOAT32, INT8, INT16, INT32, UINT8
from unonnx.codegen.ir.graph import Invalid, Value
from unonnx.codegen.ir.ops import quantized
from unonnx.codegen.ir.ops.quantized import held
from unonnx.codegen.ir.ops.windows import full_pads, plain

operator = Translations()


def _zero(codes: Value, zero_point: Value | None, axis: int, role: str) -> Value:
    if codes.dtype not in (INT8, UINT8):
        raise Invalid(f"it needs 8-bit integers, not {codes.dtype}")
    if zero_point is None:
        return ops.constant(0, codes.dtype)
    return held(_beside(codes, zero_point, axis), f"{role}_zero_point")


def _beside(matrix: Value, parameter: Value, axis: int) -> Value:
    """A parameter of a batch of matrices has its shape for broadcasting already."""
    return parameter if parameter.rank > 1 else per_axis(matrix, parameter, axis)


def _as_matrices(product: Callable[[Value, Value], Value], a: Value, b: Value) -> Value:
    """Vectors are treated as `numpy.matmul` treats them."""
    if not a.rank or not b.rank:
        raise Invalid("a matrix product needs operands of rank 1 or more")
    result = product(ops.with_rank(a, max(a.rank, 2)), ops.unsqueeze(b, 1) if b.rank == 1 else b)
    return ops.squeeze(result, *[-2] * (a.rank == 1), *[-1] * (b.rank == 1))


def _sums(a: Value, b: Value, a_zero_point: Value | None, b_zero_point: Value | None) -> Value:
    a_zero, b_zero = _zero(a, a_zero_point, -2, "input"), _zero(b, b_zero_point, -1, "weight")
    return quantized.integer_matmul(held(a, "input"), a_zero, held(b, "weight"), b_zero)


def _requantized(sums: Value, scale: Value, y_scale: Value, y_zero_point: Value) -> Value:
    """onnxruntime multiplies by one ratio of the three scales, which decides near-ties."""
    ratio = scale / ops.cast(ops.reshape(y_scale, []), FLOAT32)
    steps = quantized.dequantize(sums, held(ratio, "multiplier"))
    return quantized.saturate(steps, held(ops.reshape(y_zero_point, []), "output_zero_point"))


def _product_scale(a: Value, a_scale: Value, b: Value, b_scale: Value) -> Value:
    rows, columns = _beside(a, a_scale, -2), _beside(b, b_scale, -1)
    rows, columns = ops.cast(rows, FLOAT32), ops.cast(columns, FLOAT32)
    return rows * (columns if rows.is_stored else held(columns, "weight_scale"))


@operator("MatMulInteger")
def matmul_integer(
    a: Value, b: Value, a_zero_point: Value | None = None, b_zero_point: Value | None = None
) -> Value:
    return _as_matrices(lambda a, b: _sums(a, b, a_zero_point, b_zero_point), a, b)


@operator("QLinearMatMul")
def qlinear_matmul(
    a: Value,
    a_scale: Value,
    a_zero_point: Value,
    b: Value,
    b_scale: Value,
    b_zero_point: Value,
    y_scale: Value,
    y_zero_point: Value,
) -> Value:
    def product(a: Value, b: Value) -> Value:
        sums = _sums(a, b, a_zero_point, b_zero_point)
        return _requantized(sums, _product_scale(a, a_scale, b, b_scale), y_scale, y_zero_point)

    return _as_matrices(product, a, b)


@operator("MatMulIntegerToFloat", domain=MICROSOFT)
def matmul_integer_to_float(
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero_point: Value | None = None,
    b_zero_point: Value | None = None,
    bias: Value | None = None,
) -> Value:
    source = a.producer
    if source and source.op == "dynamic_quantize" and source.outputs == [a, a_scale, a_zero_point]:
        # Each layer quantises for itself, so that layers exchange floats.
        a, a_scale, a_zero_point = quantized.dynamic_quantize(source.operands[0])

    def product(a: Value, b: Value) -> Value:
        sums = _sums(a, b, a_zero_point, b_zero_point)
        return quantized.dequantize(sums, held(_product_scale(a, a_scale, b, b_scale), "scale"))

    result = ops.cast(_as_matrices(product, a, b), a_scale.dtype)
    return result + bias if bias else result


@operator("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_quantize_matmul(
    a: Value, b: Value, b_scale: Value, b_zero_point: Value | None = None, bias: Value | None = None
) -> Value:
    codes, scale, zero_point = quantized.dynamic_quantize(ops.cast(a, FLOAT32))
    result = matmul_integer_to_float(codes, b, scale, b_scale, zero_point, b_zero_point)
    return ops.cast(result, a.dtype) + bias if bias else ops.cast(result, a.dtype)


@operator("QGemm", domain=MICROSOFT)
def qgemm(
    a: Value,
    a_scale: Value,
    a_zero_point: Value,
    b: Value,
    b_scale: Value,
    b_zero_point: Value,
    c: Value | None = None,
    y_scale: Value | None = None,
    y_zero_point: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    a = ops.transpose(a, [1, 0] if transA else [0, 1])
    b = ops.transpose(b, [1, 0] if transB else [0, 1])
    sums = _sums(a, b, a_zero_point, b_zero_point)
    sums = sums + held(c, "bias") if c else sums
    scale = _product_scale(a, a_scale if alpha == 1 else a_scale * alpha, b, b_scale)
    if y_scale and y_zero_point:
        return _requantized(sums, scale, y_scale, y_zero_point)
    return quantized.dequantize(sums, held(scale, "scale"))


@operator("ConvInteger")
def conv_integer(
    x: Value,
    weight: Value,
    x_zero_point: Value | None = None,
    weight_zero_point: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    kernel = kernel_shape or weight.shape[2:]
    window, extra = window_of(x, kernel, strides, dilations, pads, auto_pad)
    x_zero = _zero(x, x_zero_point, 1, "input")
    weight_zero = _zero(weight, weight_zero_point, 0, "weight")
    if extra:  # Padding stands for zero, so it comes after the zero point is taken away.
        x = ops.pad(ops.cast(x, INT16) - ops.cast(x_zero, INT16), extra)
        x_zero = ops.constant(0, INT16)
    return quantized.integer_conv(x, x_zero, held(weight, "weight"), weight_zero, window, group)


@operator("QLinearConv")
def qlinear_conv(
    x: Value,
    x_scale: Value,
    x_zero_point: Value,
    weight: Value,
    weight_scale: Value,
    weight_zero_point: Value,
    y_scale: Value,
    y_zero_point: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    sums = conv_integer(
        x,
        weight,
        x_zero_point,
        weight_zero_point,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    if bias:
        sums = sums + held(ops.along(ops.cast(bias, INT32), 1, sums.rank), "bias")
    scale = ops.reshape(x_scale, []) * per_axis(sums, weight_scale, 1)
    return _requantized(sums, scale, y_scale, y_zero_point)


def _real(codes: Value, scale: Value, zero_point: Value | None, role: str = "input") -> Value:
    zero = zero_point and ops.reshape(zero_point, [])
    return from_codes(codes, ops.reshape(scale, []), zero, role)


def _coded(y: Value, scale: Value, zero_point: Value | None, like: Value) -> Value:
    zero = ops.reshape(zero_point, []) if zero_point else ops.constant(0, like.dtype)
    return to_codes(y, ops.reshape(scale, []), zero)


def _qlinear_binary(
    op: str,
    a: Value,
    a_scale: Value,
    a_zero_point: Value | None,
    b: Value,
    b_scale: Value,
    b_zero_point: Value | None,
    y_scale: Value,
    y_zero_point: Value | None = None,
) -> Value:
    left, right = _real(a, a_scale, a_zero_point, "left"), _real(b, b_scale, b_zero_point, "right")
    return _coded(ops.binary(op, left, right), y_scale, y_zero_point, a)


operator("QLinearAdd", domain=MICROSOFT)(partial(_qlinear_binary, "add"))
operator("QLinearMul", domain=MICROSOFT)(partial(_qlinear_binary, "mul"))


@operator("QLinearWhere", domain=MICROSOFT)
def qlinear_where(
    condition: Value,
    a: Value,
    a_scale: Value,
    a_zero_point: Value,
    b: Value,
    b_scale: Value,
    b_zero_point: Value,
    y_scale: Value,
    y_zero_point: Value,
) -> Value:
    left, right = _real(a, a_scale, a_zero_point, "left"), _real(b, b_scale, b_zero_point, "right")
    return _coded(ops.where(condition, left, right), y_scale, y_zero_point, a)


@operator("QLinearSigmoid", domain=MICROSOFT)
def qlinear_sigmoid(
    x: Value, scale: Value, zero: Value | None, y_scale: Value, y_zero: Value | None = None
) -> Value:
    return _coded(ops.unary("sigmoid", _real(x, scale, zero)), y_scale, y_zero, x)


@operator("QLinearLeakyRelu", domain=MICROSOFT)
def qlinear_leaky_relu(
    x: Value,
    scale: Value,
    zero: Value | None,
    y_scale: Value,
    y_zero: Value | None = None,
    *,
    alpha: float = 0.01,
) -> Value:
    return _coded(ops.unary("leaky_relu", _real(x, scale, zero), alpha=alpha), y_scale, y_zero, x)


@operator("QLinearSoftmax", domain=MICROSOFT)
def qlinear_softmax(
    x: Value,
    scale: Value,
    zero: Value | None,
    y_scale: Value,
    y_zero: Value,
    *,
    opset: int,
    axis: int = -1,
) -> Value:
    """`opset` is an attribute here: that of the Softmax which was quantised."""
    softmax = normalise(ops.softmax, _real(x, scale, zero), opset=opset, axis=axis)
    # onnxruntime multiplies by a whole number of steps.
    steps = ops.unary("floor", ops.constant(1, FLOAT32) / ops.reshape(y_scale, []))
    return quantized.saturate(softmax * steps, held(ops.reshape(y_zero, []), "output_zero_point"))


@operator("QLinearGlobalAveragePool", domain=MICROSOFT)
def qlinear_global_average_pool(
    x: Value, scale: Value, zero: Value, y_scale: Value, y_zero: Value, *, channels_last: int = 0
) -> Value:
    axes = range(1, x.rank - 1) if channels_last else range(2, x.rank)
    return _coded(ops.reduce("mean", _real(x, scale, zero), axes), y_scale, y_zero, x)


@operator("QLinearAveragePool", domain=MICROSOFT)
def qlinear_average_pool(
    x: Value,
    scale: Value,
    zero: Value | None,
    y_scale: Value,
    y_zero: Value | None = None,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    channels = -1 if channels_last else 1
    real = ops.move_axis(_real(x, scale, zero), channels, 1)
    window, extra = pool_window(real, kernel_shape, strides, None, pads, auto_pad, ceil_mode)
    if count_include_pad and window.ceil_mode:
        # Unlike AveragePool, it also counts what a last window reaches beyond the padding.
        real, window = ops.pad(real, full_pads(real.shape[2:], window)), plain(window)
    pooled = window_means(real, window, extra, bool(count_include_pad))
    # Means of codes are often ties, and onnxruntime adds the zero point before it rounds them.
    steps = ops.move_axis(pooled, 1, channels) / held(ops.reshape(y_scale, []), "output_scale")
    if y_zero:
        steps = steps + ops.convert(held(ops.reshape(y_zero, []), "output_zero_point"), FLOAT32)
    return quantized.saturate(steps, ops.constant(0, x.dtype))


@operator("QLinearConcat", domain=MICROSOFT)
def qlinear_concat(y_scale: Value, y_zero_point: Value, *triples: Value, axis: int) -> Value:
    parts = zip(triples[::3], triples[1::3], triples[2::3], strict=True)
    joined = ops.concat([_real(*part) for part in parts], axis)
    return _coded(joined, y_scale, y_zero_point, triples[0])
