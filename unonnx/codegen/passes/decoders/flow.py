"""Where values go and where they come from, through branches too."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from unonnx.codegen.ir.graph import Block, Node, Value

# Operators whose result only holds elements of their operands.
MOVES = {"cast", "concat", "expand", "index", "reshape", "same", "slice", "split", "stack"}
MOVES |= {"squeeze_all", "subscript", "tile", "transpose"}


class Flow:
    def __init__(self, body: Block) -> None:
        self.readers: dict[Value, list[Node]] = defaultdict(list)
        self._handed_on: dict[Value, list[Value]] = defaultdict(list)
        for node in body.walk():
            for value in node.operands:
                self.readers[value].append(node)
            for block in node.blocks if node.op == "if" else ():
                for inner, outer in zip(block.outputs, node.outputs, strict=True):
                    self._handed_on[inner].append(outer)

    def reach(self, starts: Iterable[Value], passes: Callable[[Node], bool]) -> set[Value]:
        """`starts`, and all that is made of them by nodes that they pass."""
        reached = set(starts)
        pending = list(reached)
        while pending:
            value = pending.pop()
            made = (x for node in self.readers[value] if passes(node) for x in node.outputs)
            new = {*made, *self._handed_on[value]} - reached
            reached |= new
            pending += new
        return reached

    def reading(self, values: Iterable[Value]) -> set[Node]:
        return {node for value in values for node in self.readers[value]}
