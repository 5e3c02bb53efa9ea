"""A node whose results' rank depends on the run. What follows it is translated for each rank.

PyTorch exports `squeeze` as such an If. The paths soon come to the same rank again, or one of them
turns out to be impossible, or they reach the model's outputs apart.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import onnx

from unonnx.codegen.frontend.branching import Diverges, Forked, Side, choose
from unonnx.codegen.frontend.frames import Finish, Frame
from unonnx.codegen.frontend.ordering import names_read
from unonnx.codegen.frontend.registry import Item
from unonnx.codegen.ir.dims import Dim


class Walker(Protocol):
    """What a fork needs of the importer."""

    def bind(self, frame: Frame, name: str, item: Item) -> None: ...

    def run_in_order(
        self,
        nodes: Sequence[onnx.NodeProto],
        outputs: list[str],
        frame: Frame,
        finish: Finish | None,
    ) -> list[Item]: ...

    def forking(self) -> AbstractContextManager[None]: ...


class Way(Protocol):
    """Translates the forked node, and applies `finish` to its results on each of its paths."""

    def __call__(self, *, finish: Finish) -> list[Item]: ...


def either_way(condition: Dim, then: Way, otherwise: Way, *, finish: Finish) -> list[Item]:
    return choose(condition, partial(then, finish=finish), partial(otherwise, finish=finish))


def way_of(side: Side) -> Way:
    def way(*, finish: Finish) -> list[Item]:
        try:
            results = side()
        except Forked as fork:
            return sides_of(fork)(finish=finish)
        return finish(results)

    return way


def sides_of(fork: Forked) -> Way:
    return partial(either_way, fork.condition, way_of(fork.then), way_of(fork.otherwise))


@dataclass
class Fork:
    importer: Walker
    node: onnx.NodeProto
    way: Way
    # The nodes after it, and the outputs of their graph.
    rest: Sequence[onnx.NodeProto]
    outputs: list[str]
    frame: Frame

    def run(self, finish: Finish | None) -> int | list[Item]:
        """The number of later nodes that it took in, or the graph's outputs if that was all."""
        taken = self._until_alike()
        return self._both(len(self.rest), self.outputs, finish) if taken is None else taken

    def _until_alike(self) -> int | None:
        """Take in as few nodes as give equal ranks. Returns how many, or None if none do."""
        count = 0
        while count < len(self.rest):
            count = min(count + 1 + count // 4, len(self.rest))
            made = [name for node in (self.node, *self.rest[:count]) for name in node.output]
            later = {name for node in self.rest[count:] for name in names_read(node)}
            names = [name for name in made if name and (name in later or name in self.outputs)]
            try:
                results = self._both(count, names, None)
            except Diverges:
                continue
            for name, result in zip(names, results, strict=True):
                self.importer.bind(self.frame, name, result)
            return count
        return None

    def _both(self, count: int, names: list[str], finish: Finish | None) -> list[Item]:
        def go_on(results: list[Item]) -> list[Item]:
            frame = self.frame.child()
            for name, result in zip(self.node.output, results, strict=False):
                self.importer.bind(frame, name, result)
            return self.importer.run_in_order(self.rest[:count], names, frame, finish)

        with self.importer.forking():
            return self.way(finish=go_on)
