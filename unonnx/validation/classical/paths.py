"""The features that take a row to a branch of a tree, close by every threshold on the way."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from unonnx.validation.classical.columns import numbers_of

FORESTS = ("TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor")
_MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER")
# Where a value lies that just fails a test, and one that just passes. None: almost any will do.
_SIDES = {
    "LEQ": (1, 0),
    "LT": (0, -1),
    "GTE": (-1, 0),
    "GT": (0, 1),
    "EQ": (None, 0),
    "NEQ": (0, None),
    "MEMBER": (None, 0),
}


class Wish(NamedTuple):
    feature: int
    value: float
    side: int = 0
    """Just below the value (-1), at it (0), or just above it (1)."""


class _Branch(NamedTuple):
    mode: str
    feature: int
    values: tuple[float, ...]


class Paths:
    """Of one node's trees. They are read here anew, so that no fault of the compiler is shared."""

    def __init__(self, node: ir.Node) -> None:
        self._branches: dict[object, _Branch] = {}
        self._parents: dict[object, tuple[object, bool]] = {}
        read = _by_positions if node.op_type == "TreeEnsemble" else _by_ids
        for key, branch, children in read(node):
            self._branches[key] = branch
            for passes, child in enumerate(children):
                self._parents[child] = key, bool(passes)
        self.keys = list(self._branches)

    def categories(self) -> Iterator[Wish]:
        for mode, feature, values in self._branches.values():
            yield from (Wish(feature, value) for value in values if None in _SIDES[mode])

    def to(self, key: object, side: int | None, random: np.random.Generator) -> list[Wish]:
        """From the root down, so that later wishes outrank earlier ones. No side means NaN."""
        mode, feature, values = self._branches[key]
        value = np.nan if side is None else values[random.integers(len(values))]
        # The neighbours of a category are other categories.
        is_category, side = None in _SIDES[mode], side or 0
        wishes = [Wish(feature, value + side) if is_category else Wish(feature, value, side)]
        seen = {key}
        while key in self._parents and self._parents[key][0] not in seen:
            key, passes = self._parents[key]
            seen.add(key)
            mode, feature, values = self._branches[key]
            if (side := _SIDES[mode][passes]) is not None:
                wishes.append(Wish(feature, values[0], side))
        return wishes[::-1]


_Found = Iterator[tuple[object, _Branch, tuple[object, object]]]


def _lists(node: ir.Node, *names: str) -> list[list[int]]:
    return [numbers_of(node, f"nodes_{name}").tolist() for name in names]


def _by_ids(node: ir.Node) -> _Found:
    modes = (
        mode.removeprefix("BRANCH_") for mode in node.attributes.get_strings("nodes_modes", ())
    )
    values = numbers_of(node, "nodes_values_as_tensor", "nodes_values").tolist()
    numbers = _lists(node, "treeids", "nodeids", "featureids", "falsenodeids", "truenodeids")
    for mode, value, tree, own, feature, no, yes in zip(modes, values, *numbers, strict=False):
        if mode in _SIDES:
            yield (tree, own), _Branch(mode, feature, (value,)), ((tree, no), (tree, yes))


def _by_positions(node: ir.Node) -> _Found:
    members = numbers_of(node, "membership_values")
    sets = iter(np.split(members, np.flatnonzero(np.isnan(members)) + 1))
    names = [
        "modes",
        "featureids",
        "splits",
        "falsenodeids",
        "falseleafs",
        "truenodeids",
        "trueleafs",
    ]
    for own, entry in enumerate(zip(*_lists(node, *names), strict=False)):
        code, feature, value, no, no_is_leaf, yes, yes_is_leaf = entry
        mode = _MODES[code % len(_MODES)]
        values = next(sets, members)[:-1].tolist() if mode == "MEMBER" else []
        children = (None if no_is_leaf else no, None if yes_is_leaf else yes)
        yield own, _Branch(mode, feature, tuple(values or [value])), children
