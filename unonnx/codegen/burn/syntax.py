"""How Rust and Burn spell numbers, types and names."""

import math
import re
from collections.abc import Sequence

import numpy as np

from unonnx.codegen.bundle.weights import dtype_code
from unonnx.codegen.emit.support import support_functions
from unonnx.codegen.ir.dims import Atom
from unonnx.codegen.ir.dtypes import BOOL, FLOAT32, FLOAT64, FLOATS, DType
from unonnx.codegen.ir.graph import Value
from unonnx.codegen.source.code import Code, code, infix, text_of, variables
from unonnx.codegen.source.integers import IntegerSyntax, Number
from unonnx.codegen.source.numbers import float_text


def _from(module: str, names: str) -> dict[str, str]:
    return dict.fromkeys(names.split(), module)


def _configured(*layers: str, ranks: Sequence[int] = ()) -> str:
    names = [f"{layer}{rank}d" for layer in layers for rank in ranks] or layers
    return " ".join(f"{name} {name}Config" for name in names)


IMPORTS = {
    **_from("alloc", "vec"),
    **_from("alloc::vec", "Vec"),
    **_from("burn::module", "Module ModuleMapper Param ParamId"),
    **_from("burn::store", "ModuleRecord RecordError"),
    **_from("burn::nn", "Initializer PaddingConfig1d PaddingConfig2d PaddingConfig3d"),
    **_from("burn::nn", _configured("Linear", "Embedding", "BatchNorm", "LayerNorm")),
    **_from("burn::nn", _configured("RmsNorm", "GroupNorm", "Lstm", "BiLstm", "Gru", "PRelu")),
    **_from("burn::nn", "BiGru BiGruConfig LstmState"),
    **_from("burn::nn::conv", _configured("Conv", "ConvTranspose", ranks=[1, 2, 3])),
    **_from("burn::nn::pool", _configured("MaxPool", "AvgPool", ranks=[1, 2])),
    **_from("burn::tensor", "Bool Bytes DType Device Distribution FloatDType IndexingUpdateOp"),
    **_from("burn::tensor", "Int IntDType Shape Slice Tensor TensorData activation module s"),
    **_from("burn::tensor", "AllocationProperty einsum"),
    **_from("burn::tensor::kind", "Basic Numeric Ordered"),
    **_from("burn::tensor::ops", "AttentionModuleOptions ConvOptions ConvTransposeOptions"),
    **_from("burn::tensor::ops", "GridSampleOptions GridSamplePaddingMode InterpolateMode"),
    **_from("burn::tensor::ops", "InterpolateOptions PadMode"),
}
_KEYWORDS = """abstract as async await become box break const continue crate do dyn else enum extern
false final fn for gen if impl in let loop macro match mod move mut override priv pub ref return
self Self static struct super trait true try type typeof unsafe unsized use virtual where while
yield"""
_PRELUDE = """Box Clone Copy Debug Default Drop Err Float From Into Iterator None Ok Option Result
Send Sized Some String Sync WEIGHTS_FILE alloc burn bytes core kernels std f32 f64 i64 usize
foo baz quux"""
RESERVED = frozenset(
    [*_KEYWORDS.split(), *_PRELUDE.split(), *IMPORTS, *support_functions("unonnx.codegen.burn")]
) - {"s"}
# The code that `derive(Module)` writes has locals named after the fields, beside these.
_DERIVE_LOCALS = "content device devices mapper module num_params visitor"
RESERVED_FIELDS = frozenset([*_KEYWORDS.split(), *_DERIVE_LOCALS.split()])

_CONSTANTS = {
    "PI": math.pi,
    "TAU": math.tau,
    "E": math.e,
    "SQRT_2": math.sqrt(2),
    "LN_2": math.log(2),
    "LN_10": math.log(10),
    "LOG2_E": 1 / math.log(2),
    "LOG10_E": 1 / math.log(10),
    "LOG2_10": math.log2(10),
    "LOG10_2": math.log10(2),
    "FRAC_1_SQRT_2": math.sqrt(0.5),
    "FRAC_1_PI": 1 / math.pi,
    "FRAC_2_PI": 2 / math.pi,
    "FRAC_2_SQRT_PI": 2 / math.sqrt(math.pi),
    **{f"FRAC_PI_{n}": math.pi / n for n in (2, 3, 4, 6, 8)},
}


