"""Finish the classes: their constructors' arguments and their variables' names."""

from collections import defaultdict
from collections.abc import Mapping

from unonnx.codegen.emit.class_names import name_kinds
from unonnx.codegen.emit.dialect import Dialect
from unonnx.codegen.emit.program import Kind, Parameter, Stub
from unonnx.codegen.ir.scopes import Scope
from unonnx.codegen.source.code import Code, Size, code, walk
from unonnx.codegen.source.names import Namer, snake_case, unique

# Sizes of one family may be written in terms of each other. Any other hint is its own family.
_WIDTHS = {"in_channels", "out_channels", "channels", "in_features", "out_features", "features"}
_WIDTHS |= {"size", "groups"}
_FAMILIES = dict.fromkeys(_WIDTHS, "width") | {"padding": "kernel_size"}


def is_width(parameter: Parameter) -> bool:
    return parameter.hint in _WIDTHS


def finish_classes(
    kinds: list[Kind], stubs: list[Stub], class_names: Mapping[Scope, str], dialect: Dialect
) -> None:
    reserved = {*dialect.reserved, *(stub.name for stub in stubs)}
    name_kinds(kinds, class_names, reserved)
    namer = Namer({*reserved, *(kind.name for kind in kinds)}, dialect.shadows)
    for kind in kinds:
        _find_parameters(kind, dialect)
        _order_parameters(kind.parameters)
        for at, instance in enumerate(kind.instances):
            sizes = [(p, Size(p.values[at], p.hint)) for p in kind.parameters]
            instance.arguments.become(dialect.arguments(sizes))
        # A role holds only if it does for every instance.
        for first, *others in zip(*(i.variables() for i in kind.instances), strict=True):
            if any(other.role != first.role for other in others):
                first.role = ""
        namer.name_function(kind.instances[0].parameters, kind.instances[0].body)


def _order_parameters(parameters: list[Parameter]) -> None:
    """What comes in stands before what goes out, as in a layer, and flags come last."""
    if [parameter.name for parameter in parameters[:2]] == ["out_channels", "in_channels"]:
        parameters[:2] = parameters[1], parameters[0]
    parameters.sort(key=lambda parameter: parameter.is_flag)


def _find_parameters(kind: Kind, dialect: Dialect) -> None:
    if kind.instances[0].is_function:
        return
    taken = {entry.name.partition(".")[0] for entry in kind.instances[0].fields}
    built = list(zip(*(list(i.constructor_sizes()) for i in kind.instances), strict=True))
    users = {
        size: member.place.name
        for member in kind.instances[0].members()
        for size in walk(member.build)
        if isinstance(size, Size)
    }
    members = (m for i in kind.instances for entry in i.fields for m in entry.members)
    unused = {leaf for member in members if member.is_absent for leaf in walk(member.build)}
    # The sizes of an optional part come last, and follow from the others where they can.
    built.sort(key=lambda sizes: not unused.isdisjoint(sizes))
    # A width that is both what comes in and what goes out is neither.
    hints: dict[tuple[int, ...], set[str]] = defaultdict(set)
    for sizes in built:
        hints[tuple(size.value for size in sizes)].add(sizes[0].hint)
    for sizes in built:
        plain = sizes[0].hint.removeprefix("in_").removeprefix("out_")
        if {f"in_{plain}", f"out_{plain}"} <= hints[tuple(size.value for size in sizes)]:
            sizes[0].hint = plain
        used = {at: size.value for at, size in enumerate(sizes) if size not in unused}
        if len(used) < len(sizes) and (settled := _settle_unused(kind, sizes, used)):
            sizes[0].code = settled
        else:
            sizes[0].code = _expression(kind, sizes, dialect, taken, users.get(sizes[0], ""))
    kept: dict[tuple[str, ...], str] = {}
    for sizes in zip(*(list(i.forward_sizes()) for i in kind.instances), strict=True):
        # As text, so that a flag is never taken for a number.
        values = tuple(str(size.value) for size in sizes)
        if values not in kept and (expression := _expression(kind, sizes, dialect, taken)):
            same = [p.name for p in kind.parameters if tuple(map(str, p.values)) == values]
            kept[values] = (
                same[0] if same else unique(sizes[0].hint, dialect.reserved_fields, taken)
            )
            taken.add(kept[values])
            kind.kept_sizes[kept[values]] = expression
        if values in kept:
            sizes[0].code = code("self.{}", kept[values])


def _settle_unused(kind: Kind, sizes: tuple[Size, ...], used: dict[int, int]) -> Code | None:
    """The parameter that has the values that are `used`. Failing that, the others take one."""
    for parameter in _family_of(kind, sizes[0].hint):
        if all(parameter.values[at] == value for at, value in used.items()):
            return code("{}", parameter.name)
    for parameter in _family_of(kind, sizes[0].hint) if len({*used.values()}) > 1 else ():
        pairs = [(parameter.values[at], value) for at, value in used.items()]
        if sizes[0].hint in _WIDTHS and (factor := _factor(pairs)) is not None:
            return code("{} * {}", factor, parameter.name)
    for at, size in enumerate(sizes):
        size.value = used.get(at, next(iter(used.values()), size.value))
    return None


def _factor(pairs: list[tuple[int, int]]) -> int | None:
    """What gives the second of each pair when the first is multiplied by it."""
    old, new = max(pairs)
    return new // old if old and all(a * (new // old) == b for a, b in pairs) else None


def _family_of(kind: Kind, hint: str) -> list[Parameter]:
    family = _FAMILIES.get(hint, hint)
    return [p for p in kind.parameters if _FAMILIES.get(p.hint, p.hint) == family]


def _expression(
    kind: Kind, sizes: tuple[Size, ...], dialect: Dialect, taken: set[str], user: str = ""
) -> Code | None:
    """How the constructor gets a size that differs between instances. `user` is its first field."""
    values, hint = tuple(size.value for size in sizes), sizes[0].hint
    if len(set(values)) == 1:
        return None
    family = _family_of(kind, hint)
    for parameter in family:
        if parameter.values == values:
            return code("{}", parameter.name)
    for parameter in family:
        pairs = list(zip(parameter.values, values, strict=True))
        if hint == "padding" and all(kernel // 2 == pad for kernel, pad in pairs):
            return code(dialect.templates.half, parameter.name)
        if hint in _WIDTHS and (factor := _factor(pairs)) is not None:
            return code("{} * {}", factor, parameter.name)
    others = [snake_case(f"{user}_{hint}", "size")] if len(user) > 1 else []
    others = [f"hidden_{hint}"] * (hint in ("channels", "features", "size")) + others
    name = next((name for name in (hint, *others) if name not in taken), hint)
    name = unique(name, dialect.reserved_fields, taken)
    taken.add(name)
    kind.parameters.append(Parameter(name, hint, values))
    return code("{}", name)
