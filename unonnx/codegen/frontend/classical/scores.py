"""From a model's raw scores to its results, by onnxruntime's conventions."""

import math
from collections.abc import Sequence

import numpy as np

from unonnx.codegen.frontend.classical.operands import look_up
from unonnx.codegen.frontend.registry import choice
from unonnx.codegen.ir import ops
from unonnx.codegen.ir.dtypes import INT64
from unonnx.codegen.ir.graph import Invalid, Unsupported, Value

# In the order in which onnxruntime reads TreeEnsemble's codes. The standard swaps 1 and 2.
POST_TRANSFORMS = ("NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO", "PROBIT")
_WINITZKI = 0.147
_NEARLY_ZERO = 1e-7


def transformed(scores: Value, post_transform: str) -> Value:
    """A single column is left as it is by all but PROBIT."""
    choice("post_transform", post_transform, *POST_TRANSFORMS)
    if post_transform == "PROBIT":
        return _probit(scores)
    if post_transform == "NONE" or scores.shape[1] == 1:
        return scores
    if post_transform == "LOGISTIC":
        return ops.unary("sigmoid", scores)
    return ops.softmax(scores, 1) if post_transform == "SOFTMAX" else _softmax_of_nonzero(scores)


def two_columns(score: Value, post_transform: str, is_probability: bool) -> Value:
    """Both classes' results from the second's score, which is a probability or a margin."""
    choice("post_transform", post_transform, *POST_TRANSFORMS)
    if post_transform == "PROBIT":
        raise Unsupported(
            "PROBIT of one score for two classes leaves half of onnxruntime's result unwritten. "
            "Export the model with raw scores"
        )
    if is_probability and post_transform != "LOGISTIC":
        return ops.concat([1 - score, score], 1)
    margins = ops.concat([-score, score], 1)
    return ops.unary("sigmoid", margins) if post_transform == "LOGISTIC" else margins


def best_class(scores: Value) -> Value:
    return ops.arg_reduce("argmax", scores, 1, keep=False)


def is_above(score: Value, threshold: float) -> Value:
    """Of a single column, as the position 0 or 1."""
    return ops.cast(ops.squeeze(score, 1) > threshold, INT64)


def labelled(positions: Value, labels: Sequence[int], count: int) -> Value:
    """The labels at positions in range(count)."""
    if len(labels) < count:
        raise Invalid(f"it has {len(labels)} labels for {count} classes")
    if list(labels[:count]) == list(range(count)):
        return positions
    return look_up(np.array(labels, np.int64), positions, "labels")


def _softmax_of_nonzero(scores: Value) -> Value:
    with ops.function("softmax_of_nonzero"):
        is_zero = ops.unary("abs", scores) <= _NEARLY_ZERO
        return ops.softmax(ops.where(is_zero, -math.inf, scores), 1)


def _probit(p: Value) -> Value:
    """By Winitzki's approximation of the inverse of erf, as onnxruntime has it."""
    with ops.function("probit"):
        x = p * 2 - 1
        log = ops.unary("log", (1 - x) * (1 + x))
        middle = log * 0.5 + 2 / (math.pi * _WINITZKI)
        square = ops.unary("sqrt", middle * middle - log * (1 / _WINITZKI)) - middle
        return ops.unary("sign", x) * ops.unary("sqrt", square) * math.sqrt(2)
