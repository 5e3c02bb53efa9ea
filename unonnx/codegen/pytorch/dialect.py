"""How Python spells the code that both targets share."""

import re

from unonnx.codegen.emit.classes import is_width
from unonnx.codegen.emit.dialect import Dialect, Templates
from unonnx.codegen.emit.program import Parameter
from unonnx.codegen.pytorch.fields import OWN_SEQUENCE, lay_out
from unonnx.codegen.pytorch.syntax import RESERVED, RESERVED_FIELDS, PythonIntegers
from unonnx.codegen.source.code import Code, Size, code, joined

# Each takes the arguments of its function, but for the input.
_ACTIVATIONS = {
    "F.elu": "ELU",
    "F.gelu": "GELU",
    "F.hardsigmoid": "Hardsigmoid",
    "F.hardswish": "Hardswish",
    "F.leaky_relu": "LeakyReLU",
    "F.mish": "Mish",
    "F.relu": "ReLU",
    "F.relu6": "ReLU6",
    "F.silu": "SiLU",
    "torch.sigmoid": "Sigmoid",
    "torch.tanh": "Tanh",
}


def _as_module(text: str) -> str:
    call = re.fullmatch(r"([\w.]+)\(x(?:, ([^()]*))?\)", text)
    if not call or call[1] not in _ACTIVATIONS:
        return ""
    return f"nn.{_ACTIVATIONS[call[1]]}({call[2] or ''})"


def _arguments(sizes: list[tuple[Parameter, Size]]) -> Code:
    """Widths go by position, as they do for layers, and the rest by name."""
    first_named = next((at for at, (p, _) in enumerate(sizes) if not is_width(p)), len(sizes))
    return joined(
        size if at < first_named else code(f"{parameter.name}={{}}", size)
        for at, (parameter, size) in enumerate(sizes)
    )


DIALECT = Dialect(
    language="python",
    templates=Templates(
        append="{}.append({})",
        call="{}({})",
        construct="{}({})",
        empty_list="[]",
        enumerate="enumerate({})",
        flags=("False", "True"),
        forever="itertools.count()",
        half="{} // 2",
        identity="nn.Identity()",
        is_false="not {}",
        is_true="{}",
        item="{}[{}]",
        iterate="{}",
        own_sequence=OWN_SEQUENCE,
        range="range({})",
        read="self{}",
        sequence="nn.Sequential({})",
        several="*({} for _ in range({}))",
        shortcut="{1} + {2} if {0} else {3}",
        size_span="[{}:]",
        size_test="{}.shape[{}] != {}",
        size_tests=" or ",
        sizes_test="{}.shape{} != ({})",
        span="{}[{}:{}]",
        steps="range({})",
    ),
    integers=PythonIntegers(),
    reserved=RESERVED,
    reserved_fields=RESERVED_FIELDS,
    lay_out=lay_out,
    mixes_types=True,
    shadows=False,
    asserts=False,
    presence=lambda flag, *_: code("{}", flag),
    as_module=_as_module,
    arguments=_arguments,
)
