"""Decide what a merged branch consists of, and in which order it runs. Nothing is changed here."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import TypeAlias, TypeVar

from unonnx.codegen.ir import dims
from unonnx.codegen.ir.dims import Atom
from unonnx.codegen.ir.graph import Node, Value, new_symbols, node_formulas, value_formulas
from unonnx.codegen.ir.scopes import Scope
from unonnx.codegen.passes.merging.pairing import Pair, Pairing, are_host_integers

# A value of each branch. None where that branch has no use for one.
Ends: TypeAlias = tuple[Value | None, Value | None]
T = TypeVar("T")


class Tangled(Exception):
    """The branches can't be merged, as when they run the same layers in different orders."""


@dataclass(eq=False)
class Fork:
    """An `if` that remains: its results, and the nodes that only one branch runs for them."""

    ends: list[Ends]
    scope: Scope
    nodes: list[Node] = field(default_factory=list)


# A node on its own is a check that only one branch makes.
Step: TypeAlias = Pair | Fork | Node


class Plan:
    def __init__(self, pairing: Pairing) -> None:
        """Raises `Tangled`."""
        self.pairing = pairing
        then, otherwise = pairing.blocks
        self.sides = {node: side for side in (0, 1) for node in pairing.blocks[side].nodes}
        self._places = {n: at for block in pairing.blocks for at, n in enumerate(block.nodes)}
        self._pairs: dict[Node, Pair] = {}
        for pair in pairing.pairs:
            for node in pair:
                self._pairs.setdefault(node, pair)
        self._givers = self._symbol_givers()
        # The forks that hand a value of one branch to several others.
        self._hoisted: dict[Node, Fork] = {}
        self._forks: dict[Ends, Fork] = {}
        self._readers: dict[Ends, list[Scope]] = defaultdict(list)
        checks = [node for node in self.sides if node.op == "require"]
        self._checks = [self._pairs.get(node, node) for node in checks]
        self._live = self._explore(list(zip(then.outputs, otherwise.outputs, strict=True)))
        self._gather_forks()
        self._place_lone_nodes()
        roots: list[Step] = [*self._live, *dict.fromkeys(self._forks.values()), *self._checks]
        needs = {step: list(self._needs(step)) for step in roots}
        self.steps = _in_order(needs, {step: self._place(step) for step in roots})

    def pair_of(self, ends: Ends) -> Pair | None:
        """The pair that has these two values as one result."""
        a, b = ends
        if not (a and b and a.producer and b.producer):
            return None
        pair = Pair(a.producer, b.producer)
        is_paired = pair in self.pairing.pairs
        return (
            pair if is_paired and pair.then.outputs.index(a) == pair[1].outputs.index(b) else None
        )

    def ends_of(self, value: Value) -> Ends | None:
        """For a node of one branch: the merged value that stands for `value`, if there is one."""
        node = value.producer
        if node is None or node not in self.sides:
            return None
        if pair := self._pairs.get(node):
            at = node.outputs.index(value)
            return pair.then.outputs[at], pair.otherwise.outputs[at]
        if node in self._hoisted:
            return (None, value) if self.sides[node] else (value, None)
        return None

    def _symbol_givers(self) -> dict[Atom, Pair]:
        givers = {}
        for node in self.sides:
            for symbol in new_symbols(node):
                if node not in self._pairs:
                    raise Tangled  # The other branch would have nothing to put in its place.
                givers[symbol] = self._pairs[node]
        return givers

    def _is_choice(self, ends: Ends) -> bool:
        a, b = ends
        if a and b:
            return not (self.pairing.is_same(a, b) or are_host_integers(a, b) or self.pair_of(ends))
        return a is not b

    def _explore(self, outputs: list[Ends]) -> list[Pair]:
        """The pairs that the results need. It notes every choice on the way, and who reads it."""
        live: dict[Pair, None] = {}
        lone: set[Node] = set()

        def visit(ends: Ends, reader: Node | None) -> None:
            if self._is_choice(ends):
                self._readers[ends] += [reader.origin.scope.without_functions()] if reader else []
                pending.extend(value.producer for value in ends if value)
            elif pair := self.pair_of(ends):
                pending.append(pair)

        pending: list[Pair | Node | None] = [*self._givers.values(), *self._checks]
        for ends in outputs:
            visit(ends, None)
        while pending:
            item = pending.pop()
            if isinstance(item, Pair):
                if item not in live:
                    live[item] = None
                    for ends in item.operands():
                        visit(ends, item.then)
            elif item in self._pairs:
                pending.append(self._pairs[item])
            elif item and item in self.sides and item not in lone:
                lone.add(item)
                pending += [value.producer for value in item.reads()]
        return list(live)

    def _gather_forks(self) -> None:
        """Choices in one module share an `if`, unless one of them needs another."""
        needs: dict[Pair | Node | Ends, list[Pair | Node | Ends]] = {}
        for pair in self._live:
            needs[pair] = [self.pair_of(e) or e for e in pair.operands() if self._is_inner(e)]
        for ends in self._readers:
            needs[ends] = [self._maker(value) for value in ends if value and self._is_own(value)]
        for node in self.sides:
            if node not in self._pairs:
                needs[node] = [self._maker(value) for value in node.reads() if self._is_own(value)]
        places = {item: self._place(item) for item in needs}
        order = _in_order({k: [x for x in v if x in needs] for k, v in needs.items()}, places)
        latest: dict[Scope, tuple[Fork, int]] = {}
        # For each item, a bit for every fork that has to run before it.
        after: dict[object, int] = defaultdict(int)
        for count, item in enumerate(order):
            for need in needs[item]:
                after[item] |= after[need]
            if isinstance(item, Pair | Node):
                continue
            scope = self._home(item)
            if scope not in latest or after[item] & latest[scope][1]:
                latest[scope] = Fork([], scope), 1 << count
            self._forks[item], bit = latest[scope]
            self._forks[item].ends.append(item)
            after[item] |= bit
        for fork in dict.fromkeys(self._forks.values()):  # What is only returned comes last.
            fork.ends.sort(key=lambda ends: not self._readers[ends])

    def _is_inner(self, ends: Ends) -> bool:
        return self._is_choice(ends) or self.pair_of(ends) is not None

    def _is_own(self, value: Value) -> bool:
        return value.producer in self.sides

    def _maker(self, value: Value) -> Pair | Node:
        assert value.producer
        return self._pairs.get(value.producer, value.producer)

    def _home(self, ends: Ends) -> Scope:
        makers = [value.producer for value in ends if value and self._is_own(value)]
        scopes = [node.origin.scope.without_functions() for node in makers if node]
        return Scope.common([*scopes, *self._readers[ends]])

    def _place_lone_nodes(self) -> None:
        """A node of one branch runs in the fork that reads it, or before them if several do."""
        readers: dict[Value, dict[Fork, None]] = defaultdict(dict)
        for ends, fork in self._forks.items():
            for value in filter(None, ends):
                readers[value][fork] = None
        for node in reversed(self.sides):
            forks = list({fork: None for value in node.outputs for fork in readers[value]})
            if node in self._pairs or not forks:
                continue
            if len(forks) > 1:
                if any(value.is_list for value in node.outputs):
                    raise Tangled
                scopes = [node.origin.scope.without_functions(), *(fork.scope for fork in forks)]
                fork = self._hoisted[node] = Fork([], Scope.common(scopes))
                for value in node.outputs:
                    if readers[value]:
                        fork.ends.append((None, value) if self.sides[node] else (value, None))
                        self._forks[fork.ends[-1]] = fork
                forks = [fork]
            forks[0].nodes.insert(0, node)
            for value in node.reads():
                readers[value][forks[0]] = None

    def _needs(self, step: Step) -> Iterator[Step]:
        if isinstance(step, Pair):
            nodes, values = list(step), [x for ends in step.operands() for x in ends if x]
            for ends in filter(self._is_inner, step.operands()):
                yield self.pair_of(ends) or self._forks[ends]
        elif isinstance(step, Fork):
            nodes = [inner for node in step.nodes for inner in node.walk()]
            values = [value for ends in step.ends for value in ends if value]
            for value in (*values, *(value for node in step.nodes for value in node.reads())):
                if (merged := self.ends_of(value)) and value.producer not in step.nodes:
                    yield self.pair_of(merged) or self._forks[merged]
        else:
            nodes, values = [step], []
        sizes = [size for node in nodes for size in node_formulas(node)]
        sizes += [size for value in values for size in value_formulas(value)]
        for symbol in {symbol for size in sizes for symbol in dims.symbols(size)}:
            if symbol in self._givers and self._givers[symbol] != step:
                yield self._givers[symbol]

    def _place(self, step: Step | Ends) -> int:
        """Where it stood in its branch."""
        if isinstance(step, Pair | Node):
            return self._places[step.then if isinstance(step, Pair) else step]
        if isinstance(step, Fork):
            return min(map(self._place, step.ends))
        makers = [value.producer for value in step if value and value.producer]
        return next((self._places[node] for node in makers if node in self.sides), 0)


def _in_order(needs: Mapping[T, Sequence[T]], places: Mapping[T, int]) -> list[T]:
    """Each after what it needs, and otherwise by its place."""
    items = sorted(needs, key=places.__getitem__)
    ranks = {item: at for at, item in enumerate(items)}
    sorter = TopologicalSorter(needs)
    try:
        sorter.prepare()
    except CycleError as error:
        raise Tangled from error
    ready: list[int] = []
    order: list[T] = []
    while sorter.is_active():
        for item in sorter.get_ready():
            heapq.heappush(ready, ranks[item])
        order.append(items[heapq.heappop(ready)])
        sorter.done(order[-1])
    return order
