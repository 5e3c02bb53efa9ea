"""Fourier transforms, and the framing of a signal for them."""

from unonnx.codegen.ir.builder import emit
from unonnx.codegen.ir.dims import Dim
from unonnx.codegen.ir.graph import Value
from unonnx.codegen.ir.ops.layout import with_size


def fourier(kind: str, real: Value, imaginary: Value | None, axis: int, length: Dim) -> Value:
    """As the function of `numpy.fft` named by `kind`: "fft", "ifft", "rfft" or "irfft".

    A complex result has a new last axis, of its real and imaginary parts.
    """
    shape = with_size(real.shape, axis, length // 2 + 1 if kind == "rfft" else length)
    shape = shape if kind == "irfft" else (*shape, 2)
    inputs = [real, imaginary]
    return emit("fourier", inputs, real.dtype, shape, kind=kind, axis=axis, length=length)


def frames(x: Value, length: Dim, step: Dim) -> Value:
    """The signals [..., samples] as [..., frames, length]."""
    shape = (*x.shape[:-1], (x.shape[-1] - length) // step + 1, length)
    return emit("frames", [x], x.dtype, shape, length=length, step=step)
