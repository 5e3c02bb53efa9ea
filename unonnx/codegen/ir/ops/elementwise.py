"""Operators that work element by element. Operands share a dtype and broadcast as in NumPy."""

import math
import operator
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from unonnx.codegen.ir import dims
from unonnx.codegen.ir.builder import Fold, constant, demand_equal, emit, from_sizes, host_array
from unonnx.codegen.ir.dims import Dim, Formula, Shape
from unonnx.codegen.ir.dtypes import BOOL, FLOAT32, FLOATS, HALVES, INT32, INT64, Array, DType
from unonnx.codegen.ir.graph import Invalid, Node, Operand, Value


def _precise(function: np.ufunc) -> Fold:
    """Computed in long double: on narrower floats, NumPy's last digits depend on the processor."""

    def fold(*arrays: Array) -> Array:
        if arrays[0].dtype not in FLOATS:
            return np.asarray(function(*arrays))
        result = np.empty(np.broadcast(*arrays).shape, arrays[0].dtype)
        function(*arrays, out=result, dtype=np.longdouble, casting="unsafe")
        return result

    return fold


def _divide(a: Array, b: Array) -> Array:
    return a / b if a.dtype in FLOATS else (a - np.fmod(a, b)) // b


def _divide_sizes(a: Dim, b: Dim) -> Dim:
    if b == 0:
        raise Invalid("it divides a size by zero")
    if dims.is_nonnegative(a) and dims.is_nonnegative(b):
        return a // b
    same_sign = dims.equal(dims.at_least(a, 0), dims.at_least(b, 0))
    return dims.select(same_sign, a // b, -(-a // b))


UNARY: dict[str, Fold | None] = {
    "neg": np.negative,
    "abs": np.abs,
    "sign": np.sign,
    "not": np.invert,  # Logical on bool and bitwise on integers, as "and", "or" and "xor" are.
    "reciprocal": np.reciprocal,
    "sqrt": np.sqrt,
    "exp": _precise(np.exp),
    "expm1": _precise(np.expm1),
    "log": _precise(np.log),
    "log1p": _precise(np.log1p),
    "erf": np.vectorize(math.erf, otypes=[float]),
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
    "sin": _precise(np.sin),
    "cos": _precise(np.cos),
    "tan": _precise(np.tan),
    "asin": _precise(np.arcsin),
    "acos": _precise(np.arccos),
    "atan": _precise(np.arctan),
    "sinh": _precise(np.sinh),
    "cosh": _precise(np.cosh),
    "tanh": _precise(np.tanh),
    "asinh": _precise(np.arcsinh),
    "acosh": _precise(np.arccosh),
    "atanh": _precise(np.arctanh),
    "is_nan": np.isnan,
    "is_inf": np.isinf,
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": None,
    "silu": None,
    "mish": None,
    "softplus": None,
    "softsign": None,
    "hard_swish": None,
    "gelu": None,
    "gelu_tanh": None,
    "leaky_relu": None,  # alpha
    "elu": None,  # alpha
    "celu": None,  # alpha
    "selu": None,
    "hard_sigmoid": None,  # alpha, beta
}
# Each with how it is computed on arrays, and on host integers.
BINARY: dict[str, tuple[Fold, Callable[[Dim, Dim], Dim] | None]] = {
    "add": (np.add, operator.add),
    "sub": (np.subtract, operator.sub),
    "mul": (np.multiply, operator.mul),
    "div": (_divide, _divide_sizes),  # Integers round toward zero.
    "mod": (np.mod, operator.mod),  # The sign of the divisor.
    "fmod": (np.fmod, lambda a, b: a - b * _divide_sizes(a, b)),  # The sign of the dividend.
    "pow": (_precise(np.power), None),
    "min": (np.minimum, dims.minimum),
    "max": (np.maximum, dims.maximum),
    "and": (np.bitwise_and, dims.both),
    "or": (np.bitwise_or, dims.either),
    "xor": (np.bitwise_xor, None),
    "shift_left": (np.left_shift, None),
    "shift_right": (np.right_shift, None),
    "equal": (np.equal, dims.equal),
    "not_equal": (np.not_equal, lambda a, b: 1 - dims.equal(a, b)),
    "less": (np.less, dims.less),
    "less_equal": (np.less_equal, lambda a, b: dims.at_least(b, a)),
    "greater": (np.greater, lambda a, b: dims.less(b, a)),
    "greater_equal": (np.greater_equal, dims.at_least),
}
COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")


def _each(function: Callable[..., Dim], arity: int) -> Fold:
    each: Fold = np.frompyfunc(function, arity, 1)
    return each


def broadcast_shapes(*shapes: Shape) -> Shape:
    result: list[Dim] = []
    for sizes in zip_longest(*map(reversed, shapes), fillvalue=1):
        merged: Dim | None = 1
        for size in sizes:
            if merged is not None:
                demand_equal(merged, size, may_broadcast=True)
                merged = dims.broadcast(merged, size)
        if merged is None:
            listed = " and ".join(str(list(shape)) for shape in shapes)
            raise Invalid(f"the shapes {listed} don't broadcast")
        result.append(merged)
    return tuple(reversed(result))


def as_value(operand: Operand, dtype: DType) -> Value:
    """A tensor as it is; a number or a host integer as a rank-0 tensor of `dtype`."""
    if isinstance(operand, Value):
        return operand
    if isinstance(operand, Formula):
        return cast(from_sizes(operand), dtype)
    with np.errstate(over="ignore"):
        return constant(operand, dtype)


def same_type(*operands: Operand) -> list[Value]:
    dtype = next(operand.dtype for operand in operands if isinstance(operand, Value))
    values = [as_value(operand, dtype) for operand in operands]
    if other := next((value for value in values if value.dtype != dtype), None):
        raise Invalid(f"its operands mix {dtype} and {other.dtype}")
    return values


def unary(op: str, x: Value, **attrs: float) -> Value:
    host: dict[str, Callable[[Dim], Dim]] = {"not": lambda a: 1 - a} if x.dtype == BOOL else {}
    host |= {"neg": operator.neg, "abs": lambda a: dims.maximum(a, -a)}
    dtype = BOOL if op in ("is_nan", "is_inf") else x.dtype
    on_host = _each(host[op], 1) if op in host else None
    named: dict[str, Any] = attrs
    return emit(op, [x], dtype, x.shape, fold=UNARY[op], host=on_host, **named)


def binary(op: str, a: Operand, b: Operand) -> Value:
    left, right = same_type(a, b)
    fold, host = BINARY[op]
    if op in ("and", "or") and left.dtype != BOOL:
        host = None
    dtype = BOOL if op in COMPARISONS else left.dtype
    shape = broadcast_shapes(left.shape, right.shape)
    return emit(op, [left, right], dtype, shape, fold=fold, host=host and _each(host, 2))


Value.unary, Value.binary = unary, binary


def equal(a: Operand, b: Operand) -> Value:
    return binary("equal", a, b)


def minimum(a: Operand, b: Operand) -> Value:
    return binary("min", a, b)


def maximum(a: Operand, b: Operand) -> Value:
    return binary("max", a, b)


def where(condition: Value, a: Operand, b: Operand) -> Value:
    """At least one of `a` and `b` is a tensor, which gives the dtype."""
    then, otherwise = same_type(a, b)
    shape = broadcast_shapes(condition.shape, then.shape, otherwise.shape)
    inputs = [condition, then, otherwise]
    return emit("where", inputs, then.dtype, shape, fold=np.where, host=_each(dims.select, 3))


def clip(x: Value, low: Operand | None, high: Operand | None) -> Value:
    """min(max(x, low), high). The node holds fixed bounds only."""
    bounds = [None if bound is None else as_value(bound, x.dtype) for bound in (low, high)]
    fixed = all(b is None or (b.scalar is not None and b.rank <= x.rank) for b in bounds)
    least, most = (bound.scalar if bound else None for bound in bounds)
    crossed = least is not None and most is not None and not least <= most
    if not fixed or crossed or host_array(x) is not None or not any(bounds):
        x = x if bounds[0] is None else maximum(x, bounds[0])
        return x if bounds[1] is None else minimum(x, bounds[1])
    return emit(
        "clip", [x], x.dtype, x.shape, fold=lambda a: np.clip(a, least, most), low=least, high=most
    )


def cast(x: Value, dtype: DType) -> Value:
    """Floats round toward zero when they become integers."""
    if x.dtype == dtype:
        return x
    host: Fold | None = None
    if dtype == BOOL:
        host = _each(lambda size: 1 - dims.equal(size, 0), 1)
    elif dtype in (INT32, INT64):
        host = np.copy
    return emit("cast", [x], dtype, x.shape, fold=lambda a: a.astype(dtype), host=host)


def convert(x: Value, dtype: DType) -> Value:
    """A cast that happens at run time even if `x` is stored, which then stays small."""
    return emit("cast", [x], dtype, x.shape)


def widened(x: Value) -> Value:
    """16-bit floats as float32, for steps whose rounding would add up."""
    return cast(x, FLOAT32) if x.dtype in HALVES else x


def bit_cast(x: Value, dtype: DType) -> Value:
    """The same bits as another type of the same width."""
    if x.dtype.itemsize != dtype.itemsize:
        raise Invalid(f"{x.dtype} and {dtype} differ in width")
    if x.dtype == dtype or not (x.dtype in FLOATS or dtype in FLOATS):
        return cast(x, dtype)  # Integers wrap.
    return emit("bit_cast", [x], dtype, x.shape, fold=lambda a: a.view(dtype))


def like(node: Node, inputs: Sequence[Value | None], dtype: DType) -> Value:
    """The operator of `node` again, on operands that differ from its own only in dtype."""
    return emit(node.op, inputs, dtype, node.output.shape, **node.attrs)
