"""Vectors that are divided by their length."""

from unonnx.codegen.ir import ops
from unonnx.codegen.ir.dtypes import FLOAT32, FLOAT64
from unonnx.codegen.ir.graph import Node, Value
from unonnx.codegen.passes.fusion.matching import number, product_of
from unonnx.codegen.passes.rewriting import Replacement, Rules, made_by, used_once


def _without_floor(length: Value) -> tuple[Value, float]:
    """n and c, where `length` is max(n, c)."""
    if (clip := made_by(length, "clip")) and clip.attrs["high"] is None:
        return clip.operands[0], clip.attrs["low"]
    if (larger := made_by(length, "max")) and (least := number(larger.operands[1], length)):
        return larger.operands[0], least
    return length, 0.0


def _squared(length: Value) -> Value | None:
    root = made_by(length, "sqrt", "pow")
    is_root = root and (root.op == "sqrt" or number(root.operands[1], length) == 0.5)
    return root.operands[0] if root and is_root else None


def normalize(node: Node) -> Replacement:
    """16-bit floats are left out, since PyTorch would add up their squares in 32 bits."""
    x, divisor = node.operands
    length, epsilon = _without_floor(divisor)
    total = made_by(_squared(length), "sum")
    if not total or x.dtype not in (FLOAT32, FLOAT64) or not used_once(divisor) or epsilon < 0:
        return None
    axes, keep = total.attrs.values()
    square = product_of(total.operands[0], depth=1)
    base = square.factors[0]
    size = made_by(base, "abs")
    is_own = (size.operands[0] if size else base) is x and square.is_only(1, base, base)
    if not is_own or not keep or len(axes) != 1 or node.output.shape != x.shape:
        return None
    return ops.normalize(x, axes[0], epsilon)


RULES: Rules = {"div": [normalize]}
