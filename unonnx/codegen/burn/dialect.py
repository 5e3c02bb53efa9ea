"""How Rust spells the code that both targets share."""

from unonnx.codegen.burn.fields import lay_out
from unonnx.codegen.burn.optional_parts import presence
from unonnx.codegen.burn.syntax import RESERVED, RESERVED_FIELDS, RustIntegers
from unonnx.codegen.emit.dialect import Dialect, Templates
from unonnx.codegen.emit.program import Parameter
from unonnx.codegen.source.code import Code, Size, code, joined


def _arguments(sizes: list[tuple[Parameter, Size]]) -> Code:
    return joined((code("{}, ", size) for _, size in sizes), "")


DIALECT = Dialect(
    language="rust",
    templates=Templates(
        append="{}.push({})",
        call="{}.forward({})",
        construct="{}::new({}device)",
        empty_list="Vec::new()",
        enumerate="{}.iter().enumerate()",
        flags=("false", "true"),
        forever="0..usize::MAX",
        half="{} / 2",
        is_false="!{}.into_scalar::<bool>()",
        is_true="{}.into_scalar::<bool>()",
        item="{}[{}].clone()",
        iterate="&{}",
        range="0..{}",
        read="self{}.val()",
        shortcut="if {0} { {1} + {2} } else { {3} }",
        size_span="[{}..]",
        size_test="{}.dims()[{}] == {}",
        size_tests=" && ",
        sizes_test="{}.dims(){} == [{}]",
        span="{}[{}..{}]",
        steps="0_usize..{}",
    ),
    integers=RustIntegers(),
    reserved=RESERVED,
    reserved_fields=RESERVED_FIELDS,
    lay_out=lay_out,
    mixes_types=False,
    shadows=True,
    asserts=True,
    presence=presence,
    arguments=_arguments,
)
