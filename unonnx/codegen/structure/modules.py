"""Cut the graph into modules, each called from exactly one place."""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

from unonnx.codegen.ir import dims
from unonnx.codegen.ir.dims import Atom, Dim, Formula
from unonnx.codegen.ir.dtypes import BOOL
from unonnx.codegen.ir.graph import (
    Block,
    Node,
    Origin,
    Value,
    new_symbols,
    node_formulas,
    value_formulas,
)
from unonnx.codegen.ir.paths import path_of
from unonnx.codegen.ir.scopes import ROOT, Scope
from unonnx.codegen.structure.scoping import move
from unonnx.codegen.structure.weights import fits_layer, has_path, holds_state, is_layer, weights_of


@dataclass(eq=False)
class Module:
    """A caller and its callee share their `Value` objects: the inputs and outputs of `body`."""

    scope: Scope
    body: Block
    # Host integers that first appear in here and are needed outside. They follow the outputs.
    size_outputs: list[Dim] = field(default_factory=list)
    # What to call its class, when that isn't to be taken from `scope`.
    title: str = ""

    def children(self) -> Iterator[Module]:
        return (node.module for node in self.body.walk() if isinstance(node, Call))

    def walk(self) -> Iterator[Module]:
        """This module, then those below it."""
        yield self
        for child in self.children():
            yield from child.walk()

    def nodes(self) -> Iterator[Node]:
        """Every node in here and in the modules below, in running order."""
        for node in self.body.walk():
            yield from node.module.nodes() if isinstance(node, Call) else [node]


@dataclass(eq=False, slots=True, kw_only=True)
class Call(Node):
    """Runs a module."""

    module: Module

    @classmethod
    def of(cls, module: Module, body: Block) -> Call:
        """A call that passes what `body` takes, and gets what it gives."""
        origin = Origin(scope=module.scope)
        return cls("call", [*body.inputs], [*body.outputs], {}, origin, module=module)


def within(node: Node) -> Iterator[Node]:
    """The node and everything that runs as part of it, calls aside."""
    for inner in node.walk():
        yield from inner.module.nodes() if isinstance(inner, Call) else [inner]


def needed_formulas(node: Node) -> Iterator[Formula]:
    """Sizes that the node needs and can't read from its own operands."""
    for inner in within(node):
        at_hand = {size for value in inner.operands if not value.is_free for size in value.shape}
        yield from (formula for formula in node_formulas(inner) if formula not in at_hand)


class Dependencies:
    """Who reads the values and symbols that the nodes of a block make."""

    def __init__(self, block: Block, size_outputs: list[Dim]) -> None:
        self.reads = {node: node.reads() for node in block.nodes}
        self.maker = {value: node for node in block.nodes for value in node.outputs}
        self.users: dict[Value, list[Node | None]] = defaultdict(list)
        self.source: dict[Atom, Node] = {}
        self.needs: dict[Node | None, set[Atom]] = {}
        self.needed_by: dict[Atom, list[Node | None]] = defaultdict(list)
        outer = {
            s for v in block.captures() + block.inputs for n in v.shape for s in dims.symbols(n)
        }
        for node in block.nodes:
            for value in self.reads[node]:
                self.users[value].append(node)
            self._need(node, list(needed_formulas(node)))
            for inner in within(node):
                for atom in new_symbols(inner):
                    if atom not in outer:
                        self.source.setdefault(atom, node)
        for value in block.outputs:
            self.users[value].append(None)
        self._need(None, [*size_outputs, *(f for v in block.outputs for f in value_formulas(v))])

    def _need(self, node: Node | None, sizes: list[Dim]) -> None:
        self.needs[node] = {symbol for size in sizes for symbol in dims.symbols(size)}
        for symbol in self.needs[node]:
            self.needed_by[symbol].append(node)

    def before(self, node: Node) -> list[Node]:
        makers = [self.maker[value] for value in self.reads[node] if value in self.maker]
        symbols = sorted(self.needs[node] & self.source.keys(), key=lambda atom: atom.serial)
        return makers + [self.source[symbol] for symbol in symbols]

    def call(self, nodes: list[Node], scope: Scope, title: str = "") -> Call:
        """A call to a new module made of `nodes`."""
        inside = set(nodes)
        read = (value for node in nodes for value in self.reads[node] if not value.is_free)
        inputs = [value for value in dict.fromkeys(read) if self.maker.get(value) not in inside]
        inputs.sort(key=lambda value: value.dtype == BOOL)  # A mask never leads.
        made = [value for node in nodes for value in node.outputs]
        outputs = [v for v in made if any(user not in inside for user in self.users[v])]
        if outputs and len(nodes[-1].outputs) == 1:  # The main result leads, and is made last.
            outputs.insert(0, outputs.pop())
        elif outputs and isinstance(nodes[-1], Call):
            outputs.sort(key=lambda value: value not in nodes[-1].outputs)
        offered = {size for value in outputs if not value.is_list for size in value.shape}
        sizes: list[Dim] = [
            symbol.dim
            for symbol, source in self.source.items()
            if source in inside
            and symbol.dim not in offered
            and any(user not in inside for user in self.needed_by[symbol])
        ]
        module = Module(scope, Block(inputs, nodes, outputs), sizes, title)
        return Call.of(module, module.body)


