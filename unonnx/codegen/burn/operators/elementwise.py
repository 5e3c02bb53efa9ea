"""Element-wise operators."""

from unonnx.codegen.bundle.weights import dtype_code
from unonnx.codegen.burn.syntax import dtype_name, literal
from unonnx.codegen.burn.writer import BurnWriter
from unonnx.codegen.emit.emitters import Emitters
from unonnx.codegen.ir import ops
from unonnx.codegen.ir.dtypes import BOOL, FLOAT64, FLOATS, INT32, SIGNED, UNSIGNED
from unonnx.codegen.ir.graph import Node
from unonnx.codegen.passes.rewriting import Replacement, made_by, used_once
from unonnx.codegen.source.code import Code, code, infix

EMITTERS = Emitters[BurnWriter]()


def is_float(node: Node) -> bool:
    return node.operands[0].dtype in FLOATS


def is_bool(node: Node) -> bool:
    return node.operands[0].dtype == BOOL


_SAME_NAME = """sqrt exp log log1p erf floor ceil round sin cos tan asin acos atan sinh cosh tanh
asinh acosh atanh is_nan is_inf"""
_ACTIVATIONS = "relu selu sigmoid mish softsign hard_swish"
EMITTERS.rows({op: f"{{}}.{op}()" for op in _SAME_NAME.split()}, when=is_float)
EMITTERS.rows({op: f"activation::{op}({{}})" for op in _ACTIVATIONS.split()}, when=is_float)
EMITTERS.rows(
    {"reciprocal": "{}.recip()", "softplus": "activation::softplus({}, 1.0)"}, when=is_float
)
EMITTERS.rows({"not": "!{}"}, when=is_bool)
EMITTERS.rows({"not": "{}.bitwise_not()", "neg": "-{}", "abs": "{}.abs()", "sign": "{}.sign()"})

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "mod": "%"}
# For each, the method that takes a tensor and the one that takes a number.
_METHODS = {
    "min": ("min_pair", "clamp_max"),
    "max": ("max_pair", "clamp_min"),
    "equal": ("equal", "equal_scalar"),
    "not_equal": ("not_equal", "not_equal_scalar"),
    "less": ("lower", "lower_scalar"),
    "less_equal": ("lower_equal", "lower_equal_scalar"),
    "greater": ("greater", "greater_scalar"),
    "greater_equal": ("greater_equal", "greater_equal_scalar"),
    **{op: (f"bitwise_{op}", f"bitwise_{op}_scalar") for op in ("and", "or", "xor")},
    "shift_left": ("bitwise_left_shift", "bitwise_left_shift_scalar"),
    "shift_right": ("bitwise_right_shift", "bitwise_right_shift_scalar"),
}
# Clippy takes these for mistakes when they are written with an operator.
_POINTLESS = {
    ("mul", 0): "mul_scalar",
    ("mod", 1): "remainder_scalar",
    ("mod", -1): "remainder_scalar",
}
_MIRRORED = {
    **{op: op for op in ("add", "mul", "min", "max", "equal", "not_equal", "and", "or", "xor")},
    "less": "greater",
    "greater": "less",
    "less_equal": "greater_equal",
    "greater_equal": "less_equal",
}


@EMITTERS.emits("and", "or", "xor", "min", "max", when=is_bool)
def logic(w: BurnWriter, node: Node) -> Code:
    symbol = {"and": "&", "or": "|", "xor": "^", "min": "&", "max": "|"}[node.op]
    return infix(symbol, [w.aligned(value, node.output) for value in node.operands])


@EMITTERS.emits(*_INFIX, *_METHODS)
def binary(w: BurnWriter, node: Node) -> Code:
    (a, b), op = node.operands, node.op
    if not w.scalar(b, a) and (left := w.scalar(a, b)):
        if op in _MIRRORED:
            a, b, op = b, a, _MIRRORED[op]
        elif op == "sub" and a.dtype in (*FLOATS, *SIGNED):
            return code("-{} + {}", w.use(b), left) if a.scalar != 0 else code("-{}", w.use(b))
        elif op == "div" and a.dtype in FLOATS and a.scalar == 1:
            return code("{}.recip()", w.use(b))
    number = w.scalar(b, a)
    operands = [w.aligned(a, node.output), number or w.aligned(b, node.output)]
    if op in ("min", "max") and is_float(node) and not number:
        return code(f"{op}imum({{}}, {{}})", *operands)
    if number and (method := _POINTLESS.get((op, b.scalar))):
        return code(f"{{}}.{method}({{}})", *operands)
    if op in _INFIX:
        return infix(_INFIX[op], operands)
    return code(f"{{}}.{_METHODS[op][bool(number)]}({{}})", *operands)


