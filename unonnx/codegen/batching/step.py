"""One node of the file's graph, on its way to running on a batch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from unonnx.codegen.batching.places import Batched, Place, spread
from unonnx.codegen.ir import ops
from unonnx.codegen.ir.builder import add_node
from unonnx.codegen.ir.dims import Dim, Shape
from unonnx.codegen.ir.graph import Node, Value


class Inseparable(Exception):
    """Why a node can't be run on several samples at once."""


@dataclass(frozen=True)
class Step:
    node: Node
    # The values that differ from sample to sample. All samples share the others.
    batched: Mapping[Value, Batched]
    batch: Dim

    def leader(self, among: Sequence[Value] = ()) -> Batched:
        """The operand whose place the others follow: the first of the greatest rank."""
        found = (self.batched[x] for x in among or self.node.operands if x in self.batched)
        return max(found, key=lambda each: len(each.sample))

    def first(self) -> Batched:
        """The first operand, of an operator whose others are weights."""
        x, *weights = self.node.operands
        if any(weight in self.batched for weight in weights):
            raise Inseparable("its weights differ from sample to sample")
        return self.batched[x]

    def at(self, x: Value, place: Place) -> Value:
        """An operand for each sample, even if they share it."""
        each = self.batched[x].moved(place) if x in self.batched else spread(x, place, self.batch)
        return each.value

    def stretched(self, x: Value, sample: Shape, place: Place) -> Value:
        """As `at`, after broadcasting `x` to `sample`."""
        if x not in self.batched:
            return spread(ops.expand(x, sample), place, self.batch).value
        each = self.batched[x].with_rank(len(sample))
        fits = place.is_new or each.sample[place.axis] == sample[place.axis]
        start = place if fits else Place(place.axis, is_new=True)
        wide = ops.stretch(each.moved(start).value, start.shape(sample, self.batch))
        return Batched(wide, sample, start, self.batch).moved(place).value

    def again(
        self, inputs: Sequence[Value | None], *places: Place, **changed: Any
    ) -> list[Batched]:
        """The same operator on `inputs`, and then on any operands that they leave out.

        The last of `places` is that of all remaining results.
        """
        node, results = self.node, []
        for at, old in enumerate(node.outputs):
            place = places[min(at, len(places) - 1)]
            value = Value(old.dtype, place.shape(old.shape, self.batch))
            results.append(Batched(value, old.shape, place, self.batch))
        operands = [*inputs, *node.inputs[len(inputs) :]]
        add_node(node.op, operands, [each.value for each in results], **node.attrs | changed)
        return results

    def result(self, value: Value, place: Place) -> list[Batched]:
        """For a result that is right but for axes of size 1."""
        sample = self.node.output.shape
        value = ops.reshape(value, place.shape(sample, self.batch))
        return [Batched(value, sample, place, self.batch)]


Rule: TypeAlias = Callable[[Step], list[Batched]]
