"""Operators that left the standard with opset 10, or never joined it. onnxruntime still runs them.

It takes any attribute on these, which is what `**_` says.
"""

from collections.abc import Sequence

from unonnx.codegen.frontend.operators import arithmetic, slicing
from unonnx.codegen.frontend.registry import Translations
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.graph import Invalid, Value

operator = Translations()

operator("MemcpyFromHost", "MemcpyToHost")(arithmetic.identity)


def _scaled(x: Value, factor: float) -> Value:
    return x if factor == 1 else x * factor


@operator("Affine")
def affine(x: Value, *, alpha: float = 1.0, beta: float = 0.0, **_: object) -> Value:
    return _scaled(x, alpha) + beta if beta else _scaled(x, alpha)


@operator("Scale")
def scale(x: Value, *, scale: float = 1.0, **_: object) -> Value:
    return _scaled(x, scale)


@operator("ImageScaler")
def image_scaler(x: Value, *, bias: Sequence[float] = (), scale: float = 1.0, **_: object) -> Value:
    if x.rank != 4:
        raise Invalid(f"its input has rank {x.rank}, not 4")
    if not any(bias):
        return _scaled(x, scale)
    ops.merge_sizes(x.shape[1], len(bias))
    return _scaled(x, scale) + ops.along(ops.constant(bias, x.dtype, "bias"), 1, 4)


@operator("ScaledTanh")
def scaled_tanh(x: Value, *, alpha: float, beta: float, **_: object) -> Value:
    return _scaled(ops.unary("tanh", _scaled(x, beta)), alpha)


@operator("ParametricSoftplus")
def parametric_softplus(x: Value, *, alpha: float, beta: float, **_: object) -> Value:
    return _scaled(ops.unary("softplus", _scaled(x, beta)), alpha)


@operator("Crop")
def crop(x: Value, *, border: Sequence[int], scale: Sequence[int] = (), **_: object) -> Value:
    """`scale` is the result's height and width, and then the last two borders don't count."""
    if x.rank != 4 or len(border) != 4 or len(scale) not in (0, 2) or min(*border, *scale) < 0:
        raise Invalid("it needs an input of rank 4, four borders, and two sizes or none")
    left, top, right, bottom = border
    for axis, before, after in ((2, top, bottom), (3, left, right)):
        size = x.shape[axis]
        stop = before + scale[axis - 2] if scale else size - after
        fits = dims.at_least(size, stop if scale else before + after)
        ops.require(fits, "the image is smaller than its crop")
        x = ops.slice(x, axis, before, stop)
    return x


@operator("DynamicSlice")
def dynamic_slice(
    x: Value, starts: Value, ends: Value, axes: Value | None = None, **_: object
) -> Value:
    return slicing.slice(x, starts, ends, axes)
