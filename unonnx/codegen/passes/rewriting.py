"""Apply rules to every node of a graph, in one walk."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import TypeAlias

from unonnx.codegen.ir.builder import building
from unonnx.codegen.ir.graph import Block, Node, Value

Replacement: TypeAlias = Value | Sequence[Value] | None
# Builds what replaces a node's results, or returns None to keep the node.
Rule: TypeAlias = Callable[[Node], Replacement]
Rules: TypeAlias = Mapping[str, Sequence[Rule]]

_uses: ContextVar[Counter[Value]] = ContextVar("uses")


def count_uses(block: Block) -> Counter[Value]:
    uses = Counter(block.outputs)
    for node in block.walk():
        uses.update(node.operands)
        for inner in node.blocks:
            uses.update(inner.outputs)
    return uses


def used_once(value: Value) -> bool:
    """For rules: whether one node alone reads `value`, so that merging the two repeats no work."""
    return _uses.get()[value] <= 1


def rewrite(block: Block, rule: Rule) -> bool:
    """Returns whether anything changed. Replaced nodes' operands may be left dead."""
    token = _uses.set(count_uses(block))
    try:
        return _rewrite(block, rule, {})
    finally:
        _uses.reset(token)


def first_match(*tables: Rules) -> Rule:
    def apply(node: Node) -> Replacement:
        rules = (rule for table in tables for rule in table.get(node.op, ()))
        return next((new for rule in rules if (new := rule(node)) is not None), None)

    return apply


def _rewrite(block: Block, rule: Rule, replaced: dict[Value, Value]) -> bool:
    nodes, block.nodes = block.nodes, []
    changed = False
    with building(block) as at:
        for node in nodes:
            node.inputs = [value and replaced.get(value, value) for value in node.inputs]
            for inner in node.blocks:
                changed |= _rewrite(inner, rule, replaced)
            at.origin = node.origin
            start = len(block.nodes)
            result = rule(node)
            if result is None:
                del block.nodes[start:]
                block.nodes.append(node)
                continue
            changed = True
            made = set(block.nodes[start:])
            values = [result] if isinstance(result, Value) else result
            for old, new in zip(node.outputs, values, strict=True):
                assert (old.dtype, old.rank) == (new.dtype, new.rank), f"a rule broke {node.op}"
                replaced[old] = new
                _uses.get()[new] += _uses.get()[old] - (new in node.inputs)
                if new.producer in made:
                    # Later nodes speak of the old value's sizes, so the new one must offer them.
                    # A branch that takes the place of its `if` has results that no node reads.
                    new.name, new.shape = old.name, new.shape if node.blocks else old.shape
    block.outputs = [replaced.get(value, value) for value in block.outputs]
    return changed


def read_instead(block: Block, values: Mapping[Value, Value]) -> None:
    """Change what the nodes and the blocks' ends read. Whatever made the old values stays."""
    for node in block.walk():
        node.inputs = [value and values.get(value, value) for value in node.inputs]
    for inner in block.with_nested():
        inner.outputs = [values.get(value, value) for value in inner.outputs]


def made_by(value: Value | None, *ops: str) -> Node | None:
    """The node that makes `value`, if it is one of `ops`."""
    node = value.producer if value else None
    return node if node and node.op in ops else None
