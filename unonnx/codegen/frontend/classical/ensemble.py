"""Lay trees out as the tables that a target walks, and combine their leaves."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from unonnx.codegen.frontend.classical.comparisons import comparisons
from unonnx.codegen.frontend.classical.operands import as_rows, buffer, table, weight
from unonnx.codegen.frontend.classical.trees import Mode, Nodes, Trees
from unonnx.codegen.frontend.registry import choice
from unonnx.codegen.ir import ops
from unonnx.codegen.ir.dtypes import FLOAT32, FLOAT64, INT64, Array
from unonnx.codegen.ir.graph import Unsupported, Value
from unonnx.codegen.ir.ops import classical

# In the order of TreeEnsemble's codes.
AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
# A few bytes of a file can declare any number of targets.
_MOST_LEAF_VALUES = 2**30


class Ensemble:
    """Trees on their samples. Each branch gets a pair of entries, for its two children."""

    def __init__(self, x: Value, trees: Trees) -> None:
        # Integers meet their thresholds as float32, as in onnxruntime.
        self.dtype = FLOAT64 if x.dtype == FLOAT64 else FLOAT32
        if trees.target_count * len(trees.roots) > _MOST_LEAF_VALUES:
            raise Unsupported(f"its {trees.target_count:,} targets are too many")
        self._trees, roots = _grouped(trees)
        self._width = trees.target_count // len(roots)
        self._tests = tests = comparisons(ops.cast(as_rows(x), self.dtype), self._trees.nodes)
        is_branch = ~self._trees.is_leaf
        pairs = np.stack([tests.otherwise[is_branch], tests.if_below[is_branch]], 1)
        entries = np.append(roots, pairs)
        if self._width * len(entries) > _MOST_LEAF_VALUES:
            raise Unsupported(f"its leaves would hold more than {_MOST_LEAF_VALUES:,} numbers")
        first_children = roots.size + 2 * (np.cumsum(is_branch) - 1)
        children = np.where(is_branch[entries], first_children[entries], np.arange(len(entries)))
        self._rows = _leaf_rows(self._trees)
        self._tables = (
            buffer(np.arange(roots.size).reshape(roots.shape), "roots", INT64),
            buffer(tests.features[entries], "features", INT64),
            buffer(tests.thresholds[entries], "thresholds", self.dtype),
            buffer(children, "successors", INT64),
            buffer(self._rows[entries], "leaf_rows", INT64),
        )
        self._tree_count, self._shape = len(trees.roots), roots.shape

    def scores(self, aggregate: str, weights: Value | None) -> Value:
        """As [rows, targets]. A target that no leaf of a row votes for has 0.

        `weights` is the file's list of them, if training may change it.
        """
        choice("aggregate_function", aggregate, *AGGREGATES)
        if aggregate in ("SUM", "AVERAGE"):
            total = self._run(self._leaves(weights, np.add, 0), "sum")
            return total if aggregate == "SUM" else total / self._tree_count
        if aggregate == "MAX":
            leaves = self._leaves(weights, np.maximum, -np.inf)
        else:
            leaves = self._gathered(-self._trees.votes.weights, np.maximum, -np.inf, "leaves")
        best = self._run(leaves, "max")
        if not self.always_voted.all():
            best = ops.where(ops.equal(best, -np.inf), 0, best)
        return -best if aggregate == "MIN" else best

    @cached_property
    def always_voted(self) -> Array:
        """For each target, whether some tree votes for it in all of its leaves."""
        trees, votes = self._trees, self._trees.votes
        has_vote = np.zeros((len(trees.nodes), self._width), bool)
        has_vote[votes.leaves, votes.targets % self._width] = True
        by_tree = trees.over_leaves(np.logical_and, has_vote)
        return np.asarray(by_tree.reshape(*self._shape, -1).any(1).ravel())

    @cached_property
    def is_voted(self) -> Value:
        """For each row and target, whether a leaf of that row votes for it."""
        ones = np.ones(len(self._trees.votes.leaves))
        return self._run(self._gathered(ones, np.add, 0, "votes"), "sum") > 0

    @cached_property
    def _places(self) -> Array:
        """Of each vote, among the numbers of the leaves."""
        votes = self._trees.votes
        return np.asarray(self._rows[votes.leaves] * self._width + votes.targets % self._width)

    def _leaves(self, weights: Value | None, combine: np.ufunc, empty: float) -> Value:
        """Converters list every leaf's weights in turn, and then their list is the table."""
        shape = int(self._rows.max()) + 1, self._width
        is_whole = np.array_equal(self._places, np.arange(math.prod(shape)))
        if weights and is_whole and weights.size == len(self._places):
            return weight(ops.reshape(ops.cast(weights, self.dtype), shape), "leaves")
        return self._gathered(self._trees.votes.weights, combine, empty, "leaves")

    def _gathered(self, weights: Array, combine: np.ufunc, empty: float, name: str) -> Value:
        numbers = np.full((self._rows.max() + 1) * self._width, empty, self.dtype)
        combine.at(numbers, self._places, weights.astype(self.dtype))
        return table(numbers.reshape(-1, self._width), name)

    def _run(self, leaves: Value, reduction: str) -> Value:
        forest, depth = classical.Forest(*self._tables, leaves), len(self._trees.levels)
        columns, is_strict = self._tests.columns, self._tests.is_strict
        return classical.run_forest(columns, forest, depth, is_strict, reduction)


def _leaf_rows(trees: Trees) -> Array:
    """For each leaf its row, in the order of the votes. Those without any share a last one."""
    leaves, starts = np.unique(trees.votes.leaves, return_index=True)
    rows = np.where(trees.is_leaf, len(leaves), 0)
    rows[leaves[np.argsort(starts)]] = np.arange(len(leaves))
    return rows


def _grouped(trees: Trees) -> tuple[Trees, Array]:
    """The roots as a matrix, with a row for each target if each tree votes for only one.

    Boosting grows such trees, and their leaves then need one number, not one for each class.
    """
    votes, count, size = trees.votes, trees.target_count, len(trees.nodes)
    least, most = np.full(size, count), np.full(size, -1)
    np.minimum.at(least, votes.leaves, votes.targets)
    np.maximum.at(most, votes.leaves, votes.targets)
    least, most = trees.over_leaves(np.minimum, least), trees.over_leaves(np.maximum, most)
    if count == 1 or (least < most).any():
        return trees, trees.roots[None]
    targets = np.maximum(most, 0)
    sizes = np.bincount(targets, minlength=count)
    # Shorter rows are filled up with a leaf that has no vote.
    roots = np.full((count, sizes.max()), size)
    roots[np.arange(sizes.max()) < sizes[:, None]] = trees.roots[np.argsort(targets, kind="stable")]
    filler = Nodes.of([Mode.LEAF], [0], [0], [size], [size], [False])
    nodes = trees.nodes.extended(filler) if (roots == size).any() else trees.nodes
    return replace(trees, nodes=nodes, roots=roots.ravel()), roots
