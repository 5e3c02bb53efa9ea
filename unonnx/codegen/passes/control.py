"""Drop what branches, loops and recurrent layers give or carry to no purpose."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TypeVar

from unonnx.codegen.ir import dims
from unonnx.codegen.ir.dims import Atom, Dim
from unonnx.codegen.ir.dtypes import BOOL
from unonnx.codegen.ir.graph import Block, Node, Value, formulas, node_formulas, value_formulas
from unonnx.codegen.ir.ops.recurrent import GATES
from unonnx.codegen.passes.cleanup import drop_dead_nodes
from unonnx.codegen.passes.rewriting import count_uses

T = TypeVar("T")


def prune_control(body: Block) -> None:
    """Also drops dead nodes, since each kind of waste keeps the other alive."""
    drop_dead_nodes(body)
    nodes = [node for node in body.walk() if node.op in ("if", "loop", *GATES)]
    if not nodes:
        return
    live = _Liveness(body).values
    for node in nodes:
        if node.op in GATES:
            if live.isdisjoint(node.outputs[1:]):
                del node.outputs[1:]
            continue
        carried = node.blocks[0].inputs
        slots = [
            at
            for at, value in enumerate(node.outputs)
            if value in live or (at < len(carried) and carried[at] in live)
        ]
        _keep_slots(node, slots)
    drop_dead_nodes(body)
    for node in nodes:
        if node.op == "loop":
            _append_in_place(node)
    _test_tensors_directly(body)
    drop_dead_nodes(body)


def _keep_slots(node: Node, slots: list[int]) -> None:
    def kept(items: Sequence[T]) -> list[T]:
        return [items[at] for at in slots if at < len(items)]

    node.outputs = kept(node.outputs)
    node.inputs = kept(node.inputs) if node.op == "loop" else node.inputs
    for block in node.blocks:
        block.inputs, block.outputs = kept(block.inputs), kept(block.outputs)


def _append_in_place(loop: Node) -> None:
    """A list that starts empty and only gains an item each step need not be copied each step."""
    (block,) = loop.blocks
    uses = count_uses(block)
    for at in reversed(range(len(block.inputs))):
        start, update = loop.operands[at].producer, block.outputs[at].producer
        if not (start and start.op == "make_list" and not start.inputs and update):
            continue
        is_append = update.op == "list_insert" and update.attrs["position"] is None
        is_unread = uses[block.inputs[at]] == uses[update.output] == 1
        if is_append and is_unread and update.inputs[0] is block.inputs[at]:
            del loop.inputs[at], block.inputs[at], block.outputs[at]
            block.outputs.append(update.operands[1])
            loop.outputs.append(loop.outputs.pop(at))


def _test_tensors_directly(body: Block) -> None:
    """An `if` takes a bool tensor as its operand when nothing else needs that as a number."""
    nodes = list(body.walk())
    needed = [*(formula for node in nodes for formula in node_formulas(node))]
    needed += [formula for value in body.outputs for formula in value_formulas(value)]
    uses: Counter[Dim] = Counter(
        symbol.dim for formula in needed for symbol in dims.symbols(formula)
    )
    flags = {
        node.attrs["defines"][0]: node.operands[0]
        for node in nodes
        if node.op == "read_ints" and node.operands[0].dtype == BOOL and node.operands[0].size == 1
    }
    for node in nodes:
        flag = node.attrs["condition"] if node.op == "if" and not node.inputs else 0
        if flag in flags and uses[flag] == 1:
            node.inputs, node.attrs = [flags[flag]], {}


class _Liveness:
    """The values that the outputs depend on, for their elements or for a size that they bring."""

    def __init__(self, body: Block) -> None:
        self.values: set[Value] = set()
        self._nodes: set[Node] = set()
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
            elif isinstance(item, Node) and item not in self._nodes:
                self._nodes.add(item)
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
