"""Find modules that the model calls several times, and give each call a scope of its own."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable

import numpy as np

from unonnx.codegen.ir.derivation import Derived
from unonnx.codegen.ir.graph import Block, Node, Value
from unonnx.codegen.ir.paths import path_of
from unonnx.codegen.ir.scopes import Pass, Scope
from unonnx.codegen.structure.scoping import move
from unonnx.codegen.structure.weights import holds_state, is_layer, weights_of

_COUNTED = re.compile(r"(.+)_\d+")


def _subtrees(nodes: list[Node]) -> dict[Scope, list[Node]]:
    inside: dict[Scope, list[Node]] = defaultdict(list)
    for node in nodes:
        for scope in node.origin.scope.lineage():
            inside[scope].append(node)
    return inside


def _weights(nodes: list[Node]) -> set[Value]:
    return {weight for node in nodes for weight in weights_of(node)}


def drop_call_numbers(block: Block) -> None:
    """PyTorch's older exporter calls the second run of `query` "query_1"."""
    _retie_copies(block)
    inside = _subtrees(block.nodes)
    plain: dict[Scope, str] = {}
    for scope, nodes in inside.items():
        counted = _COUNTED.fullmatch(scope.name)
        first = inside.get(scope.parent.child(counted[1])) if counted else None
        if counted and first and _weights(nodes) <= _weights(first):
            plain[scope] = counted[1]
    for node in block.nodes if plain else ():
        move(node, Scope(plain.get(scope, scope.name) for scope in node.origin.scope.lineage()))


def _retie_copies(block: Block) -> None:
    """Exporters store a transposed weight anew, without its name, for each layer that uses it.

    That unties a layer from its own earlier run, and an output layer from the embedding.
    """
    first_runs: dict[Hashable, Node] = {}
    tables: list[Value] = []
    for node in block.nodes:
        if node.op == "embedding" and is_layer(node):
            tables.append(node.operands[1])
        if node.op != "linear" or not is_layer(node) or not node.attrs["transposed"]:
            continue
        weight = node.operands[1]
        parent, name = node.origin.scope.parent, node.origin.scope.name
        counted = _COUNTED.fullmatch(name)
        key = (parent, counted[1] if counted else name, node.inputs[2], weight.shape)
        earlier = first_runs.setdefault(key, node).operands[1]
        if name and _is_copy(weight, earlier, is_transposed=False):
            node.inputs[1] = earlier
            _note_copy(earlier, weight, is_transposed=False)
        elif table := next((t for t in tables if _is_copy(weight, t, is_transposed=True)), None):
            node.inputs[1], node.attrs["transposed"] = table, False
            _note_copy(table, weight, is_transposed=True)


def _note_copy(kept: Value, copy: Value, is_transposed: bool) -> None:
    assert kept.constant and copy.constant
    load = copy.constant.load
    turned = Derived(lambda: load().T, "transpose", {"perm": (1, 0)}, (load,))
    kept.constant.copies = [*kept.constant.copies, turned if is_transposed else load]


def _is_copy(weight: Value, other: Value, is_transposed: bool) -> bool:
    assert weight.constant and other.constant
    shape = other.shape[::-1] if is_transposed else other.shape
    if weight is other or (weight.dtype, weight.shape) != (other.dtype, shape):
        return False
    if path_of(weight):
        return False
    data = other.constant.load()
    return np.array_equal(weight.constant.load(), data.T if is_transposed else data)


def _done_once(nodes: list[Node], passes: int) -> set[Node]:
    """What the first pass prepares for all of them, such as a mask."""
    inside, early = set(nodes), set[Node]()
    readers: dict[Node | None, Counter[Hashable]] = defaultdict(Counter)
    for node in nodes:
        makers = {value.producer for value in node.reads()}
        if not holds_state(node) and makers & inside <= early:
            early.add(node)
        for maker in makers:
            readers[maker][node.op, node.origin.scope] += 1
    once = {node for node in early if max(readers[node].values(), default=0) >= passes}
    for node in reversed(nodes):
        if node in once:
            once.update(v.producer for v in node.reads() if v.producer and v.producer in inside)
    return once


def number_passes(block: Block) -> None:
    done: set[Node] = set()
    for scope, nodes in sorted(_subtrees(block.nodes).items(), key=lambda item: len(item[0])):
        runs = Counter(weights_of(node) for node in nodes if weights_of(node))
        counts = set(runs.values())
        if nodes[0] in done or len(counts) != 1 or counts == {1}:
            continue
        holders = [node for node in nodes if weights_of(node)]
        below = [node.origin.scope.below(scope).prefix(1) for node in holders]
        is_list = not scope.is_item and all(part.is_item for part in below)
        if is_list or (len(runs) == 1 and is_layer(holders[0]) and not below[0]):
            continue
        passes = counts.pop()
        for once in (set(), _done_once(nodes, passes)):
            repeated = [node for node in nodes if node not in once]
            length, rest = divmod(len(repeated), passes)
            steps = [(node.op, node.origin.scope, weights_of(node)) for node in repeated]
            if not rest and steps[length:] == steps[:-length]:
                for at, node in enumerate(repeated):
                    move(node, scope.child(Pass(at // length), *node.origin.scope.below(scope)))
                for node in once:
                    move(node, scope.parent)
                done.update(nodes)
                break
