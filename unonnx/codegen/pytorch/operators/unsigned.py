"""Torch stores unsigned integers wider than a byte, but has little arithmetic for them."""

from unonnx.codegen.emit.emitters import Emitters
from unonnx.codegen.ir import ops
from unonnx.codegen.ir.dtypes import BOOL, INT64, UINT16, UINT32, UINT64
from unonnx.codegen.ir.graph import Node, Value
from unonnx.codegen.passes.rewriting import Replacement
from unonnx.codegen.pytorch.writer import TorchWriter

EMITTERS = Emitters[TorchWriter]()

_WIDE = (UINT16, UINT32, UINT64)
# These give the same bits whether the top one is read as a sign or not.
_SIGN_BLIND = [
    "add",
    "sub",
    "mul",
    "pow",
    "not",
    "shift_left",
    "sum",
    "prod",
    "cumsum",
    "cumprod",
    "matmul",
    "triu",
    "tril",
    "scatter_nd",
    "scatter_along",
]
_ORDERING = [
    "less",
    "less_equal",
    "greater",
    "greater_equal",
    "min",
    "max",
    "reduce_max",
    "reduce_min",
    "argmax",
    "argmin",
    "argsort",
]


def _flip_top_bit(x: Value) -> Value:
    """Makes signed order agree with unsigned, and back."""
    return ops.binary("xor", x, -(2**63))


@EMITTERS.lowers(*_SIGN_BLIND, *_ORDERING)
def as_int64(node: Node) -> Replacement:
    dtype, result = node.operands[0].dtype, node.output.dtype
    if dtype not in _WIDE:
        return None
    compares = node.op in _ORDERING or node.attrs.get("reduction") in ("min", "max")
    flips = compares and dtype == UINT64

    def signed(x: Value) -> Value:
        wide = ops.cast(x, INT64)
        return _flip_top_bit(wide) if flips and x.dtype == dtype else wide

    found = ops.like(node, [*map(signed, node.operands)], BOOL if result == BOOL else INT64)
    return ops.cast(_flip_top_bit(found) if flips and result == dtype else found, result)


@EMITTERS.lowers("abs", "sign", "clip")
def without_signs(node: Node) -> Replacement:
    (x,) = node.operands
    if x.dtype not in _WIDE:
        return None
    if node.op == "clip":
        low, high = node.attrs.values()
        x = x if low is None else ops.maximum(x, low)
        return x if high is None else ops.minimum(x, high)
    return x if node.op == "abs" else ops.cast(ops.cast(x, BOOL), x.dtype)


@EMITTERS.lowers("div", "mod", "fmod", "shift_right")
def divide(node: Node) -> Replacement:
    dtype = node.output.dtype
    if dtype not in _WIDE:
        return None
    a, b = (ops.cast(value, INT64) for value in node.operands)
    if dtype != UINT64:
        return ops.cast(ops.binary(node.op, a, b), dtype)
    with ops.function("shift_unsigned" if node.op == "shift_right" else "divide_unsigned"):
        half = ops.binary("shift_right", a, 1) & (2**63 - 1)
        if node.op == "shift_right":
            return ops.cast(ops.where(b > 0, ops.binary(node.op, half, b - 1), a), UINT64)
        quotient = ops.where(b < 0, 0, half / b * 2)
        is_short = _flip_top_bit(a - quotient * b) >= _flip_top_bit(b)
        quotient = quotient + ops.cast(is_short, INT64)
        return ops.cast(quotient if node.op == "div" else a - quotient * b, UINT64)
