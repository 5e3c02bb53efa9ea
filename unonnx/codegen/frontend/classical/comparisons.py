"""Make every branch of a forest the same test: whether a column is below a threshold.

NaN is below nothing. So a branch that sends it the other way reads a copy of its feature with
-Inf in place of NaN, and a test for equality reads a column that holds its answer.
"""

from typing import NamedTuple

import numpy as np

from unonnx.codegen.frontend.classical.operands import table
from unonnx.codegen.frontend.classical.trees import Mode, Nodes
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.dtypes import Array, DType
from unonnx.codegen.ir.graph import Invalid, Value
from unonnx.codegen.ir.naming import named


class Comparisons(NamedTuple):
    """The columns of the samples, and arrays with an entry for each node."""

    columns: Value
    features: Array
    thresholds: Array
    if_below: Array
    otherwise: Array
    is_strict: bool


def comparisons(x: Value, nodes: Nodes) -> Comparisons:
    modes, is_branch = nodes.modes, nodes.modes != Mode.LEAF
    features = np.where(is_branch, nodes.features, 0)
    x, width = _with_known_width(x, features)
    is_ordered = modes <= Mode.BRANCH_GT
    excludes_value = np.isin(modes, (Mode.BRANCH_LT, Mode.BRANCH_GTE))
    is_strict = bool(is_ordered.any() and excludes_value[is_ordered].all())
    thresholds = _thresholds(nodes.values, excludes_value, is_strict, x.dtype)
    below_is_true = np.isin(modes, (Mode.BRANCH_LEQ, Mode.BRANCH_LT, Mode.BRANCH_NEQ))
    nan_is_below = is_ordered & (nodes.nan_is_true == below_is_true)
    # Where not even -Inf is below the threshold, the branch only asks for NaN.
    is_reachable = thresholds > -np.inf if is_strict else thresholds >= -np.inf
    asks_for_nan = nan_is_below & ~is_reachable
    below_is_true ^= asks_for_nan
    is_match = (is_branch & ~is_ordered) | asks_for_nan
    reads_filled = nan_is_below & ~is_match

    parts = [x] if (is_ordered & ~nan_is_below).any() or not is_branch.any() else []
    if reads_filled.any():
        features[reads_filled] += width * len(parts)
        parts.append(named(ops.where(ops.unary("is_nan", x), -np.inf, x), "filled"))
    if is_match.any():
        values = np.where(asks_for_nan, np.nan, nodes.values)
        takes_nan = asks_for_nan | (nodes.nan_is_true & (modes == Mode.BRANCH_EQ))
        matches, positions = _matches(x, features[is_match], values[is_match], takes_nan[is_match])
        features[is_match], thresholds[is_match] = width * len(parts) + positions, 0.5
        parts.append(matches)
    thresholds[~is_branch] = np.nan
    return Comparisons(
        ops.concat(parts, 1),
        features,
        thresholds,
        np.where(below_is_true, nodes.if_true, nodes.if_false),
        np.where(below_is_true, nodes.if_false, nodes.if_true),
        is_strict,
    )


def _with_known_width(x: Value, features: Array) -> tuple[Value, int]:
    width, needed = x.shape[1], int(features.max()) + 1
    if features.min() < 0:
        raise Invalid(f"it has no feature {features.min()}")
    ops.require(dims.at_least(width, needed), f"its trees read {needed} features")
    if isinstance(width, int):
        return x, width
    return ops.slice(x, 1, 0, needed), needed


def _thresholds(values: Array, excludes_value: Array, is_strict: bool, dtype: DType) -> Array:
    """Numbers of `dtype` that split its other numbers exactly as `values` do."""
    with np.errstate(over="ignore"):
        near = values.astype(dtype)
        if is_strict:
            return np.where(near < values, np.nextafter(near, np.inf), near)
        is_too_high = np.where(excludes_value, near >= values, near > values)
        lower = np.where(near == -np.inf, np.nan, np.nextafter(near, -np.inf))
    return np.where(is_too_high, lower, near).astype(dtype)


def _matches(x: Value, features: Array, values: Array, takes_nan: Array) -> tuple[Value, Array]:
    """A column of 0 and 1 for each distinct test, and which of them each test reads."""
    with np.errstate(over="ignore"):
        near = values.astype(x.dtype)
    values = np.where(near == values, values, np.nan)
    tests = np.stack([features, values.view(np.int64), takes_nan], 1)
    _, first, positions = np.unique(tests, axis=0, return_index=True, return_inverse=True)
    picked = ops.take(x, table(features[first], "category_features"), 1)
    hits = ops.equal(picked, table(values[first], "categories", x.dtype))
    if takes_nan.any():
        hits |= ops.unary("is_nan", picked) & table(takes_nan[first], "takes_nan")
    return named(ops.cast(hits, x.dtype), "matches"), positions
