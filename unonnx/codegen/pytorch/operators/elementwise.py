"""Element-wise operators."""

import math

import numpy as np

from unonnx.codegen.emit.emitters import Emitters
from unonnx.codegen.ir import ops
from unonnx.codegen.ir.dtypes import BOOL, FLOATS, INT64, is_pinned
from unonnx.codegen.ir.graph import Node, Value
from unonnx.codegen.passes.rewriting import Replacement, made_by
from unonnx.codegen.pytorch.syntax import call, dtype_name, literal
from unonnx.codegen.pytorch.writer import TorchWriter
from unonnx.codegen.source.code import Code, code, infix

EMITTERS = Emitters[TorchWriter]()

# How far back from a rounding the arithmetic is taken to be that of a position or a count.
_STEPS_TO_ROUNDING = 6
_SAME_NAME = """abs sign reciprocal sqrt exp expm1 log log1p erf floor ceil round sin cos tan asin
acos atan sinh cosh tanh asinh acosh atanh sigmoid"""
EMITTERS.rows({op: f"torch.{op}({{}})" for op in _SAME_NAME.split()})
EMITTERS.rows(
    {
        "neg": "-{}",
        "not": "~{}",
        "is_nan": "torch.isnan({})",
        "is_inf": "torch.isinf({})",
        "relu": "F.relu({})",
        "silu": "F.silu({})",
        "selu": "F.selu({})",
        "mish": "F.mish({})",
        "softplus": "F.softplus({})",
        "softsign": "F.softsign({})",
        "hard_swish": "F.hardswish({})",
        "gelu": "F.gelu({})",
        "gelu_tanh": 'F.gelu({}, approximate="tanh")',
    }
)
_INFIX = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "mod": "%",
    "pow": "**",
    "and": "&",
    "or": "|",
    "xor": "^",
    "shift_left": "<<",
    "shift_right": ">>",
    "equal": "==",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
}


@EMITTERS.emits(*_INFIX)
def binary(w: TorchWriter, node: Node) -> Code:
    a, b = node.operands
    if node.op == "pow" and w.scalar(b, a) and b.scalar in (2, 3):
        return infix("**", [w.use(a), int(b.scalar)])
    # Linters object to `x == x`, `x == True` and `x < nan`, which mean something for tensors.
    is_odd = node.op in ("equal", "not_equal") and (a.dtype == BOOL or a.is_free)
    is_odd |= a is b or any(math.isnan(x.scalar or 0) for x in (a, b))
    if node.op in ops.COMPARISONS and is_odd:
        return call("torch.eq" if node.op == "equal" else f"torch.{node.op}", w.use(a), w.use(b))
    if node.op == "mul" and a.dtype in FLOATS and (b.scalar or 0) < 0 and b.rank <= a.rank:
        return infix("*", [w.use(a), w.limit(b.scalar, b.dtype)])  # A large one makes a mask.
    return infix(_INFIX[node.op], w.operands(a, b))


@EMITTERS.lowers("neg")
def negated_twice(node: Node) -> Replacement:
    """Linters take `--x` for an attempt to decrement."""
    inner = made_by(node.operands[0], "neg")
    return inner.operands[0] if inner else None


@EMITTERS.lowers("floor", "ceil", "round", "cast")
def of_a_quotient(node: Node) -> Replacement:
    """CUDA multiplies by a number's reciprocal, which puts 41 / 41 just below 1."""
    if node.op != "cast" or node.output.dtype not in FLOATS:
        _divide_by_tensors(node.operands[0], _STEPS_TO_ROUNDING)
    return None


def _divide_by_tensors(value: Value, steps: int) -> None:
    node = made_by(value, "add", "sub", "mul", "div", "clip", "min", "max", "reshape", "expand")
    if node is None or not steps or value.dtype not in FLOATS:
        return
    divisor = node.operands[1].scalar if node.op == "div" else None
    if divisor and abs(math.frexp(divisor)[0]) != 0.5:  # A power of 2 has an exact reciprocal.
        node.attrs["by_tensor"] = True
    for operand in node.operands:
        _divide_by_tensors(operand, steps - 1)


