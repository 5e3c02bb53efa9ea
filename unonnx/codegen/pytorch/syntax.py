"""How Python spells numbers, calls and names."""

import builtins
import keyword
import math
from collections.abc import Sequence

import numpy as np

from unonnx.codegen.emit.support import support_functions
from unonnx.codegen.ir.dims import Atom
from unonnx.codegen.ir.dtypes import BOOL, FLOAT32, FLOATS, DType
from unonnx.codegen.source.code import Alike, Argument, Code, Size, Unless, code, infix, joined
from unonnx.codegen.source.integers import IntegerSyntax, Number
from unonnx.codegen.source.numbers import float_text

IMPORTS = {
    "ctypes": "import ctypes",
    "itertools": "import itertools",
    "math": "import math",
    "Callable": "from collections.abc import Callable",
    "Iterator": "from collections.abc import Iterator",
    "Sequence": "from collections.abc import Sequence",
    "Path": "from pathlib import Path",
    "Any": "from typing import Any",
    "torch": "import torch",
    "F": "import torch.nn.functional as F",
    "load_file": "from safetensors.torch import load_file",
    "Tensor": "from torch import Tensor",
    "nn": "from torch import nn",
}
_BUILTINS_IN_USE = "abs bool enumerate float int len list max min next range super tuple vars zip"
RESERVED = frozenset(
    [
        *keyword.kwlist,
        *IMPORTS,
        *_BUILTINS_IN_USE.split(),
        *(name for name in dir(builtins) if name[0].isupper()),
        *support_functions("unonnx.codegen.pytorch"),
        *("allow_recurrent_layers", "before_forward"),
        *("self", "load", "example_inputs", "INPUT_NAMES", "OUTPUT_NAMES", "l", "I", "O"),
    ]
)
# The public attributes of nn.Module.
_MODULE_ATTRIBUTES = """T_destination add_module apply bfloat16 buffers call_super_init children
compile cpu cuda double dump_patches eval extra_repr float forward get_buffer get_extra_state
get_parameter get_submodule half ipu load_state_dict modules mtia named_buffers named_children
named_modules named_parameters parameters register_backward_hook register_buffer
register_forward_hook register_forward_pre_hook register_full_backward_hook
register_full_backward_pre_hook register_load_state_dict_post_hook
register_load_state_dict_pre_hook register_module register_parameter register_state_dict_post_hook
register_state_dict_pre_hook requires_grad_ set_extra_state set_submodule share_memory state_dict
to to_empty train training type xpu zero_grad"""
RESERVED_FIELDS = frozenset([*keyword.kwlist, *_MODULE_ATTRIBUTES.split(), "assert_"])


def dtype_name(dtype: DType) -> str:
    return f"torch.{dtype.name}"


def literal(number: float, dtype: DType = FLOAT32) -> str:
    if dtype not in FLOATS:
        return str(bool(number) if dtype == BOOL else int(number))
    sign = "-" if number < 0 else ""
    if not math.isfinite(number):
        return "math.nan" if math.isnan(number) else f"{sign}math.inf"
    if abs(number) == float(np.finfo(FLOAT32).max):
        return f"torch.finfo(torch.float32).{'min' if sign else 'max'}"
    return float_text(number, dtype)


def tuple_of(items: Sequence[Argument]) -> Code:
    return code("({},)" if len(items) == 1 else "({})", joined(items))


def call(function: Argument, *arguments: Argument | Unless, **keywords: Argument | None) -> Code:
    """Keywords that are None are left out. An `Unless` from `optional` brings its own comma."""
    plain = [a for a in arguments if not isinstance(a, Unless)]
    named = [code(f"{key}={{}}", value) for key, value in keywords.items() if value is not None]
    optionals = joined([a for a in arguments if isinstance(a, Unless)], "")
    rest = code(", {}", joined(named)) if plain and named else joined(named)
    return code("{}({}{}{})", function, joined(plain), optionals, rest)


def per_axis(sizes: Sequence[int], hint: str) -> Code:
    """One number if it holds for all axes."""
    holes = [Size(size, hint) for size in sizes]
    return code("{}", holes[0] if len(holes) == 1 else Alike(holes))


def optional(name: str, sizes: Sequence[int], default: int) -> Unless:
    return Unless((default,) * len(sizes), code(f", {name}={{}}", per_axis(sizes, name)))


class PythonIntegers(IntegerSyntax):
    conjunction, disjunction = "and", "or"
    negation, from_bool = "not {}", "int({})"

    def convert(self, number: Number, signed: bool) -> Code:
        return number.code

    def apply(self, atom: Atom, operands: list[Code], signed: bool) -> Code:
        return call(atom.kind, *operands) if atom.kind.isalpha() else infix(atom.kind, operands)

    def select(self, condition: Code, then: Number, otherwise: Number, signed: bool) -> Code:
        return code("{} if {} else {}", then.code, condition, otherwise.code)
