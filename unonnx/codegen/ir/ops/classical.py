"""What forests, support vector machines and encoders need. Each takes its samples as rows."""

from typing import NamedTuple

from unonnx.codegen.ir.builder import emit
from unonnx.codegen.ir.dtypes import BOOL
from unonnx.codegen.ir.graph import Value
from unonnx.codegen.ir.ops.elementwise import same_type
from unonnx.codegen.ir.ops.layout import merge_sizes


class Forest(NamedTuple):
    """Trees as tables with an entry for each node.

    From node n a row goes on to `successors[n]`, or to the node after that if its `features[n]`
    is below `thresholds[n]`. A leaf is its own successor, and its threshold is NaN.
    """

    # [groups, trees]
    roots: Value
    features: Value
    thresholds: Value
    successors: Value
    # Each leaf's row in `leaves`, which is [rows, width].
    leaf_rows: Value
    leaves: Value


def run_forest(x: Value, forest: Forest, depth: int, is_strict: bool, reduction: str) -> Value:
    """The "sum" or "max" of the leaves that a row reaches in each group, as [rows, groups * width].

    Unless `is_strict`, a feature that equals its threshold counts as below it.
    """
    same_type(x, forest.thresholds, forest.leaves)
    shape = (x.shape[0], forest.roots.shape[0] * forest.leaves.shape[1])
    settings = {"depth": depth, "is_strict": is_strict, "reduction": reduction}
    return emit("run_forest", [x, *forest], x.dtype, shape, fold=None, host=None, **settings)


def squared_distances(x: Value, points: Value) -> Value:
    """From each row to each point. It sums differences, since a matrix product would cancel."""
    same_type(x, points)
    merge_sizes(x.shape[1], points.shape[1])
    return emit("squared_distances", [x, points], x.dtype, (x.shape[0], points.shape[0]))


def couple_pairs(wins: Value) -> Value:
    """Each class's probability, from [rows, i, j] chances that class i beats class j."""
    return emit("couple_pairs", [wins], wins.dtype, wins.shape[:2])


def known_categories(hits: Value) -> Value:
    """`hits` as it is. Stops at run time unless each vector along its last axis has one."""
    return emit("known_categories", [hits], BOOL, hits.shape)
