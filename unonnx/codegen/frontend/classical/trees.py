"""A file's trees as arrays, from either of the standard's two spellings."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from unonnx.codegen.ir.dtypes import Array
from unonnx.codegen.ir.graph import Invalid


class Mode(IntEnum):
    """Numbered as TreeEnsemble does."""

    BRANCH_LEQ = 0
    BRANCH_LT = 1
    BRANCH_GTE = 2
    BRANCH_GT = 3
    BRANCH_EQ = 4
    BRANCH_NEQ = 5
    BRANCH_MEMBER = 6
    LEAF = 7


@dataclass(frozen=True)
class Nodes:
    """An entry for each branch and leaf. A leaf leads to itself."""

    modes: Array
    features: Array
    values: Array
    if_true: Array
    if_false: Array
    nan_is_true: Array

    def __len__(self) -> int:
        return len(self.modes)

    @classmethod
    def of(cls, *columns: Sequence[float] | Array) -> "Nodes":
        dtypes = np.int64, np.int64, np.float64, np.int64, np.int64, np.bool_
        return cls(*map(np.array, columns, dtypes))

    def columns(self) -> list[Array]:
        return [getattr(self, field.name) for field in fields(self)]

    def extended(self, more: "Nodes") -> "Nodes":
        return Nodes(*map(np.append, self.columns(), more.columns()))


class Votes(NamedTuple):
    """What leaves add to targets or classes."""

    leaves: Array
    targets: Array
    weights: Array


@dataclass(frozen=True)
class Trees:
    nodes: Nodes
    roots: Array
    votes: Votes
    target_count: int

    def __post_init__(self) -> None:
        if not len(self.roots):
            raise Invalid("it has no trees")
        if self.target_count < 1:
            raise Invalid("it has no targets or classes")
        _check_range(self.roots, len(self.nodes), "root")
        _check_range(self.votes.targets, self.target_count, "target or class")

    @cached_property
    def is_leaf(self) -> Array:
        return np.asarray(self.nodes.modes == Mode.LEAF)

    @cached_property
    def levels(self) -> list[Array]:
        """The branches that a row can be at after each step."""
        levels: list[Array] = []
        reached = self.roots
        has_been_reached = np.zeros(len(self.nodes), bool)
        count = 0
        while (branches := np.unique(reached[~self.is_leaf[reached]])).size:
            levels.append(branches)
            count += int(np.count_nonzero(~has_been_reached[branches]))
            has_been_reached[branches] = True
            if len(levels) > count:  # A path this long has met some branch twice.
                raise Invalid("its trees have a cycle")
            reached = np.append(self.nodes.if_true[branches], self.nodes.if_false[branches])
        return levels

    def over_leaves(self, combine: np.ufunc, of_nodes: Array) -> Array:
        """For each tree, what its leaves' entries come to."""
        result = of_nodes.copy()
        for branches in reversed(self.levels):
            below = self.nodes.if_true[branches], self.nodes.if_false[branches]
            result[branches] = combine(result[below[0]], result[below[1]])
        return np.asarray(result[self.roots])


def trees_by_ids(
    ids: tuple[Sequence[int], Sequence[int]],
    modes: Sequence[str],
    features: Sequence[int],
    values: Array,
    children: tuple[Sequence[int], Sequence[int]],
    nan_is_true: Sequence[int],
    votes: tuple[Sequence[int], Sequence[int], Sequence[int], Array],
    target_count: int,
) -> Trees:
    """The classifier's and the regressor's spelling, where a tree and a number name a node."""
    _check_lengths("nodes", *ids, modes, features, values, *children)
    _check_lengths("weights", *votes)
    if unknown := set(modes) - Mode.__members__.keys() | {"BRANCH_MEMBER"} & set(modes):
        raise Invalid(f"{min(unknown)!r} is not a mode of its nodes")
    tree_ids, own = np.array(ids[0], np.int64), np.arange(len(modes))
    index = _Index(tree_ids, np.array(ids[1], np.int64))
    number_of = {mode.name: mode.value for mode in Mode}
    codes = np.array([number_of[mode] for mode in modes], np.int64)
    is_branch = codes != Mode.LEAF
    if_true, if_false = own.copy(), own.copy()
    for found, given in zip((if_true, if_false), children, strict=True):
        found[is_branch] = index.find(tree_ids[is_branch], np.array(given, np.int64)[is_branch])
    nodes = Nodes.of(codes, features, values, if_true, if_false, _padded(nan_is_true, len(own)))
    leaves = index.find(np.array(votes[0], np.int64), np.array(votes[1], np.int64))
    # Old converters gave weights to branches too, which count for nothing.
    counts = ~is_branch[leaves]
    cast = Votes(leaves[counts], np.array(votes[2], np.int64)[counts], votes[3][counts])
    roots = own[np.diff(tree_ids, prepend=tree_ids[:1] - 1) != 0]
    return Trees(nodes, roots, cast, target_count)


