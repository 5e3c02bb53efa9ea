"""Offers edge inputs to the reference, and keeps those that it takes."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from unonnx.processes.failures import HostFailed
from unonnx.report import Edge, SkippedSet
from unonnx.validation import room
from unonnx.validation.errors import NotRun
from unonnx.validation.input_sets import InputSet, drawn_set
from unonnx.validation.reference import Reference, ReferenceFailed
from unonnx.validation.shapes import Shapes, shapes_of
from unonnx.validation.signature import Signature
from unonnx.validation.tensors import Tensors

# Both are at least so many seconds, and so many times what the ordinary sets took.
_RUN_SECONDS, _RUN_FACTOR = 5, 10
_SEARCH_SECONDS, _SEARCH_FACTOR = 15, 10
_MAX_SETS_OF_A_KIND = 8


class Unusable(Exception):
    """Why some inputs make no edge set."""


class Trials:
    def __init__(
        self,
        signature: Signature,
        pins: Mapping[str, int],
        reference: Reference,
        ordinary: Sequence[InputSet],
    ) -> None:
        self.signature, self.pins, self._reference = signature, pins, reference
        self.ordinary = ordinary
        self.base = ordinary[0]
        self.sets: list[InputSet] = []
        self.skipped: list[SkippedSet] = []
        seconds = sum(each.seconds for each in ordinary)
        self.run_seconds = max(_RUN_SECONDS, _RUN_FACTOR * seconds)
        self._end = time.monotonic() + max(_SEARCH_SECONDS, _SEARCH_FACTOR * seconds)

    def offer(self, edge: Edge, name: str, make: Callable[[], InputSet]) -> bool:
        """Keep the set that `make` gives, or else note why there is none."""
        try:
            if self.is_full(edge):
                raise Unusable(f"there are {_MAX_SETS_OF_A_KIND} of its kind already")
            self.keep(edge, name, make())
        except Unusable as reason:
            self.skipped.append(SkippedSet(name=name, edge=edge, reason=str(reason)))
            return False
        return True

    def is_full(self, edge: Edge) -> bool:
        return sum(each.edge == edge for each in self.sets) >= _MAX_SETS_OF_A_KIND

    def keep(self, edge: Edge, name: str, found: InputSet) -> None:
        if not any(_same(found.inputs, each.inputs) for each in (*self.ordinary, *self.sets)):
            self.sets.append(replace(found, name=name, edge=edge))

    def of_shapes(self, *candidates: Shapes) -> InputSet:
        """A set of the first of these shapes that will do. Raises Unusable."""
        for shapes in candidates[:-1]:
            try:
                return self.of_shapes(shapes)
            except Unusable:
                continue
        return self._attempt(partial(self._drawn, candidates[-1]))

    def of_values(self, changed: Tensors, origin: InputSet | None = None) -> InputSet:
        """A set like `origin`, or the base, but for these inputs. Raises Unusable."""
        return self.of_inputs((origin or self.base).inputs | changed)

    def of_inputs(self, inputs: Tensors) -> InputSet:
        """Raises Unusable."""
        return self._attempt(partial(self._run, inputs))

    def _attempt(self, run: Callable[[], InputSet]) -> InputSet:
        if time.monotonic() > self._end:
            raise Unusable("the time for edge sets ran out")
        try:
            found = run()
        except ReferenceFailed:
            raise Unusable("the reference rejects it") from None
        except NotRun:
            raise Unusable("it takes too long, or is too large") from None
        except HostFailed as failure:
            if failure.fault.cause != "out_of_memory":
                raise
            raise Unusable("it takes too much memory") from None
        has_empty_input = any(not array.size for array in found.inputs.values())
        if has_empty_input and not any(array.size for array in found.expected.values()):
            raise Unusable("every output is empty")
        return found

    def _drawn(self, shapes: Shapes) -> InputSet:
        for known in (*self.ordinary, *self.sets):
            if shapes_of(known.inputs) == shapes:
                return known
        room.check_generated(self.signature, shapes)
        return drawn_set(self.signature, shapes, self.base.seed or 0, self._run)

    def _run(self, inputs: Tensors) -> InputSet:
        expected = self._reference.run(inputs, self.run_seconds)
        return InputSet("", self.base.seed, inputs, expected, self._reference.seconds)


def _same(one: Tensors, other: Tensors) -> bool:
    return shapes_of(one) == shapes_of(other) and all(
        array.tobytes() == other[name].tobytes() for name, array in one.items()
    )
