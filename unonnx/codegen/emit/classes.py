"""Finish the classes: their names, their constructors' arguments and their variables' names."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from itertools import count

from unonnx.codegen.emit.code import Code, Size, code
from unonnx.codegen.emit.instances import Kind, Parameter
from unonnx.codegen.emit.names import Namer, pascal_case, snake_case, unique, without_number
from unonnx.codegen.emit.program import Program
from unonnx.codegen.emit.writer import Writer
from unonnx.codegen.frontend.scopes import SEQUENTIAL
from unonnx.codegen.ir.graph import FunctionName

# Sizes of one family may be written in terms of each other. Any other hint is its own family.
_WIDTHS = {"in_channels", "out_channels", "channels", "in_features", "out_features", "features"}
_WIDTHS |= {"size", "groups"}
_FAMILIES = dict.fromkeys(_WIDTHS, "width") | {"padding": "kernel_size"}

_ACTIVATIONS = ("relu", "gelu", "silu", "sigmoid", "tanh", "hard_swish", "leaky_relu", "clip")
_QUANTIZING = ("quantize", "dequantize", "fake_quantize", "dynamic_quantize", "saturate")
_QUANTIZED_LAYERS = dict.fromkeys(["integer_matmul", "matmul", "linear"], "linear")
_QUANTIZED_LAYERS |= dict.fromkeys(["integer_conv", "conv"], "conv")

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
    by_title: dict[str, Kind] = {}
    # Of several classes with one name in the original, the most used keeps it.
    for kind in sorted(program.kinds, key=lambda kind: -len(kind.instances)):
        style = snake_case if kind.instances[0].is_function else pascal_case
        if kind is program.top.kind:
            kind.name = "Model"
        else:
            titles = _titles(kind, program, by_title)
            names = (style(title, "block") for title in titles)
            kind.name = next(name for name in names if name not in taken)
        taken.add(kind.name)
        kind.reference.become(code("{}", kind.name))


def _titles(kind: Kind, program: Program, by_title: dict[str, Kind]) -> Iterator[str]:
    """Names for a class, best first."""
    scope = kind.instances[0].module.scope
    recorded = program.model.class_names
    known = Counter(i.module.title or recorded.get(i.module.scope, "") for i in kind.instances)
    words = [without_number(part.partition("#")[0]) for part in scope if not part.isdecimal()]
    own = words[-1] if words else "block"
    if scope[-1].isdecimal():
        is_telling = len(own) > 2 and own.replace("_", "").isalpha() and own != "features"
        own = own.removesuffix("s") if is_telling else "block"
    parent = words[-2] if len(words) > 1 else ""
    title = known.most_common(1)[0][0].removeprefix(SEQUENTIAL)
    title = _quantized_title(kind) or title or (f"self_{parent}" if own == "self" else own)
    twin = by_title.setdefault(title, kind)
    yield title
    if isinstance(scope[-1], FunctionName):
        yield f"apply_{title}"
    else:
        ours, theirs = _traits(kind), _traits(twin)
        if parent and title == own and twin.instances[0].module.scope[:-2] != scope[:-2]:
            yield f"{parent}_{title}"
        yield from (f"{title}_with_{name}" for name in ours if name not in theirs)
        yield from (f"{title}_without_{name}" for name in theirs if name not in ours)
    yield from (f"{title}_{number}" for number in count(2))


def _quantized_title(kind: Kind) -> str:
    """One quantised layer is named for what it does, since many differently named ones share it."""
    nodes = kind.instances[0].module.body.nodes
    ops = [node.op for node in nodes if node.op not in _QUANTIZING]
    main = [_QUANTIZED_LAYERS[op] for op in ops if op in _QUANTIZED_LAYERS]
    is_quantized = len(ops) < len(nodes) or any(op.startswith("integer_") for op in ops)
    if not is_quantized or kind.instances[0].is_function or {"call", "repeat"} & {*ops}:
        return ""
    return f"quantized_{main[0]}" if len(main) == 1 else "" if ops else "fake_quantize"


def _traits(kind: Kind) -> list[str]:
    """What may set a class apart from another of its name: its fields and its activations."""
    instance = kind.instances[0]
    names = [entry.name for entry in instance.fields if not entry.name[-1].isdigit()]
    return names + [node.op for node in instance.module.body.nodes if node.op in _ACTIVATIONS]


def _find_parameters(kind: Kind, writer: type[Writer]) -> None:
    if kind.instances[0].is_function:
        return
    taken = {entry.name for entry in kind.instances[0].fields}
    built = list(zip(*(list(i.constructor_sizes()) for i in kind.instances), strict=True))
    # A width that is both what comes in and what goes out is neither.
    hints: dict[tuple[int, ...], set[str]] = defaultdict(set)
    for sizes in built:
        hints[tuple(size.value for size in sizes)].add(sizes[0].hint)
    for sizes in built:
        plain = sizes[0].hint.removeprefix("in_").removeprefix("out_")
        if {f"in_{plain}", f"out_{plain}"} <= hints[tuple(size.value for size in sizes)]:
            sizes[0].hint = plain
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