def trees_by_positions(
    roots: Sequence[int],
    modes: Array,
    features: Sequence[int],
    values: Array,
    children: Sequence[tuple[Sequence[int], Sequence[int]]],
    nan_is_true: Sequence[int],
    members: Array,
    leaves: tuple[Sequence[int], Array],
    target_count: int,
) -> Trees:
    """TreeEnsemble's spelling. For true and then false, `children` has positions and leaf flags."""
    _check_lengths("nodes", modes, features, values, *children[0], *children[1])
    _check_lengths("leaves", *leaves)
    _check_range(modes, Mode.LEAF, "mode")
    count, leaf_count = len(modes), len(leaves[0])
    sides = []
    for given, flags in children:
        positions, is_leaf = np.array(given, np.int64), np.array(flags, bool)
        _check_range(positions[is_leaf], leaf_count, "leaf")
        _check_range(positions[~is_leaf], count, "node")
        sides.append(positions + count * is_leaf)
    own, zeros = count + np.arange(leaf_count), np.zeros(leaf_count)
    nodes = Nodes.of(modes, features, values, *sides, _padded(nan_is_true, count))
    nodes = nodes.extended(Nodes.of(zeros + Mode.LEAF, zeros, zeros, own, own, zeros))
    votes = Votes(own, np.array(leaves[0], np.int64), leaves[1])
    return Trees(_without_sets(nodes, members), np.array(roots, np.int64), votes, target_count)


def _without_sets(nodes: Nodes, members: Array) -> Nodes:
    """A test for a member of a set becomes a binary search that ends in a test for equality."""
    tests = np.flatnonzero(nodes.modes == Mode.BRANCH_MEMBER).tolist()
    sets = np.split(members, np.flatnonzero(np.isnan(members)) + 1)
    if len(sets) < len(tests):
        raise Invalid(f"it has fewer than {len(tests)} sets of members")
    added: list[tuple[float, ...]] = []

    def search(test: int, values: Array) -> tuple[float, ...]:
        feature, half = nodes.features[test], (len(values) + 1) // 2
        if len(values) <= 1:
            sides = nodes.if_true[test], nodes.if_false[test]
            return Mode.BRANCH_EQ, feature, *[*values, np.nan][:1], *sides, nodes.nan_is_true[test]
        halves = search(test, values[:half]), search(test, values[half:])
        first = len(nodes) + len(added)
        added.extend(halves)
        return Mode.BRANCH_LEQ, feature, values[half - 1], first, first + 1, False

    for test, values in zip(tests, sets, strict=False):
        start = search(test, np.unique(values[~np.isnan(values)]))
        for column, entry in zip(nodes.columns(), start, strict=True):
            column[test] = entry
    return nodes.extended(Nodes.of(*zip(*added, strict=True))) if added else nodes


class _Index:
    """Finds nodes by their tree and their number in it."""

    def __init__(self, trees: Array, numbers: Array) -> None:
        keys = self._keys(trees, numbers)
        self._order = np.argsort(keys, kind="stable")
        self._sorted = keys[self._order]
        if (self._sorted[1:] == self._sorted[:-1]).any():
            raise Invalid("two nodes of one tree have the same number")

    @staticmethod
    def _keys(trees: Array, numbers: Array) -> Array:
        return np.asarray((trees << 32) + numbers)

    def find(self, trees: Array, numbers: Array) -> Array:
        keys = self._keys(trees, numbers)
        if (is_missing := ~np.isin(keys, self._sorted)).any():
            raise Invalid(f"its tree {trees[is_missing][0]} has no node {numbers[is_missing][0]}")
        return np.asarray(self._order[np.searchsorted(self._sorted, keys)])


def _padded(flags: Sequence[int], count: int) -> Array:
    return np.pad(np.array(flags[:count], np.int64) == 1, (0, max(0, count - len(flags))))


def _check_lengths(what: str, *lists: Sequence[object] | Array) -> None:
    if len(set(map(len, lists))) > 1:
        raise Invalid(f"the attributes that describe its {what} differ in length")


def _check_range(numbers: Array, count: int, what: str) -> None:
    if (outside := numbers[(numbers < 0) | (numbers >= count)]).size:
        raise Invalid(f"it has no {what} {outside[0]}")
