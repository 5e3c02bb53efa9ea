"""Where the batch lies in a tensor that holds one value of the file's graph for each sample."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.dims import Dim, Shape
from unonnx.codegen.ir.graph import Value


@dataclass(frozen=True)
class Place:
    """Within one of a sample's axes, which then reads [outer, batch, rest], or in a new one.

    The usual place is an axis of size 1, which the batch has to itself.
    """

    axis: int
    outer: Dim = 1
    is_new: bool = False

    def axis_for(self, axis: int) -> int:
        """What one of a sample's axes is in the batch."""
        return axis + (self.is_new and axis >= self.axis)

    def shifted(self, by: int) -> "Place":
        return Place(self.axis + by, self.outer, self.is_new)

    def is_alone(self, sample: Shape) -> bool:
        return self.is_new or sample[self.axis] == 1

    def rows(self, sample: Shape) -> Dim:
        """How many runs of neighbouring elements each sample is cut into."""
        return dims.product(sample[: self.axis]) * self.outer

    def shape(self, sample: Shape, batch: Dim) -> Shape:
        if self.is_new:
            return (*sample[: self.axis], batch, *sample[self.axis :])
        return ops.with_size(sample, self.axis, sample[self.axis] * batch)

    def parts(self, sample: Shape) -> tuple[Shape, Shape]:
        """The sizes before and after the batch, once it has an axis to itself."""
        if self.is_new:
            return sample[: self.axis], sample[self.axis :]
        rest = sample[self.axis] // self.outer
        before = (*sample[: self.axis], *[self.outer] * (self.outer != 1))
        return before, (*[rest] * (rest != 1), *sample[self.axis + 1 :])


FRONT = Place(0, is_new=True)


@dataclass(frozen=True)
class Batched:
    value: Value
    sample: Shape
    place: Place
    batch: Dim

    def moved(self, place: Place) -> "Batched":
        old, x = self.place, self.value
        if place == old:
            return self
        if old.rows(self.sample) != place.rows(self.sample):
            is_swap = not (old.is_new or place.is_new) and old.is_alone(self.sample)
            if is_swap and place.is_alone(self.sample):
                x = ops.swap_axes(x, old.axis, place.axis)
            else:
                before, after = old.parts(self.sample)
                x = ops.move_axis(ops.reshape(x, [*before, self.batch, *after]), len(before), 0)
                before, after = place.parts(self.sample)
                x = ops.move_axis(ops.reshape(x, [self.batch, *before, *after]), 0, len(before))
        return self._as(x, self.sample, place)

    def reshaped(self, sample: Shape) -> "Batched":
        place = self._place_after_reshape(sample)
        if place is None:
            return self.moved(FRONT).reshaped(sample)
        return self._as(self.value, sample, place)

    def with_rank(self, rank: int) -> "Batched":
        """With leading axes of size 1, as broadcasting adds them."""
        added = rank - len(self.sample)
        return self._as(self.value, (1,) * added + self.sample, self.place.shifted(added))

    def _as(self, x: Value, sample: Shape, place: Place) -> "Batched":
        return Batched(ops.reshape(x, place.shape(sample, self.batch)), sample, place, self.batch)

    def _place_after_reshape(self, sample: Shape) -> Place | None:
        """Any place that keeps the order of the elements is right. This is an author's choice."""
        rows = self.place.rows(self.sample)
        if ones := list(_ones_at(sample, rows)):
            earlier = sum(axis < self.place.axis for axis in _ones_at(self.sample, rows))
            return Place(ones[min(earlier, len(ones) - 1)])
        last = len(sample) - 1
        for axis in range(len(sample) + 1):
            outer = dims.exact_quotient(rows, dims.product(sample[:axis]))
            if outer == 1 and axis < last:
                return Place(axis)  # As in [batch * heads, ...].
            if outer == 1:
                # The last axis is one of features, as in [length * batch, features].
                is_merged = 0 < axis == last
                return Place(axis - 1, sample[axis - 1]) if is_merged else Place(axis, is_new=True)
            if outer is None or axis > last:
                continue
            if dims.exact_quotient(sample[axis], outer) not in (None, 1):
                return Place(axis, outer)
        return None


def _ones_at(sample: Shape, rows: Dim) -> Iterator[int]:
    """The axes of size 1 that the batch can have without any element moving."""
    return (a for a, size in enumerate(sample) if size == 1 and Place(a).rows(sample) == rows)


def free_place(leader: Batched, samples: Sequence[Shape], busy: Collection[int]) -> Place:
    """A place for tensors of one rank, outside the axes that an operator works along."""
    own = leader.place
    if own.is_new:
        return own
    for place in (own, *map(Place, _ones_at(leader.sample, own.rows(leader.sample)))):
        if place.axis not in busy and len({sample[place.axis] for sample in samples}) == 1:
            return place
    return Place(own.axis, is_new=True) if own.outer == 1 else FRONT


def spread(x: Value, place: Place, batch: Dim) -> Batched:
    """The same tensor for every sample."""
    start = place if place.is_alone(x.shape) else FRONT
    single = ops.unsqueeze(x, start.axis) if start.is_new else x
    repeated = ops.expand(single, start.shape(x.shape, batch))
    return Batched(repeated, x.shape, start, batch).moved(place)
