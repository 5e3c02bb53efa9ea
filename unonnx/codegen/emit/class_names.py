"""Name the classes and functions."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from itertools import count

from unonnx.codegen.emit.program import Kind
from unonnx.codegen.ir.scopes import SEQUENTIAL, Scope
from unonnx.codegen.source.code import code
from unonnx.codegen.source.names import pascal_case, snake_case, without_number
from unonnx.codegen.structure.titles import ACTIVATIONS, quantized_title, title_of

# The names of lists that say nothing about their items.
_VAGUE = ("block", "blocks", "features", "model", "net")


def name_kinds(kinds: list[Kind], recorded: Mapping[Scope, str], reserved: Collection[str]) -> None:
    """`recorded` has the classes of the original modules."""
    taken = {*reserved, "Model"}
    by_title: dict[str, Kind] = {}
    # Of several classes with one name in the original, the most used keeps it.
    for kind in sorted(kinds, key=lambda kind: -len(kind.instances)):
        style = snake_case if kind.instances[0].is_function else pascal_case
        if kind is kinds[-1]:
            kind.name = "Model"
        else:
            names = (style(title, "block") for title in _titles(kind, recorded, by_title))
            kind.name = next(name for name in names if name not in taken)
        taken.add(kind.name)
        kind.reference.become(code("{}", kind.name))


def _titles(kind: Kind, recorded: Mapping[Scope, str], by_title: dict[str, Kind]) -> Iterator[str]:
    """Names for a class, best first."""
    first = kind.instances[0]
    scopes = [instance.module.scope.without_passes() for instance in kind.instances]
    scope, nodes = scopes[0], first.block.nodes
    words = _words(scope)
    own, parent = words[-1] if words else "", words[-2] if len(words) > 1 else ""
    if scope.is_item:
        is_telling = len(own) > 2 and own.replace("_", "").isalpha() and own not in _VAGUE
        own = own.removesuffix("s") if is_telling else title_of(nodes)
    elif len({other.name for other in scopes}) > 1:
        own = own.rstrip("0123456789")
    known = Counter(recorded.get(other, "").removeprefix(SEQUENTIAL) for other in scopes)
    title = first.module.title or known.most_common(1)[0][0]
    title = title or (f"self_{parent}" if own == "self" else own)
    if not first.is_function and not scope.is_function:
        title = quantized_title(nodes) or title
    if first.is_function and parent and not scope.is_function:
        title = f"{parent}_{title}"
    title = "backbone" if title.lower() == "model" else title
    twin = by_title.setdefault(title, kind)
    yield title
    if scope.is_function:
        if twin is kind:
            yield f"apply_{title}"
    else:
        ours, theirs = _traits(kind), _traits(twin)
        is_kin = _words(twin.instances[0].module.scope) == words
        if parent and parent != own and title == own and not is_kin:
            yield f"{parent}_{title}"
        if {*ours} & {*theirs}:
            added = [name for name in ours if name not in theirs]
            yield from (f"{title}_with_{name}" for name in added)
            yield from (f"{title}_without_{name}" for name in theirs if not (added or name in ours))
    yield from (f"{title}_{number}" for number in count(2))


def _words(scope: Scope) -> list[str]:
    return [without_number(part) for part in scope.labels() if not part.isdecimal()]


def _traits(kind: Kind) -> list[str]:
    """What may set a class apart from another of its name: its fields and its activations."""
    instance = kind.instances[0]
    names = [entry.name for entry in instance.fields if without_number(entry.name) == entry.name]
    return names + [node.op for node in instance.block.nodes if node.op in ACTIVATIONS]
