"""Find what the outputs depend on, and drop the rest."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from unonnx.codegen.ir import dims
from unonnx.codegen.ir.dims import Atom, Dim
from unonnx.codegen.ir.graph import Block, Node, Value, formulas, value_formulas
from unonnx.codegen.ir.ops.recurrent import GATES

T = TypeVar("T")


def drop_dead(body: Block) -> None:
    """Dead nodes, and what branches, loops and recurrent layers give or carry to no purpose."""
    live = _Liveness(body)
    for block in body.with_nested():
        block.nodes = [node for node in block.nodes if node in live.nodes]
    for node in body.walk():
        if node.op in GATES and live.values.isdisjoint(node.outputs[1:]):
            del node.outputs[1:]
        elif node.blocks:
            _keep_live_slots(node, live.values)


def _keep_live_slots(node: Node, live: set[Value]) -> None:
    carried = node.blocks[0].inputs
    slots = [
        at
        for at, value in enumerate(node.outputs)
        if value in live or (at < len(carried) and carried[at] in live)
    ]

    def kept(items: Sequence[T]) -> list[T]:
        return [items[at] for at in slots if at < len(items)]

    node.outputs = kept(node.outputs)
    node.inputs = kept(node.inputs) if node.op == "loop" else node.inputs
    for block in node.blocks:
        block.inputs, block.outputs = kept(block.inputs), kept(block.outputs)


class _Liveness:
    """The values that the outputs depend on, for their elements or for a size that they bring."""

    def __init__(self, body: Block) -> None:
        self.values: set[Value] = set()
        self.nodes: set[Node] = set()
        self._owners: dict[Node, Node] = {}
        # For a result of a branch or loop, or a carried value: what it is a copy of.
        self._copies: dict[Value, list[Value | Node]] = {}
        self._sources: dict[Atom, Value | Node] = {}
        for node in body.walk():
            self._index(node)
        pending: list[Value | Node] = [node for node in body.walk() if node.op == "require"]
        pending += body.outputs
        while pending:
            item = pending.pop()
            if isinstance(item, Value) and item not in self.values:
                self.values.add(item)
                pending += self._needs_of_value(item)
            elif isinstance(item, Node) and item not in self.nodes:
                self.nodes.add(item)
                pending += self._needs_of_node(item)

    def _index(self, node: Node) -> None:
        carried = [value for block in node.blocks for value in block.inputs]
        for block in node.blocks:
            self._owners.update(dict.fromkeys(block.nodes, node))
        for at, value in enumerate(node.outputs if node.blocks else ()):
            self._copies[value] = [node, *(block.outputs[at] for block in node.blocks)]
            if at < len(carried):
                self._copies[value].append(node.operands[at])
                self._copies[carried[at]] = self._copies[value]
        offers: list[tuple[object, Value | Node]] = [(node.attrs.get("defines"), node)]
        offers += [(value.shape, value) for value in (*node.outputs, *carried) if not value.is_list]
        for sizes, source in offers:
            for formula in formulas(sizes):
                atom = dims.as_atom(formula)
                if atom and not atom.args and atom.kind != "input":
                    self._sources.setdefault(atom, source)

    def _givers(self, sizes: Iterable[Dim]) -> list[Value | Node]:
        symbols = (symbol for size in sizes for symbol in dims.symbols(size))
        return [self._sources[symbol] for symbol in symbols if symbol in self._sources]

    def _needs_of_value(self, value: Value) -> list[Value | Node]:
        if value in self._copies:
            return self._copies[value]
        return [value.producer] if value.producer else self._givers(value_formulas(value))

    def _needs_of_node(self, node: Node) -> list[Value | Node]:
        needs = self._givers(formulas([v for key, v in node.attrs.items() if key != "defines"]))
        needs += [self._owners[node]] if node in self._owners else []
        if node.op == "loop":
            return needs + node.blocks[0].inputs[: node.attrs["conditional"]]
        return needs + node.operands