def resembles_constant(number: float) -> bool:
    """Whether clippy may take a literal for a rounded mathematical constant."""
    digits = len(repr(number).partition(".")[2])
    return digits >= 2 and any(abs(number - c) < 10.0**-digits for c in _CONSTANTS.values())


def literal(number: float, dtype: DType = FLOAT32) -> str:
    """Floats are written as f64, which is what Burn's scalar arguments convert from."""
    if dtype == BOOL:
        return "true" if number else "false"
    if dtype not in FLOATS:
        whole = int(number)
        return str(whole) if abs(whole) < 2**31 else f"{whole}_{'i64' if whole < 2**63 else 'u64'}"
    sign = "-" if number < 0 else ""
    if not math.isfinite(number):
        return "f64::NAN" if math.isnan(number) else f"f64::{'NEG_' if sign else ''}INFINITY"
    if abs(number) == float(np.finfo(FLOAT32).max):
        return f"f64::from(f32::{'MIN' if sign else 'MAX'})"
    for name, value in _CONSTANTS.items():
        if abs(number) == (value if dtype == FLOAT64 else float(np.float32(value))):
            return f"{sign}core::f64::consts::{name}"
    return float_text(number, dtype)


def rank_of(value: Value) -> int:
    """Burn has no rank 0, so a scalar is a vector of one element."""
    return max(value.rank, 1)


def type_arguments(value: Value) -> str:
    kind = "" if value.dtype in FLOATS else ", Bool" if value.dtype == BOOL else ", Int"
    return f"<{rank_of(value)}{kind}>"


def dtype_name(dtype: DType) -> str:
    return f"DType::{dtype_code(dtype)}"


def string_literal(text: str) -> str:
    plain = (
        c if c.isascii() and c.isprintable() and c not in '"\\' else f"\\u{{{ord(c):x}}}"
        for c in text
    )
    return f'"{"".join(plain)}"'


def _receiver(number: Code, signed: bool = False) -> Code:
    """Rust can't call a method on a literal whose type it doesn't know."""
    text = text_of(number)
    is_literal = re.fullmatch(r"-?\d+", text) and not any(variables(number))
    return code("{}", f"{text}_{'i64' if signed else 'usize'}") if is_literal else number


class RustIntegers(IntegerSyntax):
    conjunction, disjunction = "&&", "||"
    negation, from_bool = "!{}", "usize::from({})"

    def convert(self, number: Number, signed: bool) -> Code:
        if number.is_literal or number.is_signed == signed:
            return number.code
        return code("{} as i64" if signed else "{} as usize", number.code)

    def apply(self, atom: Atom, operands: list[Code], signed: bool) -> Code:
        a, b = operands
        if atom.kind in ("min", "max"):
            return code(f"{{}}.{atom.kind}({{}})", _receiver(a, signed), b)
        if not signed:
            return infix("/" if atom.kind == "//" else "%", operands)
        divisor = atom.args[1]
        if isinstance(divisor, int) and divisor > 0:
            return code("{}.div_euclid({})" if atom.kind == "//" else "{}.rem_euclid({})", a, b)
        return code("floor_div({}, {})" if atom.kind == "//" else "floor_mod({}, {})", a, b)

    def select(self, condition: Code, then: Number, otherwise: Number, signed: bool) -> Code:
        a, b = self.convert(then, signed), self.convert(otherwise, signed)
        if then.is_literal and otherwise.is_literal:  # Nothing else would give the type.
            kind = "i64" if signed else "usize"
            if (text_of(a), text_of(b)) == ("1", "0"):
                return code(f"{kind}::from({{}})", condition)
            a = code(f"{{}}_{kind}", a)
        chosen = code("if {} { {} } else { {} }", condition, a, b)
        chosen.parts = [(part, 0) for part, _ in chosen.parts]
        chosen.level = 0
        return chosen

    def clamp(self, number: Code, low: Code, high: Code) -> Code:
        return code("{}.clamp({}, {})", number, low, high)

    def ceil_divide(self, dividend: Code, divisor: Code) -> Code:
        return code("{}.div_ceil({})", _receiver(dividend), divisor)

    def divides(self, dividend: Code, divisor: Code, holds: bool) -> Code:
        is_multiple = code("{}.is_multiple_of({})", _receiver(dividend), divisor)
        return is_multiple if holds else code("!{}", is_multiple)