def kept_scopes(body: Block) -> set[Scope]:
    """The scopes that become modules: not those of one layer, of a list, or without weights."""
    holders: dict[Scope, dict[object, Node]] = defaultdict(dict)
    kept: set[Scope] = set()
    for node in body.walk():
        for scope in node.origin.scope.lineage():
            if scope.is_function:
                kept.add(scope)
            if is_layer(node) or weights_of(node):
                holders[scope][weights_of(node) or node] = node
    for scope, held in holders.items():
        nodes = list(held.values())
        if not any(map(weights_of, nodes)):
            continue
        is_one_layer = len(nodes) == 1 and fits_layer(nodes[0]) and nodes[0].origin.scope == scope
        # A layer that was moved out of an item still lies in it, by its path.
        homes = [_home_in(scope, node) for node in nodes]
        inner = [home.below(scope).prefix(1) for home in homes]
        is_list = not scope.is_item and all(part.is_item for part in inner)
        is_repeated = all(part.is_pass for part in inner)
        if not (is_one_layer or is_list or is_repeated) or scope.is_pass:
            kept.add(scope)
    return kept


def _home_in(scope: Scope, node: Node) -> Scope:
    owners = (path_of(weight).parent for weight in weights_of(node) if path_of(weight))
    return next(owners, scope) if node.origin.scope == scope else node.origin.scope


def outline(body: Block) -> Module:
    root = Module(ROOT, body)
    _outline_block(body, root, kept_scopes(body), [])
    return root


def dissolve_twins(root: Module) -> None:
    """Two modules can't have one path, as they would in both branches of an `if`.

    Their nodes go to the caller, which then holds each layer once, at that path.
    """
    owners = {
        scope
        for node in root.nodes()
        for weight in node.operands
        for scope in path_of(weight).parent.lineage()
    }
    counts = Counter(module.scope for module in root.walk())
    twins = {scope for scope in owners if counts[scope] > 1}

    def dissolved(nodes: list[Node]) -> Iterator[Node]:
        for node in nodes:
            if isinstance(node, Call) and node.module.scope in twins:
                yield from dissolved(node.module.body.nodes)
            else:
                for block in [node.module.body] if isinstance(node, Call) else node.blocks:
                    block.nodes = list(dissolved(block.nodes))
                yield node

    if twins:
        root.body.nodes = list(dissolved(root.body.nodes))


def _outline_block(block: Block, module: Module, kept: set[Scope], size_outputs: list[Dim]) -> None:
    links = Dependencies(block, size_outputs)
    while True:
        groups: dict[Scope | Node, list[Node]] = defaultdict(list)
        for node in block.nodes:
            groups[_child_scope(node, module.scope, kept) or node].append(node)
        try:
            order = _sorted_groups(groups, links)
            break
        except CycleError as error:
            _break_cycle(error.args[1], groups, kept)
    block.nodes = []
    for key in order:
        if isinstance(key, Node):
            block.nodes.append(key)
            for inner in key.blocks:
                _outline_block(inner, module, kept, [])
            continue
        block.nodes.append(call := links.call(groups[key], key))
        _outline_block(call.module.body, call.module, kept, call.module.size_outputs)


def _child_scope(node: Node, parent: Scope, kept: set[Scope]) -> Scope | None:
    scope = node.origin.scope
    if not scope.is_inside(parent):
        return None
    prefixes = (scope.prefix(end) for end in range(len(parent) + 1, len(scope) + 1))
    return next((prefix for prefix in prefixes if prefix in kept), None)


def _sorted_groups(
    groups: dict[Scope | Node, list[Node]], links: Dependencies
) -> list[Scope | Node]:
    """In the original order, as far as it can be kept."""
    group_of = {node: key for key, nodes in groups.items() for node in nodes}
    keys = list(groups)
    rank = {key: at for at, key in enumerate(keys)}
    sorter: TopologicalSorter[Scope | Node] = TopologicalSorter()
    for key, nodes in groups.items():
        earlier = (group_of[other] for node in nodes for other in links.before(node))
        sorter.add(key, *(other for other in dict.fromkeys(earlier) if other != key))
    sorter.prepare()
    ready: list[int] = []
    order = []
    while sorter.is_active():
        for key in sorter.get_ready():
            heapq.heappush(ready, rank[key])
        order.append(keys[heapq.heappop(ready)])
        sorter.done(order[-1])
    return order


def _break_cycle(
    cycle: list[Scope | Node], groups: dict[Scope | Node, list[Node]], kept: set[Scope]
) -> None:
    """A module can't be a function if something outside runs in the middle of it."""
    scopes = list(dict.fromkeys(key for key in cycle if not isinstance(key, Node)))
    strays = [key for key in cycle if isinstance(key, Node)]
    if len(scopes) == 1 and all(has_path(node) or not holds_state(node) for node in strays):
        for node in strays:
            move(node, scopes[0])
    else:
        kept.remove(max(scopes, key=lambda scope: len(groups[scope])))
