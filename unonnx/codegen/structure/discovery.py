"""Find the structure that no name gives: blocks that repeat."""

from collections import Counter
from collections.abc import Hashable
from itertools import accumulate, pairwise

from unonnx.codegen.ir.dims import Dim
from unonnx.codegen.ir.graph import Block, Node, Value
from unonnx.codegen.ir.scopes import Scope
from unonnx.codegen.structure.cutting import LONG, holds_path, is_list_item, length, shorten, widths
from unonnx.codegen.structure.modules import Call, Dependencies, Module, within
from unonnx.codegen.structure.scoping import move
from unonnx.codegen.structure.titles import title_of
from unonnx.codegen.structure.units import name_units, wrap_gates, wrap_units
from unonnx.codegen.structure.weights import is_layer, weights_of

_MAX_PERIOD = 24
_MIN_BLOCK = 4
_MAX_SKIPS = 3


def discover(module: Module) -> None:
    for child in list(module.children()):
        discover(child)
    for block in [inner for node in module.body.walk() for inner in node.blocks]:
        _discover_block(block, module.scope, [])
    if _is_tangled(module):
        made = wrap_units(module, _signature)
        shorten(module.body, module.scope, module.size_outputs, has_names=False)
    else:
        made = wrap_gates(module, _signature)
        _discover_block(module.body, module.scope, module.size_outputs)
    if made:
        name_units(module.body, module.scope, made)


def _is_tangled(module: Module) -> bool:
    """Whether it is a nameless network of convolutions, with skip connections over much of it."""
    nodes = module.body.nodes
    holders = [node for node in nodes if _has_weights(node)]
    if len(nodes) <= _MAX_PERIOD or any(node.origin.scope != module.scope for node in holders):
        return False
    if 3 * sum(node.op == "conv" for node in holders) < len(holders) or any(map(holds_path, nodes)):
        return False
    links = Dependencies(module.body, module.size_outputs)
    aside = set(_side_work(module.body, links))
    pieces = _pieces([node for node in nodes if node not in aside], links, set())
    longest = max(pieces, key=len, default=[])
    if 2 * len(longest) < len(nodes):
        return False
    # One long skip may hide a plain run of blocks, which is better found from the top.
    position = {node: at for at, node in enumerate(nodes)}
    spans = (
        max(position.get(user, at) if user else at for user in links.users[value] or [None]) - at
        for at, node in enumerate(nodes)
        for value in node.outputs
        if node not in aside
    )
    return sum(4 * span > len(longest) for span in spans) > 1


def _discover_block(
    block: Block, scope: Scope, size_outputs: list[Dim], may_repeat: bool = True
) -> None:
    holders = [node for node in block.nodes if is_layer(node) or isinstance(node, Call)]
    named = [node for node in holders if _has_weights(node) and node.origin.scope != scope]
    is_long = length(block.nodes) > LONG * (3 if named else 1)
    if is_long or (may_repeat and holders and not named):
        _extract_repeats(block, scope, size_outputs)
    shorten(block, scope, size_outputs, bool(named))


def _has_weights(node: Node) -> bool:
    return any(map(weights_of, within(node)))


def _side_work(block: Block, links: Dependencies) -> list[Node]:
    """Nodes that prepare what many others share, such as a mask. No weight comes before them."""
    early: dict[Node, None] = {}
    for node in block.nodes:
        if not _has_weights(node) and all(n in early or n is node for n in links.before(node)):
            early[node] = None
    side: set[Node] = set()
    for node in reversed(early):
        users = {user for value in node.outputs for user in links.users[value]}
        if len(users) > 1 or not node.outputs or users & side or node in side:
            side.update([node], links.before(node))
    return [node for node in early if node in side]


def _signature(nodes: list[Node], links: Dependencies) -> Hashable:
    """Equal for runs of nodes that are the same code but for their sizes."""
    numbers: dict[Value, int] = {}
    parts: list[Hashable] = []
    for node in nodes:
        operands = [
            (value.rank, value.scalar) if value.is_free else numbers.setdefault(value, len(numbers))
            for value in links.reads[node]
        ]
        parts.append((tuple(inner.op for inner in within(node)), *operands))
        numbers.update((value, len(numbers)) for value in node.outputs)
    return tuple(parts)


def _pieces(
    nodes: list[Node], links: Dependencies, ignored: set[Value], is_whole: bool = True
) -> list[list[Node]]:
    """Cut wherever a single value is alive."""
    alive = widths(nodes, links, ignored)
    cuts = [at for at, n in enumerate(alive) if n <= 1]
    cuts = [at for at in cuts if not (is_whole and _splits_input(at, nodes, links))]
    return [nodes[start:stop] for start, stop in pairwise(sorted({0, *cuts, len(nodes)}))]


def _open_up(piece: list[Node], links: Dependencies, ignored: set[Value]) -> list[list[Node]]:
    """A skip connection may hide repeats. Look past the longest-lived values, if that finds any."""
    position = {node: at for at, node in enumerate(piece)}

    def lifetime(value: Value) -> int:
        last = max(position.get(user, 0) if user else 0 for user in links.users[value] or [None])
        return last - position[links.maker[value]]

    made = sorted((value for node in piece for value in node.outputs), key=lifetime, reverse=True)
    for count in range(_MAX_SKIPS + 1):
        parts = _pieces(piece, links, ignored | set(made[:count]), is_whole=False)
        large = Counter(_signature(part, links) for part in parts if len(part) >= _MIN_BLOCK)
        if max(large.values(), default=0) > 1:
            return parts
    return [piece]


