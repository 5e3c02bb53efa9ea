"""Activation functions."""

from functools import partial

from unonnx.codegen.frontend.registry import choice, operator
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.graph import Value

_PLAIN = {
    "HardSwish": "hard_swish",
    "Mish": "mish",
    "Relu": "relu",
    "Sigmoid": "sigmoid",
    "Softplus": "softplus",
    "Softsign": "softsign",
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


@operator("HardSigmoid")
def hard_sigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return ops.unary("hard_sigmoid", x, alpha=alpha, beta=beta)


@operator("Gelu")
def gelu(x: Value, *, approximate: str = "none") -> Value:
    choice("approximate", approximate, "none", "tanh")
    return ops.unary("gelu" if approximate == "none" else "gelu_tanh", x)


def _softmax(log: bool, x: Value, *, opset: int, axis: int | None = None) -> Value:
    if opset >= 13:
        return ops.softmax(x, -1 if axis is None else axis, log)
    # Older opsets normalise over `axis` and all later ones together.
    first = ops.axis_of(1 if axis is None else axis, x.rank)
    rows = ops.reshape(x, [*x.shape[:first], dims.product(x.shape[first:])])
    return ops.reshape(ops.softmax(rows, -1, log), x.shape)


operator("Softmax")(partial(_softmax, False))
operator("LogSoftmax")(partial(_softmax, True))
