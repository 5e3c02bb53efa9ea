"""Learn which sizes a graph can take, by translating it with them and seeing if that fails.

A Reshape means one thing for ordinary sizes, and may mean another where one is zero or where two
axes of one name differ. Mostly a later node can't run then, and the plain reading is the only one.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TypeAlias

from unonnx.codegen.ir import dims
from unonnx.codegen.ir.dims import Atom, Dim
from unonnx.codegen.ir.emptiness import may_be_empty, rule_out_empty
from unonnx.codegen.ir.graph import Invalid, Unsupported, Value

Inputs: TypeAlias = Mapping[str, Value]

# A trial that doesn't fail costs a walk over the whole graph.
_MOST_TRIALS = 16


class AxesJoined(Exception):
    """Two axes of the inputs have become one symbol, so the translation has to begin again."""


class Trials:
    def __init__(self, inputs: Inputs, translate: Callable[[Inputs], object] | None) -> None:
        """Without `translate` nothing is tried, as within a trial."""
        self._inputs, self._translate = inputs, translate
        self._outcomes: dict[frozenset[tuple[Atom, int]], bool] = {}

    def try_at_zero(self, size: Dim) -> None:
        """Rule out an empty axis of an input in `size`, if the graph can't run with it."""
        for axis in self._axes(size):
            if may_be_empty(size) and axis.low == 0 and self._fails({axis: 0}):
                rule_out_empty(axis.dim)

    def try_apart(self, size: Dim, other: Dim) -> None:
        """Join axes of one name in the two, unless the graph can run with one of them at 1."""
        for a in self._axes(size):
            for b in self._axes(other):
                is_twin = a is not b and dims.same_label(a.dim, b.dim)
                if is_twin and self._fails({a: 1, b: 2}) and self._fails({a: 2, b: 1}):
                    first, second = sorted((a, b), key=lambda axis: axis.serial)
                    for value in self._inputs.values():
                        value.shape = tuple(
                            first.dim if n == second.dim else n for n in value.shape
                        )
                    raise AxesJoined

    def _axes(self, size: Dim) -> list[Atom]:
        axes = (symbol for symbol in dims.symbols(size) if symbol.kind == "input")
        return sorted(axes, key=lambda axis: axis.serial)

    def _fails(self, sizes: Mapping[Atom, int]) -> bool:
        """Whether the graph is sure to be invalid with these sizes, whatever the others are."""
        key = frozenset(sizes.items())
        if self._translate and key not in self._outcomes and len(self._outcomes) < _MOST_TRIALS:
            try:
                self._translate(self._inputs_with(sizes))
                self._outcomes[key] = False
            except Unsupported as error:
                self._outcomes[key] = isinstance(error, Invalid)
        return self._outcomes.get(key, False)

    def _inputs_with(self, sizes: Mapping[Atom, int]) -> Inputs:
        """With symbols of their own, since what a trial learns of those holds only within it."""
        shapes = (size for value in self._inputs.values() for size in value.shape)
        others = dict.fromkeys(axis for size in shapes for axis in dims.atoms(size))
        new: dict[Dim, Dim] = {
            axis.dim: dims.axis_size(axis.label) for axis in others if axis.kind == "input"
        }
        new |= {axis.dim: size for axis, size in sizes.items()}
        return {
            name: replace(value, shape=tuple(new.get(size, size) for size in value.shape))
            for name, value in self._inputs.items()
        }
