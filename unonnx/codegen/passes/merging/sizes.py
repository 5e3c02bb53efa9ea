"""One formula for a size that two branches work out differently."""

import math
from collections.abc import Mapping
from typing import Any

from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.dims import Atom, Dim, Formula
from unonnx.codegen.ir.emptiness import may_be_empty
from unonnx.codegen.ir.graph import Node
from unonnx.codegen.passes.substitution import FUNCTIONS, Substitution


class _SafeDivision(Substitution):
    """A branch's sizes are now worked out for the other's inputs too, which may make one zero."""

    def _function(self, atom: Atom, args: tuple[Dim, ...]) -> Dim:
        if atom.kind in ("//", "%") and may_be_empty(divisor := args[1]):
            is_size = dims.is_nonnegative(divisor)
            safe = dims.maximum(divisor, 1) if is_size else divisor + dims.equal(divisor, 0)
            args = args[0], safe
        return super()._function(atom, args)


class Sizes:
    """`renamed` gives the symbols of the second branch as the first has them."""

    def __init__(self, condition: Dim, renamed: Mapping[Atom, Dim]) -> None:
        self.condition, self.rename = condition, Substitution(renamed)
        self.safe = _SafeDivision({})
        self._merged: dict[tuple[Dim, Dim], Dim] = {}

    def of(self, a: Any, b: Any) -> Any:
        """For shapes and attributes, in which nothing but sizes differs."""
        if type(a) is tuple:
            return tuple(map(self.of, a, b))
        is_size = isinstance(a, dims.Dim) and isinstance(b, dims.Dim) and not isinstance(a, bool)
        return self._merge(a, self.rename(b)) if is_size else a

    def note_reshape(self, a: Node, b: Node) -> None:
        """A size that both infer from their operand is inferred from the merged operand too."""
        for axis, sizes in enumerate(zip(a.output.shape, b.output.shape, strict=True)):
            key = sizes[0], self.rename(sizes[1])
            if self._is_known(*key) or not all(_is_inferred(node, axis) for node in (a, b)):
                continue
            others = self.of(*(ops.with_size(node.output.shape, axis) for node in (a, b)))
            total = dims.product(self.of(a.operands[0].shape, b.operands[0].shape))
            self._merged[key] = ops.size_left(total, others)

    def _merge(self, a: Dim, b: Dim) -> Dim:
        """What is common stays outside the choice, so that code can read it from its tensors."""
        if a == b:
            return a
        if (a, b) not in self._merged:
            common = dims.from_terms(set(dims.terms(a)) & set(dims.terms(b)))
            self._merged[a, b] = common + self._merge_rest(a - common, b - common)
        return self._merged[a, b]

    def _merge_rest(self, a: Dim, b: Dim) -> Dim:
        left, right = dims.as_atom(a), dims.as_atom(b)
        if left and right and left.kind == right.kind and left.kind in ("min", "max", ">="):
            ways = ([*zip(left.args, right.args[::step], strict=True)] for step in (1, -1))
            args = max(ways, key=lambda way: sum(self._is_known(*pair) for pair in way))
            return FUNCTIONS[left.kind](*(self._merge(*pair) for pair in args))
        factor = _common_factor(a, b)
        if factor != 1:
            return factor * self._merge(a // factor, b // factor)
        return dims.select(self.condition, self.safe(a), self.safe(b))

    def _is_known(self, a: Dim, b: Dim) -> bool:
        return a == b or (a, b) in self._merged


def _is_inferred(reshape: Node, axis: int) -> bool:
    shape, total = reshape.output.shape, reshape.operands[0].size
    others = ops.with_size(shape, axis)
    return not may_be_empty(*others) and shape[axis] == ops.size_left(total, others)


def _common_factor(a: Dim, b: Dim) -> int:
    factors = [factor for size in (a, b) for _, factor in dims.terms(size)]
    is_product = isinstance(a, Formula) and isinstance(b, Formula)
    sign = -1 if max(factors) < 0 else 1
    return sign * (math.gcd(*factors) if is_product else 1)
