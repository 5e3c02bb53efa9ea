"""Activation functions."""

from collections.abc import Callable
from functools import partial

import numpy as np

from unonnx.codegen.frontend.registry import Translations, choice
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.dtypes import FLOAT64, FLOATS
from unonnx.codegen.ir.graph import Value

operator = Translations()

_SELU = (1.6732632423543772, 1.0507009873554805)
_PLAIN = {
    "HardSwish": "hard_swish",
    "Mish": "mish",
    "Relu": "relu",
    "Sigmoid": "sigmoid",
    "Softplus": "softplus",
    "Softsign": "softsign",
    "Tanh": "tanh",
}


def _plain(op: str, x: Value) -> Value:
    return ops.unary(op, x)


for _name, _op in _PLAIN.items():
    operator(_name)(partial(_plain, _op))


@operator("LeakyRelu")
def leaky_relu(x: Value, *, alpha: float = 0.01) -> Value:
    return ops.unary("leaky_relu", x, alpha=alpha)


@operator("Elu")
def elu(x: Value, *, alpha: float = 1.0) -> Value:
    return ops.unary("elu", x, alpha=alpha)


@operator("Celu")
def celu(x: Value, *, alpha: float = 1.0) -> Value:
    return ops.unary("celu", x, alpha=alpha)


@operator("Selu")
def selu(x: Value, *, alpha: float = _SELU[0], gamma: float = _SELU[1]) -> Value:
    if np.allclose((alpha, gamma), _SELU, rtol=1e-7, atol=0):
        return ops.unary("selu", x)
    return ops.unary("elu", x, alpha=alpha) * gamma


@operator("Swish")
def swish(x: Value, *, alpha: float = 1.0) -> Value:
    return ops.unary("silu", x) if alpha == 1 else x * ops.unary("sigmoid", x * alpha)


@operator("ThresholdedRelu")
def thresholded_relu(x: Value, *, alpha: float = 1.0) -> Value:
    return ops.where(x > alpha, x, 0)


@operator("Shrink")
def shrink(x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    wide = x if x.dtype in FLOATS else ops.cast(x, FLOAT64)
    shrunk = ops.where(wide < -lambd, wide + bias, ops.where(wide > lambd, wide - bias, 0))
    return ops.cast(shrunk, x.dtype)


@operator("HardSigmoid")
def hard_sigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return ops.unary("hard_sigmoid", x, alpha=alpha, beta=beta)


@operator("Gelu")
def gelu(x: Value, *, approximate: str = "none") -> Value:
    choice("approximate", approximate, "none", "tanh")
    return ops.unary("gelu" if approximate == "none" else "gelu_tanh", x)


def _hardmax(x: Value, axis: int) -> Value:
    positions = ops.along(ops.arange(0, x.shape[ops.axis_of(axis, x.rank)]), axis, x.rank)
    return ops.cast(ops.equal(ops.arg_reduce("argmax", x, axis), positions), x.dtype)


def normalise(
    function: Callable[[Value, int], Value], x: Value, *, opset: int, axis: int | None = None
) -> Value:
    if x.size == 0:
        return x
    if opset >= 13:
        return function(x, -1 if axis is None else axis)
    # Older opsets normalise over `axis` and all later ones together.
    first = ops.axis_of(1 if axis is None else axis, x.rank)
    rows = ops.reshape(x, [*x.shape[:first], dims.product(x.shape[first:])])
    return ops.reshape(function(rows, -1), x.shape)


operator("Softmax")(partial(normalise, ops.softmax))
operator("LogSoftmax")(partial(normalise, partial(ops.softmax, log=True)))
operator("Hardmax")(partial(normalise, _hardmax))
