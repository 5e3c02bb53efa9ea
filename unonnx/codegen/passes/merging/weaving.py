"""Carry out a plan: put its steps in the place of the `if`."""

from dataclasses import replace

import numpy as np

from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.builder import add_node, building, cursor, host_array
from unonnx.codegen.ir.dims import Atom, Dim
from unonnx.codegen.ir.dtypes import BOOL
from unonnx.codegen.ir.graph import Block, Node, Origin, Value, new_symbols
from unonnx.codegen.passes.merging.pairing import Pair, are_host_integers
from unonnx.codegen.passes.merging.planning import Ends, Fork, Plan
from unonnx.codegen.passes.merging.sizes import Sizes
from unonnx.codegen.passes.rewriting import read_instead
from unonnx.codegen.passes.substitution import Substitution


def weave(plan: Plan, node: Node, block: Block, body: Block) -> None:
    """`node` stands in `block`, which is `body` or lies inside it."""
    with building(Block()) as at:
        at.origin = node.origin
        weaver = _Weaver(plan, _condition(node), node.origin)
        for step in plan.steps:
            weaver.write(step)
        ends = zip(*(branch.outputs for branch in node.blocks), strict=True)
        results = dict(zip(node.outputs, map(weaver.merged, ends), strict=True))
    place = block.nodes.index(node)
    block.nodes[place : place + 1] = at.block.nodes
    _replace(body, results, new_symbols(node), set(at.block.nodes))


def _condition(node: Node) -> Dim:
    """It is read once, and not by every layer."""
    if not node.inputs:
        return node.attrs["condition"]  # type: ignore[no-any-return]
    (flag,) = node.operands
    condition = dims.unknown_flag(flag.name.removesuffix("_branch"))
    add_node("read_ints", [flag], [], defines=(condition,))
    return condition


def _replace(
    body: Block, results: dict[Value, Value], symbols: list[Atom], woven: set[Node]
) -> None:
    """Later nodes speak of the results of the `if`, and of the sizes that it gave them."""
    sizes: dict[Atom, Dim] = {}
    for old, new in results.items():
        new.name = old.name if new.producer in woven else new.name
        for before, after in zip(old.shape, new.shape, strict=True):
            if (atom := dims.as_atom(before)) and atom in symbols:
                sizes[atom] = after
    read_instead(body, results)
    Substitution(sizes).apply_to_block(body)


class _Weaver:
    def __init__(self, plan: Plan, condition: Dim, origin: Origin) -> None:
        renamed: dict[Atom, Dim] = {
            theirs: ours.dim
            for pair in plan.pairing.pairs
            for ours, theirs in zip(*map(new_symbols, pair), strict=True)
        }
        self._plan, self._origin = plan, origin
        self._sizes = Sizes(condition, renamed)
        self._values: dict[Ends, Value] = {}

    def merged(self, ends: Ends) -> Value:
        a, b = ends
        if ends in self._values:
            return self._values[ends]
        assert a and b
        if a.constant and b.constant and a.is_weight and a.constant.load is not b.constant.load:
            a.constant.copies.append(b.constant.load)
        if a is b or not are_host_integers(a, b):
            return a
        numbers = np.frompyfunc(self._sizes.of, 2, 1)(host_array(a), host_array(b))
        return ops.from_sizes(numbers, a.dtype)

    def write(self, step: Pair | Fork | Node) -> None:
        if isinstance(step, Pair):
            self._write_pair(step)
        elif isinstance(step, Fork):
            self._write_fork(step)
        else:
            cursor().origin = step.origin
            holds = step.attrs["condition"]
            sides = (1, holds) if self._plan.sides[step] else (holds, 1)
            ops.require(self._sizes.of(*sides), step.attrs["message"])

    def _result(self, a: Value, b: Value) -> Value:
        return Value(a.dtype, self._sizes.of(a.shape, b.shape), name=a.name)

    def _write_pair(self, pair: Pair) -> None:
        a, b = pair
        cursor().origin = a.origin
        if a.op == "reshape":
            self._sizes.note_reshape(a, b)
        inputs = [self.merged(ends) if any(ends) else None for ends in pair.operands()]
        attrs = {key: self._sizes.of(item, b.attrs[key]) for key, item in a.attrs.items()}
        ends = list(zip(a.outputs, b.outputs, strict=True))
        node = add_node(a.op, inputs, [self._result(*both) for both in ends], **attrs)
        self._values.update(zip(ends, node.outputs, strict=True))

    def _write_fork(self, fork: Fork) -> None:
        cursor().origin = replace(self._origin, scope=fork.scope)
        then, otherwise = self._side(fork, 0), self._side(fork, 1)
        results = list(map(self._result, then.outputs, otherwise.outputs))
        self._sizes.rename.apply_to_block(otherwise)
        for block in (then, otherwise):
            self._connect(block)
        add_node("if", [], results, [then, otherwise], condition=self._sizes.condition)
        self._values.update(zip(fork.ends, results, strict=True))

    def _side(self, fork: Fork, side: int) -> Block:
        block = Block(nodes=[node for node in fork.nodes if self._plan.sides[node] == side])
        block.outputs = [ends[side] or _stand_in(ends[1 - side]) for ends in fork.ends]
        return block

    def _connect(self, block: Block) -> None:
        """Its nodes read the merged values now."""
        merged = {
            value: self._values[ends]
            for value in block.captures()
            if (ends := self._plan.ends_of(value))
        }
        read_instead(block, merged)


def _stand_in(value: Value | None) -> Value:
    """For the branch that has no such value. As a mask, it hides nothing."""
    assert value
    return ops.constant(np.full((1,) * value.rank, value.dtype == BOOL), value.dtype)
