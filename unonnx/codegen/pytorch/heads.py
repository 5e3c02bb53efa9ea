"""The lines with which `load` takes a checkpoint that has another number of classes."""

import keyword
from collections.abc import Iterator
from dataclasses import replace

from unonnx.codegen.emit.program import Instance, Member, Program
from unonnx.codegen.source.code import Alike, Code, Part, Size, Unless, code, text_of, walk


def resizing(program: Program) -> str:
    lines = [
        f"    {_assignment(path, member)}\n"
        for path, member in _layers(program.top, "")
        if (weight := member.tensors.get(".weight")) and weight.value in program.tree.usage.heads
    ]
    comment = "    # A checkpoint may have another number of classes.\n"
    return comment + "".join(lines) if lines else ""


def _layers(instance: Instance, prefix: str) -> Iterator[tuple[str, Member]]:
    for member in instance.members():
        if member.child:
            yield from _layers(member.child, f"{prefix}{member.path}.")
        else:
            yield prefix + member.path, member


def _assignment(path: str, member: Member) -> str:
    outputs = [leaf for leaf in walk(member.build) if isinstance(leaf, Size)][1]
    classes = code("len(weights[{}])", f'"{path}.weight"')
    layer = text_of(code("{}", _as_numbers(member.build, outputs, classes)))
    layer = f'{layer.removesuffix(")")}, device="meta")'
    if all(part.isidentifier() and not keyword.iskeyword(part) for part in path.split(".")):
        return f"model.{path} = {layer}"
    return f'model.set_submodule("{path}", {layer})'


def _as_numbers(part: Part, outputs: Size, classes: Code) -> Part:
    """Outside its class, a size can't be an argument of the constructor."""
    match part:
        case Size():
            return classes if part is outputs else Size(part.value)
        case Alike():
            return Alike([Size(size.value) for size in part.sizes])
        case Unless():
            return Unless(part.defaults, code("{}", _as_numbers(part.code, outputs, classes)))
        case Code():
            parts = [(_as_numbers(inner, outputs, classes), level) for inner, level in part.parts]
            return replace(part, parts=parts, mark="")
    return part
