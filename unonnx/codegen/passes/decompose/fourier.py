"""Fourier transforms as matrix products, which serve for any length."""

import math

from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.dims import Dim
from unonnx.codegen.ir.dtypes import DType
from unonnx.codegen.ir.graph import Node, Value

Complex = tuple[Value, Value | None]
# A longer transform is split into shorter ones, if its length is fixed and has a factor.
_LONGEST_MATRIX = 512


def _waves(rows: Dim, columns: Dim, length: Dim, sign: int, dtype: DType) -> tuple[Value, Value]:
    """exp(sign * 2 pi i * row * column / length)."""
    with ops.function("fourier_basis"):
        # Whole turns are dropped while the numbers are exact, which keeps the angles small.
        products = ops.unsqueeze(ops.arange(0, rows), 1) * ops.arange(0, columns)
        steps = ops.binary("mod", products + length // 2, length) - length // 2
        angles = ops.cast(steps, dtype) / length * (sign * math.tau)
        # The sine of a rounded pi isn't zero, and would make a real signal's top bin complex.
        sines = ops.where(ops.equal(steps * 2, -length), 0, ops.unary("sin", angles))
        return ops.unary("cos", angles), sines


def _by_matrix(signal: Complex, bins: Dim, length: Dim, sign: int) -> tuple[Value, Value]:
    real, imaginary = signal
    cos, sin = _waves(real.shape[-1], bins, length, sign, real.dtype)
    if imaginary is None:
        return ops.matmul(real, cos), ops.matmul(real, sin)
    return (
        ops.matmul(real, cos) - ops.matmul(imaginary, sin),
        ops.matmul(real, sin) + ops.matmul(imaginary, cos),
    )


def _transform(signal: Complex, bins: Dim, length: Dim, sign: int) -> tuple[Value, Value]:
    """The first `bins` of the transform of the last axis, which zeros extend to `length`."""
    if not isinstance(length, int) or length <= _LONGEST_MATRIX:
        return _by_matrix(signal, bins, length, sign)
    short = next(n for n in range(math.isqrt(length), 0, -1) if length % n == 0)
    if short == 1:
        return _by_matrix(signal, bins, length, sign)
    # One step of Cooley and Tukey: the signal as a grid, transformed along each side in turn.
    long, (*batch, size) = length // short, signal[0].shape

    def columns(part: Value) -> Value:
        grid = ops.reshape(ops.pad(part, [(0, length - size)]), [*batch, short, long])
        return ops.swap_axes(grid, -1, -2)

    real, imaginary = signal
    a, b = _by_matrix((columns(real), imaginary and columns(imaginary)), short, short, sign)
    cos, sin = _waves(long, short, length, sign, real.dtype)
    a, b = (ops.swap_axes(part, -1, -2) for part in (a * cos - b * sin, a * sin + b * cos))
    a, b = (
        ops.slice(ops.reshape(ops.swap_axes(part, -1, -2), [*batch, length]), -1, 0, bins)
        for part in _by_matrix((a, b), long, long, sign)
    )
    return a, b


def fourier(node: Node) -> Value:
    kind, axis, length = node.attrs.values()
    used = length // 2 + 1 if kind == "irfft" else length
    size = dims.minimum(node.operands[0].shape[axis], used)
    with ops.function(kind):
        parts = [ops.slice(ops.move_axis(part, axis, -1), -1, 0, size) for part in node.operands]
        if kind == "irfft":  # A bin also stands for its mirror image, unless it is its own.
            is_own = ops.equal(ops.binary("mod", ops.arange(0, size) * 2, length), 0)
            parts = [ops.where(is_own, part, part * 2) for part in parts]
        signal = parts[0], parts[1] if len(parts) > 1 else None
        is_inverse = kind.startswith("i")
        results = _transform(signal, node.output.shape[axis], length, 1 if is_inverse else -1)
        parts = [ops.move_axis(part, -1, axis) for part in results]
        result = parts[0] if kind == "irfft" else ops.stack(parts, -1)
        return result / length if is_inverse else result
