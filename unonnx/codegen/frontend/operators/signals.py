"""Fourier transforms, window functions and the mel filter bank."""

import math

from unonnx.codegen.frontend.registry import Translations
from unonnx.codegen.frontend.tensors import dtype_of
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.dims import Dim
from unonnx.codegen.ir.dtypes import FLOAT32, FLOAT64
from unonnx.codegen.ir.graph import Invalid, Value
from unonnx.codegen.ir.ops.fourier import fourier, frames
from unonnx.codegen.ir.ops.sampling import counting, floor, widened

operator = Translations()


def _read_length(operand: Value) -> Dim:
    length = ops.read_int(operand, 1, dims.MAX_SIZE)
    if isinstance(length, int) and length < 1:
        raise Invalid("its lengths and steps must be positive")
    return length


def _parts(x: Value) -> tuple[Value, Value | None]:
    """The real and imaginary parts, in a precision that both targets can transform."""
    if not isinstance(x.shape[-1], int):
        raise ops.LengthUnknown(x.shape[-1], range(1, 3))
    if x.shape[-1] not in (1, 2):
        raise Invalid("the last axis of its input must have the size 1 or 2")
    wide = widened(x)
    if x.shape[-1] == 1:
        return ops.squeeze(wide, -1), None
    return ops.index(wide, -1, 0), ops.index(wide, -1, 1)


def _kind(is_complex: bool, inverse: int, onesided: int) -> str:
    if onesided and is_complex != bool(inverse):
        raise Invalid("a one-sided transform takes a real signal, and its inverse a complex one")
    return "i" * bool(inverse) + "r" * bool(onesided) + "fft"


@operator("DFT")
def dft(
    x: Value,
    length: Value | None = None,
    axis_operand: Value | None = None,
    *,
    opset: int,
    axis: int = 1,
    inverse: int = 0,
    onesided: int = 0,
) -> Value:
    real, imaginary = _parts(x)
    kind = _kind(imaginary is not None, inverse, onesided)
    given = _read_length(length) if length else None
    listed = ops.read_int(axis_operand) if axis_operand else -2 if opset >= 20 else axis

    def along(at: int) -> list[Value]:
        if not 0 <= at < real.rank:
            raise Invalid(f"axis {listed} is not an axis of the signal")
        usual = 2 * (real.shape[at] - 1) if kind == "irfft" else real.shape[at]
        return [fourier(kind, real, imaginary, at, usual if given is None else given)]

    (result,) = ops.switch(dims.wrap(listed, x.rank), real.rank, along)
    return ops.cast(ops.unsqueeze(result, -1) if kind == "irfft" else result, x.dtype)


@operator("STFT")
def stft(
    signal: Value,
    frame_step: Value,
    window: Value | None = None,
    frame_length: Value | None = None,
    *,
    onesided: int = 1,
) -> Value:
    # Exporters leave out the last axis of a real signal, and onnxruntime accepts that.
    real, imaginary = (widened(signal), None) if signal.rank == 2 else _parts(signal)
    step, length = _read_length(frame_step), real.shape[1]
    if window:
        length = window.size
    elif frame_length:
        length = _read_length(frame_length)

    def framed(part: Value) -> Value:
        result = frames(part, length, step)
        return result * widened(window) if window else result

    spectrum = fourier(
        "rfft" if onesided and not imaginary else "fft",
        framed(real),
        imaginary and framed(imaginary),
        2,
        length,
    )
    if onesided and imaginary:
        spectrum = ops.slice(spectrum, 2, 0, length // 2 + 1)
    return ops.cast(spectrum, signal.dtype)


def _cosine_window(size: Value, periodic: int, datatype: int, *weights: float) -> Value:
    """weights[0] - weights[1] * cos(angle) + weights[2] * cos(2 * angle)."""
    count, dtype = ops.read_int(size, 0, dims.MAX_SIZE), dtype_of(datatype)
    steps = counting(count, FLOAT64 if dtype == FLOAT64 else FLOAT32)
    angles = steps * math.tau / (count if periodic else count - 1)
    window = weights[0] - ops.unary("cos", angles) * weights[1]
    if len(weights) > 2:
        window = window + ops.unary("cos", angles * 2) * weights[2]
    return ops.cast(window, dtype)


@operator("HannWindow")
def hann_window(size: Value, *, output_datatype: int = 1, periodic: int = 1) -> Value:
    return _cosine_window(size, periodic, output_datatype, 0.5, 0.5)


@operator("HammingWindow")
def hamming_window(
    size: Value,
    *,
    opset: int,
    alpha: float = 0.54,
    beta: float = 0.46,
    output_datatype: int = 1,
    periodic: int = 1,
) -> Value:
    weights = (alpha, beta) if opset >= 29 else (25 / 46, 21 / 46)
    return _cosine_window(size, periodic, output_datatype, *weights)


@operator("BlackmanWindow")
def blackman_window(size: Value, *, output_datatype: int = 1, periodic: int = 1) -> Value:
    return _cosine_window(size, periodic, output_datatype, 0.42, 0.5, 0.08)


@operator("MelWeightMatrix")
def mel_weight_matrix(
    mel_bins: Value,
    dft_length: Value,
    sample_rate: Value,
    lower_edge: Value,
    upper_edge: Value,
    *,
    output_datatype: int = 1,
) -> Value:
    count, length, rate = map(_read_length, (mel_bins, dft_length, sample_rate))
    with ops.function("mel_weight_matrix"):
        # The corners are rounded down to whole bins, so they need double precision. The mel scale
        # is a multiple of this logarithm, and the multiple cancels out.
        low, high = (
            ops.unary("log1p", ops.cast(ops.reshape(edge, []), FLOAT64) / 700)
            for edge in (lower_edge, upper_edge)
        )
        mels = low + counting(count + 2, FLOAT64) * ((high - low) / (count + 2))
        hertz = (ops.unary("exp", mels) - 1) * 700
        corners = floor(hertz * (length + 1) / rate)
        left, peak, right = (ops.slice(corners, 0, at, at + count) for at in range(3))
        bins = ops.unsqueeze(counting(length // 2 + 1, FLOAT64), 1)
        rising = 1 - (peak - bins) / ops.maximum(peak - left, 1)
        falling = 1 - (bins - peak) / ops.maximum(right - peak, 1)
        return ops.cast(ops.maximum(ops.minimum(rising, falling), 0), dtype_of(output_datatype))
