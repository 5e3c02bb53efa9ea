"""A target's table of core operators."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from typing import Generic, TypeVar

from unonnx.codegen.emit.writer import Writer
from unonnx.codegen.ir.graph import Node
from unonnx.codegen.passes.rewriting import Replacement, Rule, first_match
from unonnx.codegen.source.code import Code, code

W = TypeVar("W", bound=Writer)
Emitter = Callable[[W, Node], Code]
Condition = Callable[[Node], object]


def _always(node: Node) -> bool:
    return True


def _register(table: dict[str, list[Rule]], ops: tuple[str, ...], rule: Rule) -> Rule:
    for op in ops:
        table[op].append(rule)
    return rule


class Emitters(Generic[W]):
    """Of the emitters for an operator, the first that accepts a node writes it."""

    def __init__(self, *families: "Emitters[W]") -> None:
        """An empty table, or one that joins others in this order."""
        self._emitters: dict[str, list[tuple[Condition, Emitter[W]]]] = defaultdict(list)
        self._lowerings: dict[str, list[Rule]] = defaultdict(list)
        self._guards: dict[str, list[Rule]] = defaultdict(list)
        for family in families:
            for op, emitters in family._emitters.items():
                self._emitters[op] += emitters
            for op, rules in family._lowerings.items():
                self._lowerings[op] += rules
            for op, rules in family._guards.items():
                self._guards[op] += rules

    def emits(self, *ops: str, when: Condition = _always) -> Callable[[Emitter[W]], Emitter[W]]:
        """Register a function that writes the expression for the nodes that `when` accepts."""

        def register(emitter: Emitter[W]) -> Emitter[W]:
            for op in ops:
                self._emitters[op].append((when, emitter))
            return emitter

        return register

    def rows(self, templates: Mapping[str, str], when: Condition = _always) -> None:
        """Register operators that are a template over their tensor operands."""
        for op in templates:
            self.emits(op, when=when)(
                lambda w, node: code(templates[node.op], *map(w.use, node.operands))
            )

    def lowers(self, *ops: str) -> Callable[[Rule], Rule]:
        """Register a rewrite into other core operators that this target alone needs."""
        return partial(_register, self._lowerings, ops)

    def guards(self, *ops: str) -> Callable[[Rule], Rule]:
        """Register a rule that keeps empty tensors from an operator. It is applied only once."""
        return partial(_register, self._guards, ops)

    def find(self, node: Node) -> Emitter[W] | None:
        return next((emit for when, emit in self._emitters[node.op] if when(node)), None)

    def write(self, w: W, node: Node) -> Code:
        emitter = self.find(node)
        assert emitter, f"{node.op} was not legalised"
        return emitter(w, node)

    def lower(self, node: Node) -> Replacement:
        return first_match(self._lowerings)(node)

    def guard(self, node: Node) -> Replacement:
        return first_match(self._guards)(node)
