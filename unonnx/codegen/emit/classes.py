"""Finish the classes: their names, their constructors' arguments and their variables' names."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from itertools import count

from unonnx.codegen.emit.code import Code, Size, code
from unonnx.codegen.emit.instances import Kind, Parameter
from unonnx.codegen.emit.names import Namer, pascal_case, snake_case, unique, without_number
from unonnx.codegen.emit.program import Program
from unonnx.codegen.emit.writer import Writer
from unonnx.codegen.ir.graph import FunctionName

# Sizes of one family may be written in terms of each other. Any other hint is its own family.
_WIDTHS = {"in_channels", "out_channels", "channels", "in_features", "out_features", "features"}
_WIDTHS |= {"size", "groups"}
_FAMILIES = dict.fromkeys(_WIDTHS, "width") | {"padding": "kernel_size"}

ArgumentWriter = Callable[[list[tuple[Parameter, Size]]], Code]


def is_width(parameter: Parameter) -> bool:
    return parameter.hint in _WIDTHS


def finish_classes(
    program: Program, reserved: Collection[str], shadows: bool, write_arguments: ArgumentWriter
) -> None:
    _name_kinds(program, reserved)
    namer = Namer({*reserved, *(kind.name for kind in program.kinds)}, shadows)
    for kind in program.kinds:
        _find_parameters(kind, program.writer)
        for at, instance in enumerate(kind.instances):
            sizes = [(p, Size(p.values[at], p.hint)) for p in kind.parameters]
            instance.arguments.become(write_arguments(sizes))
        # A role holds only if it does for every instance.
        for first, *others in zip(*(i.variables() for i in kind.instances), strict=True):
            if any(other.role != first.role for other in others):
                first.role = ""
        namer.name_function(kind.instances[0].parameters, kind.instances[0].body)


def _name_kinds(program: Program, reserved: Collection[str]) -> None:
    taken = {*reserved, "Model"}
    for kind in program.kinds:
        is_function = kind.instances[0].is_function
        style = snake_case if is_function else pascal_case
        if kind is program.top.kind:
            kind.name = "Model"
        else:
            names = (style(title, "block") for title in _titles(kind, program))
            kind.name = next(name for name in names if name not in taken)
        taken.add(kind.name)
        kind.reference.become(code("{}", kind.name))


def _titles(kind: Kind, program: Program) -> Iterator[str]:
    """Names for a class, best first."""
    module = kind.instances[0].module
    known = Counter(
        i.module.title or program.model.class_names.get(i.module.scope, "") for i in kind.instances
    )
    words = [
        without_number(part.partition("#")[0]) for part in module.scope if not part.isdecimal()
    ]
    own = words[-1] if words else "block"
    if module.scope[-1].isdecimal():
        own = (
            "block"
            if len(own) < 3 or not own.isalpha() or own == "features"
            else own.removesuffix("s")
        )
    parent = words[-2] if len(words) > 1 else ""
    title = known.most_common(1)[0][0]
    if not title and own == "self":
        title = f"self_{parent}"
    title = title or own
    yield title
    if isinstance(module.scope[-1], FunctionName):
        yield f"apply_{title}"
    else:
        # Say what sets it apart from an earlier class of the same name.
        fields = [entry.name for entry in kind.instances[0].fields]
        twin = next((k for k in program.kinds if k.name == pascal_case(title, "block")), None)
        theirs = [entry.name for entry in twin.instances[0].fields] if twin else fields
        yield from (f"{title}_with_{name}" for name in fields if name not in theirs)
        yield from (f"{title}_without_{name}" for name in theirs if name not in fields)
        if parent and title == own:
            yield f"{parent}_{title}"
    yield from (f"{title}_{number}" for number in count(2))


def _find_parameters(kind: Kind, writer: type[Writer]) -> None:
    if kind.instances[0].is_function:
        return
    taken = {entry.name for entry in kind.instances[0].fields}
    built = zip(*(list(i.constructor_sizes()) for i in kind.instances), strict=True)
    for sizes in built:
        sizes[0].code = _expression(kind, sizes, writer, taken)
    kept: dict[tuple[int, ...], str] = {}
    for sizes in zip(*(list(i.forward_sizes()) for i in kind.instances), strict=True):
        values = tuple(size.value for size in sizes)
        if values not in kept and (expression := _expression(kind, sizes, writer, taken)):
            same = [p.name for p in kind.parameters if p.values == values]
            kept[values] = same[0] if same else unique(sizes[0].hint, writer.reserved_fields, taken)
            taken.add(kept[values])
            kind.kept_sizes[kept[values]] = expression
        if values in kept:
            sizes[0].code = code("self.{}", kept[values])


def _expression(
    kind: Kind, sizes: tuple[Size, ...], writer: type[Writer], taken: set[str]
) -> Code | None:
    """How the constructor gets a size that differs between instances."""
    values, hint = tuple(size.value for size in sizes), sizes[0].hint
    if len(set(values)) == 1:
        return None
    family = [
        p for p in kind.parameters if _FAMILIES.get(p.hint, p.hint) == _FAMILIES.get(hint, hint)
    ]
    for parameter in family:
        if parameter.values == values:
            return code("{}", parameter.name)
    for parameter in family:
        pairs = list(zip(parameter.values, values, strict=True))
        old, new = max(pairs)
        if hint == "padding" and all(kernel // 2 == pad for kernel, pad in pairs):
            return code(writer.templates["half"], parameter.name)
        if old and hint in _WIDTHS and all(a * (new // old) == b for a, b in pairs):
            return code("{} * {}", new // old, parameter.name)
    name = unique(hint, writer.reserved_fields, taken)
    taken.add(name)
    kind.parameters.append(Parameter(name, hint, values))
    return code("{}", name)
