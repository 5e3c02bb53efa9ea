"""Edges of classical models, which ordinary inputs never meet: thresholds, gaps and categories."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from unonnx.report import Edge
from unonnx.validation.classical.features import Pipeline, Row, granted
from unonnx.validation.edges.trials import Trials
from unonnx.validation.input_sets import InputSet

_MOST_ROWS = 3072
_MOST_ELEMENTS = 2**21
_MOST_VECTORS = 256
# Of each kind, where the number of rows is fixed.
_MOST_SETS = 6


def try_features(trials: Trials, pipeline: Pipeline) -> None:
    inputs = trials.base.inputs
    counts = {len(array) if array.ndim else 0 for array in inputs.values()}
    if len(counts) != 1 or 0 in counts:  # Then the inputs are not the columns of one table.
        return
    features, random = pipeline.features(inputs), np.random.default_rng(0)
    size = counts.pop() if _has_fixed_rows(trials) else None
    width = sum(math.prod(array.shape[1:]) for array in inputs.values())
    most = size * _MOST_SETS if size else min(_MOST_ROWS, max(8, _MOST_ELEMENTS // max(width, 1)))

    def make(rows: Sequence[Row]) -> InputSet:
        count = size or len(rows)
        start = {name: np.resize(x, (count, *x.shape[1:])) for name, x in inputs.items()}
        return trials.of_values(granted(features.with_categories(start, random), rows))

    def offer(edge: Edge, name: str, rows: Sequence[Row]) -> None:
        starts = range(0, min(len(rows), most), size or most)
        for number, at in enumerate(starts, 1):
            title = f"{name} {number}" if len(starts) > 1 else name
            trials.offer(edge, title, partial(make, rows[at : at + (size or most)]))

    offer("threshold", "at and beside thresholds", features.at_thresholds(most, random))
    offer("nonfinite", "missing values", features.missing_values(most, random))
    longest = max(map(len, features.categories.values()), default=0)
    offer("category", "each category", [([], [])] * min(longest, most // 2))
    offer("category", "unknown categories", features.unknown_categories()[: most // 3])
    near = features.near_support_vectors(min(most, _MOST_VECTORS), random)
    offer("support_vector", "near the support vectors", near)


def _has_fixed_rows(trials: Trials) -> bool:
    axes = (input.axes[0] for input in trials.signature.inputs if input.axes)
    return any(isinstance(axis, int) or axis in trials.pins for axis in axes)
