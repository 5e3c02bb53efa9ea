"""Element-wise arithmetic, logic and casts."""

from functools import partial, reduce

import numpy as np

from unonnx.codegen.frontend.registry import Item, Translations, choice
from unonnx.codegen.frontend.tensors import dtype_of
from unonnx.codegen.ir import ops
from unonnx.codegen.ir.dtypes import BOOL, FLOAT32, FLOAT64, FLOATS, INTEGERS, SIGNED
from unonnx.codegen.ir.graph import Value
from unonnx.codegen.ir.ranges import is_nonnegative, range_of

operator = Translations()

_UNARY = {
    "Abs": "abs",
    "Acos": "acos",
    "Acosh": "acosh",
    "Asin": "asin",
    "Asinh": "asinh",
    "Atan": "atan",
    "Atanh": "atanh",
    "BitwiseNot": "not",
    "Ceil": "ceil",
    "Cos": "cos",
    "Cosh": "cosh",
    "Erf": "erf",
    "Exp": "exp",
    "Expm1": "expm1",
    "Floor": "floor",
    "IsNaN": "is_nan",
    "Log": "log",
    "Log1p": "log1p",
    "Neg": "neg",
    "Not": "not",
    "Reciprocal": "reciprocal",
    "Round": "round",
    "Sin": "sin",
    "Sinh": "sinh",
    "Sqrt": "sqrt",
    "Tan": "tan",
}
_BINARY = {
    "Add": "add",
    "And": "and",
    "BitwiseAnd": "and",
    "BitwiseOr": "or",
    "BitwiseXor": "xor",
    "Div": "div",
    "Equal": "equal",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Mul": "mul",
    "Or": "or",
    "Sub": "sub",
    "Xor": "xor",
}
_VARIADIC = {"Max": "max", "Min": "min", "Sum": "add"}


def _unary(op: str, x: Value) -> Value:
    return ops.unary(op, x)


def _variadic(op: str, first: Value, *rest: Value) -> Value:
    return reduce(partial(ops.binary, op), rest, first)


for _table, _translate in ((_UNARY, _unary), (_BINARY, ops.binary), (_VARIADIC, _variadic)):
    for _name, _op in _table.items():
        operator(_name)(partial(_translate, _op))


@operator("Identity")
def identity(x: Item) -> Item:
    return x


@operator("Mean")
def mean(first: Value, *rest: Value) -> Value:
    total = _variadic("add", *map(ops.widened, (first, *rest)))
    return ops.cast(total / (1 + len(rest)), first.dtype)


@operator("Sign")
def sign(x: Value) -> Value:
    """The targets' own sign of NaN is 0, as onnxruntime's is for 16-bit floats alone."""
    signs = ops.unary("sign", x)
    return ops.where(ops.unary("is_nan", x), x, signs) if x.dtype in (FLOAT32, FLOAT64) else signs


@operator("Mod")
def mod(a: Value, b: Value, *, fmod: int = 0) -> Value:
    return ops.binary("fmod" if fmod else "mod", a, b)


@operator("Pow")
def power(base: Value, exponent: Value) -> Value:
    if base.dtype in INTEGERS and exponent.dtype in FLOATS:
        result = ops.binary("pow", ops.cast(base, FLOAT64), ops.cast(exponent, FLOAT64))
        return ops.cast(result, base.dtype)
    if base.dtype in FLOATS or is_nonnegative(exponent):
        return ops.binary("pow", base, ops.cast(exponent, base.dtype))
    # A negative power of an integer is a fraction, and so zero, unless the base is 1 or -1.
    result = ops.binary("pow", base, ops.cast(ops.unary("abs", exponent), base.dtype))
    return ops.where((exponent < 0) & (ops.unary("abs", base) > 1), 0, result)


@operator("BitShift")
def bit_shift(x: Value, amount: Value, *, direction: str) -> Value:
    choice("direction", direction, "LEFT", "RIGHT")
    op, bits = f"shift_{direction.lower()}", 8 * x.dtype.itemsize
    if amount.constant and np.isin(amount.constant.load(), range(bits)).all():
        return ops.binary(op, x, amount)
    # A shift that is negative or too long leaves only copies of the sign bit.
    is_short = (amount < bits) & (amount >= 0) if x.dtype in SIGNED else amount < bits
    shifted = ops.binary(op, x, ops.where(is_short, amount, bits - 1))
    return (
        shifted if direction == "RIGHT" and x.dtype in SIGNED else ops.where(is_short, shifted, 0)
    )


@operator("IsInf")
def is_inf(x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    if detect_negative and detect_positive:
        return ops.unary("is_inf", x)
    if detect_negative or detect_positive:
        return ops.equal(x, np.inf if detect_positive else -np.inf)
    return ops.full(x.shape, False, BOOL)


@operator("Where")
def where(condition: Value, a: Value, b: Value) -> Value:
    return ops.where(condition, a, b)


@operator("Clip")
def clip(
    x: Value,
    low: Value | None = None,
    high: Value | None = None,
    *,
    min: float | None = None,
    max: float | None = None,
) -> Value:
    # onnxruntime takes a vector of one element for a bound.
    low, high = (b and (ops.reshape(b, []) if b.rank > x.rank else b) for b in (low, high))
    least, most = low or min, high or max
    if x.dtype in (FLOAT32, FLOAT64) and (least is None or most is None):
        # An omitted bound is the greatest finite number, which matters only to an infinity.
        found, limit = range_of(x), float(np.finfo(x.dtype).max)
        least = -limit if least is None and found.low == -np.inf else least
        most = limit if most is None and found.high == np.inf else most
    return ops.clip(x, least, most)


# `saturate` and `round_mode` concern the float8 types alone.
@operator("Cast")
def cast(x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    return ops.cast(x, dtype_of(to))


@operator("BitCast")
def bit_cast(x: Value, *, to: int) -> Value:
    return ops.bit_cast(x, dtype_of(to))


@operator("CastLike")
def cast_like(x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return ops.cast(x, like.dtype)