@EMITTERS.emits("pow")
def power(w: BurnWriter, node: Node) -> Code:
    a, b = node.operands
    number, method = w.scalar(b, a), "powf" if a.dtype in FLOATS else "powi"
    if number and b.scalar == 2:
        return code("{}.square()", w.use(a))
    if number:
        return code(f"{{}}.{method}_scalar({{}})", w.use(a), number)
    return code(f"{{}}.{method}({{}})", w.aligned(a, node.output), w.aligned(b, node.output))


@EMITTERS.lowers("fmod")
def fmod(node: Node) -> Replacement:
    """Burn's own float fmod goes through a quotient, and so is not exact."""
    a, b = node.operands
    if a.dtype in UNSIGNED:
        return ops.binary("mod", a, b)
    if a.dtype in SIGNED:
        return a - a / b * b
    size = ops.binary("mod", ops.unary("abs", a), ops.unary("abs", b))
    return ops.where(a < 0, -size, size)


@EMITTERS.lowers("erf")
def integer_erf(node: Node) -> Replacement:
    (x,) = node.operands
    return None if x.dtype in FLOATS else ops.cast(ops.unary("erf", ops.cast(x, FLOAT64)), x.dtype)


@EMITTERS.emits("clip")
def clip(w: BurnWriter, node: Node) -> Code:
    (x,) = node.operands
    low, high = (None if n is None else literal(n, x.dtype) for n in node.attrs.values())
    if low and high:
        return code("{}.clamp({}, {})", w.use(x), low, high)
    return code("{}.clamp_min({})" if low else "{}.clamp_max({})", w.use(x), low or high or "")


@EMITTERS.lowers("where")
def where_operands(node: Node) -> Replacement:
    condition, a, b = node.operands
    if a.dtype == BOOL:
        return (condition & a) | (~condition & b)
    # `mask_fill` takes the places of the number, which would need a second negation.
    test = made_by(condition, "not_equal", "not")
    if test and used_once(condition) and b.scalar is not None and a.scalar is None:
        return ops.where(test.operands[0] if test.op == "not" else ops.equal(*test.operands), b, a)
    return None


@EMITTERS.emits("where")
def where(w: BurnWriter, node: Node) -> Code:
    (condition, a, b), result = node.operands, node.output
    mask = w.aligned(condition, result)
    then, otherwise = w.scalar(a, result), w.scalar(b, result)
    if then and otherwise:
        base = w.create(result, "full", w.shape(result.shape), otherwise)
        return code("{}.mask_fill({}, {})", base, mask, then)
    if then or otherwise:
        kept, mask = (b, mask) if then else (a, code("!{}", mask))
        return code("{}.mask_fill({}, {})", w.aligned(kept, result), mask, then or otherwise or "")
    return code("{}.mask_where({}, {})", w.aligned(b, result), mask, w.aligned(a, result))


@EMITTERS.emits("cast")
def cast(w: BurnWriter, node: Node) -> Code:
    x, dtype = w.use(node.operands[0]), node.output.dtype
    if dtype == BOOL:
        return code("{}.bool()", x)
    family = "FloatDType" if dtype in FLOATS else "IntDType"
    return code(f"{{}}.cast({family}::{dtype_code(dtype)})", x)


@EMITTERS.emits("bit_cast")
def bit_cast(w: BurnWriter, node: Node) -> Code:
    kind = "burn::tensor::Float" if node.output.dtype in FLOATS else "Int"
    template = f"bit_cast::<_, _, {kind}>({{}}, {dtype_name(node.output.dtype)})"
    return code(template, w.use(node.operands[0]))


@EMITTERS.lowers("less", "less_equal", "greater", "greater_equal")
def ordered_bools(node: Node) -> Replacement:
    if not is_bool(node):
        return None
    return ops.binary(node.op, *(ops.cast(value, INT32) for value in node.operands))


@EMITTERS.emits("gelu", "gelu_tanh", "silu", when=is_float)
def gated(w: BurnWriter, node: Node) -> Code:
    home = "kernels" if w.has_kernel(node) else "activation"
    name = "gelu_approximate" if node.op == "gelu_tanh" else node.op
    return code(f"{home}::{name}({{}})", w.use(node.operands[0]))


@EMITTERS.emits("leaky_relu", "elu", "celu", "hard_sigmoid")
def with_parameters(w: BurnWriter, node: Node) -> Code:
    numbers = ", ".join(map(literal, node.attrs.values()))
    return code(f"activation::{node.op}({{}}, {numbers})", w.use(node.operands[0]))