@EMITTERS.emits("div")
def divide(w: TorchWriter, node: Node) -> Code:
    a, b = node.operands
    if a.dtype not in FLOATS:
        return call("torch.div", w.use(a), w.scalar(b, a) or w.use(b), rounding_mode='"trunc"')
    if node.attrs.get("by_tensor"):
        return infix("/", [w.use(a), w.use(b)])
    # A number on the left is multiplied by the reciprocal, which rounds twice.
    left, right = w.operands(a, b) if a.scalar == 1 else (w.use(a), w.scalar(b, a) or w.use(b))
    return infix("/", [left, right])


@EMITTERS.emits("fmod")
def fmod(w: TorchWriter, node: Node) -> Code:
    a, b = node.operands
    return call("torch.fmod", w.use(a), w.scalar(b, a) or w.use(b))


@EMITTERS.emits("min", "max")
def extreme(w: TorchWriter, node: Node) -> Code:
    a, b = node.operands
    for x, bound in ((a, b), (b, a)):
        if x.dtype != BOOL and (number := w.bound(bound, x, x)):
            return code(
                f"{{}}.clamp({'max' if node.op == 'min' else 'min'}={{}})", w.use(x), number
            )
    return call(f"torch.{node.op}imum", w.use(a), w.use(b))


@EMITTERS.emits("clip")
def clip(w: TorchWriter, node: Node) -> Code:
    (x,) = node.operands
    if x.dtype in FLOATS and tuple(node.attrs.values()) == (0, 6):
        return call("F.relu6", w.use(x))
    low, high = (None if n is None else w.limit(n, x.dtype, x) for n in node.attrs.values())
    method = code("{}.clamp", w.use(x))
    return call(method, low, high) if low and high else call(method, min=low, max=high)


@EMITTERS.emits("where")
def where(w: TorchWriter, node: Node) -> Code:
    condition, a, b = node.operands
    widest = max((condition, a, b), key=lambda v: v.rank if v is condition or v.size != 1 else 0)
    then, otherwise = w.bound(a, widest, b), w.bound(b, widest, a)
    if then and otherwise and a.dtype not in (INT64, BOOL):  # Two numbers don't say their dtype.
        # The end of the range follows the model's type, and float64's doesn't fit float32.
        is_end = float(np.finfo(np.float32).max) in (abs(a.scalar or 0), abs(b.scalar or 0))
        if a.dtype.itemsize == 4 and a.dtype in FLOATS and not is_end:
            chosen = call("torch.where", w.use(condition), then, otherwise)
            return code("{}.to({})", chosen, w.dtype(a.dtype))
        then = w.literal_tensor(a) if is_end else None
    return call("torch.where", w.use(condition), then or w.use(a), otherwise or w.use(b))


@EMITTERS.emits("cast")
def cast(w: TorchWriter, node: Node) -> Code:
    x, dtype = w.use(node.operands[0]), node.output.dtype
    if node.attrs.get("keeps_wider"):
        return call("widened", x)
    method = "float" if is_pinned(dtype) else {BOOL: "bool", INT64: "long"}.get(dtype)
    return code(f"{{}}.{method}()", x) if method else code("{}.to({})", x, w.dtype(dtype))


@EMITTERS.emits("bit_cast")
def bit_cast(w: TorchWriter, node: Node) -> Code:
    return code("{}.view({})", w.use(node.operands[0]), dtype_name(node.output.dtype))


@EMITTERS.emits("leaky_relu", "elu", "celu")
def with_slope(w: TorchWriter, node: Node) -> Code:
    alpha, default = literal(node.attrs["alpha"]), "0.01" if node.op == "leaky_relu" else "1.0"
    return call(f"F.{node.op}", w.use(node.operands[0]), *[alpha] * (alpha != default))


def _is_torch_hard_sigmoid(node: Node) -> bool:
    return math.isclose(node.attrs["alpha"], 1 / 6, rel_tol=1e-6) and node.attrs["beta"] == 0.5


EMITTERS.rows({"hard_sigmoid": "F.hardsigmoid({})"}, when=_is_torch_hard_sigmoid)