def _extract_repeats(block: Block, scope: Scope, size_outputs: list[Dim]) -> None:
    links = Dependencies(block, size_outputs)
    side = _side_work(block, links)
    aside = set(side)
    nodes = [node for node in block.nodes if node not in aside]
    shared = {v for node in nodes for v in node.outputs if len(set(links.users[v])) > 4}
    whole = _pieces(nodes, links, shared)
    seen = Counter(_signature(piece, links) for piece in whole)
    pieces = []
    for piece in whole:
        is_alone = len(piece) >= 3 * _MIN_BLOCK and seen[_signature(piece, links)] == 1
        pieces += _open_up(piece, links, shared) if is_alone else [piece]
    kinds: dict[Hashable, int] = {}
    labels = [kinds.setdefault(_signature(piece, links), len(kinds)) for piece in pieces]
    # Tied weights, those with a path, and items that have a list already, stay where they are.
    for at, piece in enumerate(pieces):
        tied = any(len(links.users[w]) > 1 for node in piece for w in weights_of(node))
        if tied or any(map(is_list_item, piece)) or any(map(holds_path, piece)):
            labels[at] = -1 - at
    runs = {start: (period, count) for start, period, count in _runs(labels, pieces)}
    often = Counter(labels)
    in_runs = Counter(
        label for at, (period, count) in runs.items() for label in labels[at : at + period]
    )

    def wrapped(at: int, parent: Scope, names: Counter[str]) -> list[Node]:
        """A piece as a call, if it is worth a class: one that also occurs elsewhere."""
        piece, places = pieces[at], often[labels[at]] if parent == scope else _places(at)
        if places < 2 or len(piece) < _MIN_BLOCK or not any(map(_has_weights, piece)):
            return piece
        title = title_of(piece)
        return [_call(piece, parent.child(_numbered(_field_for(title), names)), title, links)]

    def _places(at: int) -> int:
        label = labels[at]
        repeated = sum(n * labels[s : s + p].count(label) for s, (p, n) in runs.items())
        return in_runs[label] + often[label] - repeated

    block.nodes, names = side, Counter[str]()
    at = 0
    while at < len(pieces):
        period, count = runs.get(at, (1, 1))
        if count == 1:
            block.nodes += wrapped(at, scope, names)
            at += 1
            continue
        name = _numbered("blocks", names)
        for index in range(count):
            path, inner_names = scope.child(name, str(index)), Counter[str]()
            members = [node for piece in pieces[at : at + period] for node in piece]
            call = _call(members, path, title_of(members), links)
            if period > 1:
                parts = (wrapped(part, path, inner_names) for part in range(at, at + period))
                call.module.body.nodes = [node for part in parts for node in part]
                if inner_names:
                    call.module.title = "block"
            block.nodes.append(call)
            _discover_block(call.module.body, path, call.module.size_outputs, False)
            at += period


def _numbered(name: str, names: Counter[str]) -> str:
    names[name] += 1
    return f"{name}_{names[name]}" if names[name] > 1 else name


def _field_for(title: str) -> str:
    return {"attention_block": "attention", "squeeze_excite": "excite"}.get(title, "block")


def _call(nodes: list[Node], path: Scope, title: str, links: Dependencies) -> Call:
    for node in nodes:  # Every instance of a class has the same field names.
        own = node.origin.scope
        move(node, path.child(own.name) if isinstance(node, Call) and own.is_function else path)
    return links.call(nodes, path, title)


def _splits_input(at: int, nodes: list[Node], links: Dependencies) -> bool:
    """Whether a cut before `nodes[at]` lies inside a residual branch around an input."""
    if not nodes or not 0 < at < len(nodes):
        return False
    first = [v for v in links.reads[nodes[0]] if not v.is_free and len(links.users[v]) in (2, 3, 4)]
    near = nodes[at : at + LONG]
    return any(user in near for value in first for user in links.users[value])


def _runs(labels: list[int], pieces: list[list[Node]]) -> list[tuple[int, int, int]]:
    """Back-to-back repeats that don't overlap, as (start, period, count), the best chosen first."""
    ends = [0, *accumulate(map(len, pieces))]
    weighted = [0, *accumulate(any(map(_has_weights, piece)) for piece in pieces)]
    found = []
    for period in range(1, min(_MAX_PERIOD, len(labels) // 2) + 1):
        start = 0
        for at in range(len(labels) - period + 1):
            if at + period < len(labels) and labels[at] == labels[at + period]:
                continue
            count, size = (at - start) // period + 1, ends[start + period] - ends[start]
            saved = size * (count - 1)
            if (
                count > 1
                and size > 1
                and saved >= _MIN_BLOCK
                and weighted[start + period] > weighted[start]
            ):
                # Of the ways to phase a run, take the one that starts with a layer.
                slack = range(start, start + (at - start) % period + 1)
                first = next((s for s in slack if weighted[s + 1] > weighted[s]), start)
                found.append((-saved, first, period, count))
            start = at + 1
    taken = [False] * len(labels)
    chosen = []
    for _, start, period, count in sorted(found):
        if not any(taken[start : start + period * count]):
            taken[start : start + period * count] = [True] * (period * count)
            chosen.append((start, period, count))
    return chosen
