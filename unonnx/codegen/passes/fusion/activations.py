"""GELU in both forms, SiLU and HardSwish: each is x times a gate that is computed from x."""

import math

from unonnx.codegen.ir import ops
from unonnx.codegen.ir.graph import Node, Value
from unonnx.codegen.passes.fusion.matching import (
    either_order,
    is_close,
    plus_number,
    product_of,
    scaled,
)
from unonnx.codegen.passes.rewriting import Replacement, Rules, made_by


def _one_plus(gate: Value, op: str) -> Value | None:
    """u, where `gate` is 1 + op(u)."""
    split = plus_number(gate)
    inner = made_by(split[0], op) if split and split[1] == 1 else None
    return inner.operands[0] if inner else None


def _is_cubic(value: Value, x: Value) -> bool:
    """sqrt(2 / pi) * (x + 0.044715 * x^3), or the same with x taken out of the bracket."""
    outer = product_of(value, x)
    if not is_close(outer.scale, math.sqrt(2 / math.pi), x):
        return False
    rest = [factor for factor in outer.factors if factor is not x]
    if len(rest) != 1:
        return False
    if len(outer.factors) == 2:
        split = plus_number(rest[0])
        return bool(split and split[1] == 1 and product_of(split[0], x).is_only(0.044715, x, x))
    return len(outer.factors) == 1 and any(
        a is x and product_of(b, x).is_only(0.044715, x, x, x)
        for a, b in either_order(made_by(rest[0], "add"))
    )


def _gated(x: Value, gate: Value, scale: float) -> str | None:
    """The activation that scale * x * gate is."""
    if is_close(scale, 0.5, x):
        if (u := _one_plus(gate, "erf")) and product_of(u, x).is_only(math.sqrt(0.5), x):
            return "gelu"
        if (u := _one_plus(gate, "tanh")) and _is_cubic(u, x):
            return "gelu_tanh"
    node = gate.producer
    if node is None or not node.operands:
        return None
    if is_close(scale, 1, x) and node.operands[0] is x:
        if node.op == "sigmoid":
            return "silu"
        if node.op == "hard_sigmoid" and node.attrs["beta"] == 0.5:
            return "hard_swish" if is_close(node.attrs["alpha"], 1 / 6, x) else None
    if is_close(scale, 1 / 6, x) and node.op == "clip" and node.attrs == {"low": 0, "high": 6}:
        return "hard_swish" if plus_number(node.operands[0]) == (x, 3) else None
    return None


def gated_activation(node: Node) -> Replacement:
    product = product_of(node.output)
    if len(product.factors) != 2:
        return None
    for x, gate in (product.factors, product.factors[::-1]):
        if op := _gated(x, gate, product.scale):
            return ops.unary(op, x)
    return None


def clipped_line(node: Node) -> Replacement:
    """clip(x + 3, 0, 6) / 6"""
    clipped, scale = scaled(node.output)
    clip = made_by(clipped, "clip")
    if not clip or clip.attrs != {"low": 0, "high": 6} or not is_close(scale, 1 / 6, clipped):
        return None
    split = plus_number(clip.operands[0])
    if not split or split[1] != 3:
        return None
    return ops.unary("hard_sigmoid", split[0], alpha=1 / 6, beta=0.5)


def clip_from_bounds(node: Node) -> Replacement:
    """min(relu(x), 6), as TensorFlow writes ReLU6."""
    for x, bound in either_order(node):
        relu = made_by(x, "relu")
        if relu and bound.rank <= x.rank and bound.scalar is not None and bound.scalar > 0:
            return ops.clip(relu.operands[0], 0, bound.scalar)
    return None


RULES: Rules = {
    "mul": [gated_activation, clipped_line],
    "div": [gated_activation, clipped_line],
    "min": [clip_from_bounds],
}
