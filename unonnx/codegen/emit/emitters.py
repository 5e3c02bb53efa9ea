"""A target's table of core operators."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

from unonnx.codegen.emit import control
from unonnx.codegen.emit.writer import Writer
from unonnx.codegen.ir.graph import Node
from unonnx.codegen.passes.decompose import DECOMPOSITIONS
from unonnx.codegen.passes.rewriting import Replacement, Rule, first_match
from unonnx.codegen.source.code import Code, code

W = TypeVar("W", bound=Writer)
Condition = Callable[[Node], object]


def _always(node: Node) -> bool:
    return True


class Emitters(Generic[W]):
    """A node is first offered to the lowerings, then to the emitters, then decomposed."""

    def __init__(self) -> None:
        self._emitters: dict[str, list[tuple[Condition, Callable[[W, Node], Code]]]] = defaultdict(
            list
        )
        self._lowerings: dict[str, list[Rule]] = defaultdict(list)

    def emits(
        self, *ops: str, when: Condition = _always
    ) -> Callable[[Callable[[W, Node], Code]], Callable[[W, Node], Code]]:
        """Register a function that writes the expression for the nodes that `when` accepts."""

        def register(emitter: Callable[[W, Node], Code]) -> Callable[[W, Node], Code]:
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

        def register(rule: Rule) -> Rule:
            for op in ops:
                self._lowerings[op].append(rule)
            return rule

        return register

    def find(self, node: Node) -> Callable[[W, Node], Code] | None:
        return next((emit for when, emit in self._emitters[node.op] if when(node)), None)

    def is_printable(self, node: Node) -> bool:
        return node.op in control.WRITERS or self.find(node) is not None

    def lower(self, node: Node) -> Replacement:
        lowered = first_match(self._lowerings)(node)
        if lowered is None and node.op in DECOMPOSITIONS and not self.is_printable(node):
            return DECOMPOSITIONS[node.op](node)
        return lowered
