"""Name the classes and functions."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from itertools import count

from unonnx.codegen.emit.program import Instance, Kind
from unonnx.codegen.ir.scopes import SEQUENTIAL, Scope
from unonnx.codegen.source.code import code
from unonnx.codegen.source.names import identifier, pascal_case, snake_case, without_number
from unonnx.codegen.structure.modules import Call
from unonnx.codegen.structure.titles import (
    ACTIVATIONS,
    chain_title,
    quantized_title,
    title_of,
    word_for,
)

# The names of lists that say nothing about their items.
_VAGUE = ("block", "blocks", "features", "model", "net")
_OPPOSITES = {
    "strided": "unstrided",
    "dilated": "undilated",
    "padded": "unpadded",
    "residual": "plain",
}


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
    scope, nodes = scopes[0], first.module.body.nodes
    words = _words(scope)
    own, parent = words[-1] if words else "", words[-2] if len(words) > 1 else ""
    is_varied = len({other.name for other in scopes}) > 1
    if scope.is_item:
        own = _item_title(own, first)
    elif is_varied:
        own = chain_title(nodes) or own.rstrip("0123456789")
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
    elif twin is kind:  # The target has a type of that name.
        yield f"{title}_block"
    else:
        yield from (name.format(title) for name in _differences(kind, twin))
    yield from (f"{title}_{number}" for number in count(2))


def _item_title(list_name: str, item: Instance) -> str:
    """An item is one of what its list is called, unless it is plainer to say what it holds."""
    nodes = item.module.body.nodes
    is_telling = len(list_name) > 2 and list_name.replace("_", "").isalpha()
    is_plural = list_name.endswith("s") or list_name.endswith("layer")
    if chain := chain_title(nodes):
        return chain
    if list_name in _VAGUE and all(m.child and not m.place.name for m in item.members()):
        return (
            f"{title_of(nodes[0].module.body.nodes)}_stage"
            if isinstance(nodes[0], Call)
            else "stage"
        )
    parts = [m.place.name for m in item.members() if m.child and m.place.index is None]
    if list_name == "layer" and len(parts) == 1 and len(item.fields) <= 2:
        return f"{parts[0]}_layer"
    if is_telling and is_plural and list_name not in _VAGUE:
        return list_name.removesuffix("s")
    title = title_of(nodes)
    is_named = is_telling and list_name not in (*_VAGUE, "backbone")
    return f"{list_name}_{title}" if is_named and title == "block" else title


def _differences(kind: Kind, twin: Kind) -> Iterator[str]:
    """Names for a class that `twin` has left none: templates that take the title of both."""
    ours, theirs = _traits(kind), _traits(twin)
    places = [[_words(i.module.scope) for i in each.instances] for each in (kind, twin)]
    # The parts of the model that all of its instances lie in, and none of the twin's.
    apart = [
        word
        for word in places[0][0][:-1]
        if all(word in words for words in places[0])
        if not any(word in words for words in places[1]) and word not in _VAGUE
    ]
    yield from (f"{snake_case(word, 'part')}_{{}}" for word in apart if len(word) > 2)
    features = [_features(each.instances[0]) for each in (kind, twin)]
    yield from (f"{word}_{{}}" for word in features[0] if word not in features[1])
    if {*ours} & {*theirs}:
        added = [name for name in ours if name not in theirs]
        yield from (f"{{}}_with_{identifier(name, 'part')}" for name in added)
        lacking = (name for name in theirs if not (added or name in ours))
        yield from (f"{{}}_without_{identifier(name, 'part')}" for name in lacking)
    inputs = [each.instances[0].parameters for each in (kind, twin)]
    if len(inputs[0]) > len(inputs[1]):
        known = {var.role or var.hint for var in inputs[1]}
        words = (var.role or var.hint for var in inputs[0][1:])
        yield from (
            f"{{}}_with_{identifier(w, 'input')}" for w in words if w not in {*known, "hidden"}
        )
    ranks = [[var.value.rank for var in each[:1] if var.value] for each in inputs]
    if ranks[0] != ranks[1]:
        yield from (f"{{}}_{rank}d" for rank in ranks[0])
    yield from (f"{_OPPOSITES[word]}_{{}}" for word in features[1] if word not in features[0])
    length, other = (len(list(each.instances[0].module.nodes())) for each in (kind, twin))
    if length != other:
        yield "long_{}" if length > other else "short_{}"


def _features(instance: Instance) -> list[str]:
    """Adjectives for what a module does, itself or in the modules that it calls."""
    own = instance.module.body.nodes
    calls = [node.module.body.nodes for node in own if isinstance(node, Call)]
    windows = [node.attrs["window"] for node in instance.module.nodes() if "window" in node.attrs]
    found = {
        "strided": any(max(window.strides, default=1) > 1 for window in windows),
        "dilated": any(max(window.dilations, default=1) > 1 for window in windows),
        "padded": any(node.op == "pad" for node in own),
        "residual": any(nodes[-1].op == "add" for nodes in (own, *calls) if nodes),
    }
    return [word for word, holds in found.items() if holds]


def _words(scope: Scope) -> list[str]:
    return [without_number(part) for part in scope.labels() if not part.isdecimal()]


def _traits(kind: Kind) -> list[str]:
    """What may set a class apart from another of its name: its fields and its activations."""
    instance = kind.instances[0]
    names = (entry.name.rpartition(".")[2] for entry in instance.fields)
    telling = [name for name in names if without_number(name) == name and name[:2].isalpha()]
    return telling + [word_for(node) for node in instance.block.nodes if node.op in ACTIVATIONS]
