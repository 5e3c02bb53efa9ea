"""How Python spells the code that both targets share."""

from unonnx.codegen.emit.classes import is_width
from unonnx.codegen.emit.dialect import Dialect, Templates
from unonnx.codegen.emit.program import Parameter
from unonnx.codegen.pytorch.fields import lay_out
from unonnx.codegen.pytorch.syntax import RESERVED, RESERVED_FIELDS, PythonIntegers
from unonnx.codegen.source.code import Code, Size, code, joined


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
        is_false="not {}",
        is_true="{}",
        item="{}[{}]",
        iterate="{}",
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
    arguments=_arguments,
)
