"""Find the nodes of two branches that are one step of one network.

Any two nodes that are `alike` can run as one, on a choice between their operands. So which ones are
paired decides only how short the result is, never what it computes.
"""

import hashlib
from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import cache
from typing import NamedTuple

from unonnx.codegen.ir import dims
from unonnx.codegen.ir.builder import host_array
from unonnx.codegen.ir.dims import Formula
from unonnx.codegen.ir.graph import Block, Constant, Node, Value, new_symbols
from unonnx.codegen.passes.merging.weights import is_trained

# The one operand that may be missing on one side: a step of one token needs no causal mask.
_OPTIONAL = ("attention", 3)


class Pair(NamedTuple):
    then: Node
    otherwise: Node

    def operands(self) -> Iterator[tuple[Value | None, Value | None]]:
        return zip(self.then.inputs, self.otherwise.inputs, strict=True)


class Pairing:
    def __init__(self, then: Block, otherwise: Block) -> None:
        self.blocks = then, otherwise
        self.pairs: dict[Pair, None] = {}
        self._inner = {*then.nodes, *otherwise.nodes}
        self._digest = cache(_digest)
        self._prints: dict[Hashable, int] = {}
        # The nodes that read a weight, or follow one that does. Each runs only once.
        self._deep: set[Node] = set()
        self._taken: set[Node] = set()
        ours, theirs = map(self._by_fingerprint, self.blocks)
        for fingerprint, nodes in ours.items():
            if len(nodes) == len(theirs[fingerprint]):
                for a, b in zip(nodes, theirs[fingerprint], strict=True):
                    self._try(Pair(a, b))
        self._follow_operands()

    @property
    def joins_weights(self) -> bool:
        return any(is_trained(value) for pair in self.pairs for value in pair.then.inputs)

    def is_same(self, a: Value, b: Value) -> bool:
        """Each branch has its own copy of the constants that are written in it."""
        if a is b or not (a.is_stored and b.is_stored):
            return a is b
        assert a.constant and b.constant
        if (a.dtype, a.shape, a.is_weight) != (b.dtype, b.shape, b.is_weight):
            return False
        is_one_weight = not a.is_weight or a.constant.name == b.constant.name
        return is_one_weight and self._digest(a.constant) == self._digest(b.constant)

    def _by_fingerprint(self, block: Block) -> dict[int, list[Node]]:
        """Equal for nodes that do the same, sizes aside, to the results of the same layers."""
        prints: dict[Node, int] = {}
        found: dict[int, list[Node]] = defaultdict(list)
        for node in block.nodes:
            makers = [value.producer if value else None for value in node.inputs]
            origins: list[Hashable]
            if weights := [value for value in node.operands if is_trained(value)]:
                origins = [(x.constant.name * x.is_weight, x.shape) for x in weights if x.constant]
                self._deep.add(node)
            elif self._deep.intersection(makers):
                origins = [prints[maker] if maker in self._deep else None for maker in makers]
                self._deep.add(node)
            else:
                origins = [prints.get(x.producer or node, x.is_free or x) for x in node.operands]
            ranks = tuple(value.rank for value in node.outputs)
            key = (
                node.op,
                tuple(node.origin.scope.labels()),
                node.attrs.get("perm"),
                ranks,
                *origins,
            )
            prints[node] = self._prints.setdefault(key, len(self._prints) + 2)
            found[prints[node]].append(node)
        return found

    def _follow_operands(self) -> None:
        """What makes the operands of a pair is paired too, as far back as it is alike."""
        pending = [*zip(*(block.outputs for block in self.blocks), strict=True)]
        pending += [(a, b) for pair in self.pairs for a, b in pair.operands() if a and b]
        while pending:
            if pair := next(filter(self._try, self._candidates(*pending.pop())), None):
                pending += [(x, y) for x, y in pair.operands() if x and y]

    def _candidates(self, a: Value, b: Value) -> Iterator[Pair]:
        """What makes the two, or else what does before one side adds something, such as a mask."""
        if not (a.producer and b.producer):
            return
        yield Pair(a.producer, b.producer)
        for x, y in ((_before_sum(a.producer), b.producer), (a.producer, _before_sum(b.producer))):
            if x and y and x.op == y.op == "matmul" and x.origin.scope == y.origin.scope:
                yield Pair(x, y)

    def _try(self, pair: Pair) -> bool:
        if pair in self.pairs or not self._inner.issuperset(pair):
            return False
        if self._taken.intersection(pair) or not self._are_alike(*pair):
            return False
        self.pairs[pair] = None
        # One range of positions may be the queries' and the keys', where the other side has two.
        self._taken.update(node for node in pair if node in self._deep or new_symbols(node))
        return True

    def _are_alike(self, a: Node, b: Node) -> bool:
        if (a.op, len(a.inputs), len(a.outputs)) != (b.op, len(b.inputs), len(b.outputs)):
            return False
        if a.blocks or a.attrs.keys() != b.attrs.keys():
            return False
        brought = [[(s.kind, s.low, s.high) for s in new_symbols(node)] for node in (a, b)]
        return (
            brought[0] == brought[1]
            and all(_differ_in_sizes_only(a.attrs[key], b.attrs[key]) for key in a.attrs)
            and all(map(_have_one_type, a.outputs, b.outputs))
            and all(
                self._can_choose(x, y) if x and y else x is y or (a.op, at) == _OPTIONAL
                for at, (x, y) in enumerate(Pair(a, b).operands())
            )
        )

    def _can_choose(self, a: Value, b: Value) -> bool:
        """Operators may rely on a stored operand being stored."""
        if self.is_same(a, b) or are_host_integers(a, b):
            return True
        return _have_one_type(a, b) and not (a.is_stored or b.is_stored)


def _before_sum(node: Node) -> Node | None:
    return node.operands[0].producer if node.op == "add" else None


def are_host_integers(a: Value, b: Value) -> bool:
    if (a.dtype, a.shape) != (b.dtype, b.shape) or not (a.is_free and b.is_free):
        return False
    is_dynamic = a.sizes is not None or b.sizes is not None
    return is_dynamic and host_array(a) is not None and host_array(b) is not None


def _digest(constant: Constant) -> bytes:
    return hashlib.sha256(constant.load().tobytes()).digest()


def _have_one_type(a: Value, b: Value) -> bool:
    is_tensor = not (a.is_list or b.is_list)
    return is_tensor and a.dtype == b.dtype and _differ_in_sizes_only(a.shape, b.shape)


def _differ_in_sizes_only(a: object, b: object) -> bool:
    """Two fixed numbers may be axes, which can't be chosen at run time."""
    if isinstance(a, Formula) or isinstance(b, Formula):
        return isinstance(a, dims.Dim) and isinstance(b, dims.Dim)
    if type(a) is type(b) is tuple:
        return len(a) == len(b) and all(map(_differ_in_sizes_only, a, b))
    return a == b
