"""Linear models and support vector machines. All compute in float32, whatever their input is."""

from collections.abc import Sequence

import numpy as np

from unonnx.codegen.frontend.classical import scores as post
from unonnx.codegen.frontend.classical.operands import (
    DOMAIN,
    array_of,
    as_rows,
    first,
    matrix_of,
    table,
    titled,
    traced,
    weight,
)
from unonnx.codegen.frontend.registry import Translations, choice
from unonnx.codegen.ir import ops
from unonnx.codegen.ir.dtypes import FLOAT32
from unonnx.codegen.ir.graph import Invalid, Value
from unonnx.codegen.ir.naming import named
from unonnx.codegen.ir.ops import classical

operator = Translations()

# libsvm keeps the chance of a win this far from 0 and 1.
_LEAST_CHANCE = 1e-7


def _samples(x: Value) -> Value:
    return ops.cast(as_rows(x), FLOAT32)


def _linear(x: Value, matrix: Value, bias: Value | None) -> Value:
    scores = ops.linear(x, weight(matrix, "weight"), bias and weight(bias, "bias"))
    return named(scores, "scores")


@operator("LinearRegressor", domain=DOMAIN)
def linear_regressor(
    x: Value,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    targets: int = 1,
    post_transform: str = "NONE",
) -> Value:
    bias = traced(intercepts) if len(intercepts) == targets else None
    scores = _linear(_samples(x), matrix_of(traced(coefficients), targets, "coefficients"), bias)
    return post.transformed(scores, post_transform)


@operator("LinearClassifier", domain=DOMAIN)
def linear_classifier(
    x: Value,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    classlabels_ints: Sequence[int] = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> tuple[Value, Value]:
    labels, count = classlabels_ints, len(intercepts or classlabels_ints)
    matrix = matrix_of(traced(coefficients), count, "coefficients")
    scores = _linear(_samples(x), matrix, traced(intercepts) if intercepts else None)
    if count > 1:
        label = post.labelled(post.best_class(scores), labels, count)
    elif len(labels) == 2:
        label = post.labelled(post.is_above(scores, 0), labels, 2)
        return label, post.two_columns(scores, post_transform, is_probability=True)
    else:
        label = post.is_above(scores, 0)
    return label, post.transformed(scores, post_transform)


@operator("SVMRegressor", domain=DOMAIN)
def svm_regressor(
    x: Value,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    support_vectors: Sequence[float] = (),
    n_supports: int = 0,
    kernel_type: str = "LINEAR",
    kernel_params: Sequence[float] = (),
    one_class: int = 0,
    post_transform: str = "NONE",
) -> Value:
    """onnxruntime applies no `post_transform` here."""
    x = _samples(x)
    if n_supports > 0:
        x = _kernel(x, support_vectors, n_supports, kernel_type, kernel_params)
    weights = first(coefficients, n_supports or len(coefficients), "coefficients")
    scores = _linear(x, matrix_of(weights, 1, "coefficients"), first(rho, 1, "rho"))
    return ops.cast(scores > 0, FLOAT32) * 2 - 1 if one_class else scores


@operator("SVMClassifier", domain=DOMAIN)
def svm_classifier(
    x: Value,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    support_vectors: Sequence[float] = (),
    vectors_per_class: Sequence[int] = (),
    kernel_type: str = "LINEAR",
    kernel_params: Sequence[float] = (),
    prob_a: Sequence[float] = (),
    prob_b: Sequence[float] = (),
    classlabels_ints: Sequence[int] = (),
    post_transform: str = "NONE",
) -> tuple[Value, Value]:
    x, labels, count = _samples(x), classlabels_ints, len(classlabels_ints)
    if not any(vectors_per_class):
        # They aren't trained, since their signs decide how the label is chosen.
        matrix = matrix_of(table(coefficients, "weight", FLOAT32), count, "coefficients")
        scores = ops.matmul(x, ops.swap_axes(matrix, 0, 1)) + first([*rho], 1, "rho")
        positions = post.best_class(scores)
        if count == 2 and not prob_a:  # Then onnxruntime gives any high score to the second class.
            best = ops.reduce("reduce_max", scores, [1], keep=False)
            positions = ops.where(best >= 0.5 if min(coefficients) >= 0 else best > 0, 1, positions)
        return post.labelled(positions, labels, count), post.transformed(scores, post_transform)

    if count < 2 or len(vectors_per_class) != count or min(vectors_per_class) < 0:
        raise Invalid(f"its vectors_per_class don't fit its {count} classes")
    pairs = count * (count - 1) // 2
    kernel = _kernel(x, support_vectors, sum(vectors_per_class), kernel_type, kernel_params)
    scores = _linear(kernel, _by_pairs(coefficients, vectors_per_class), first(rho, pairs, "rho"))
    label = post.labelled(_most_wins(scores, count), labels, count)
    if prob_a:
        slopes, offsets = first(prob_a, pairs, "prob_a"), first(prob_b, pairs, "prob_b")
        scores = _probabilities(scores, slopes, offsets, count)
    elif count == 2:
        return label, post.two_columns(scores, post_transform, post_transform != "NONE")
    return label, post.transformed(scores, post_transform)


def _kernel(
    x: Value, vectors: Sequence[float], count: int, kind: str, parameters: Sequence[float]
) -> Value:
    """As [rows, support vectors]."""
    choice("kernel_type", kind, "LINEAR", "POLY", "RBF", "SIGMOID")
    gamma, offset, degree = [*parameters, 0, 0, 0][:3]
    stored = titled(matrix_of(traced(vectors), count, "support vectors"), "support_vectors")
    if kind == "RBF":
        return named(ops.unary("exp", classical.squared_distances(x, stored) * -gamma), "kernel")
    kernel = ops.linear(x, stored)
    if kind != "LINEAR":
        kernel = kernel * gamma + offset
        kernel = ops.binary("pow", kernel, degree) if kind == "POLY" else ops.unary("tanh", kernel)
    return named(kernel, "kernel")


def _by_pairs(coefficients: Sequence[float], vectors_per_class: Sequence[int]) -> Value:
    """A row for each pair of classes. The file has one for each of a vector's other classes."""
    count = len(vectors_per_class)
    owners = np.repeat(np.arange(count), vectors_per_class)
    needed = first(coefficients, (count - 1) * len(owners), "coefficients")
    if count == 2:
        return matrix_of(needed, 1, "coefficients")
    given = array_of((), needed).reshape(count - 1, -1)
    lower, upper = np.triu_indices(count, 1)
    of_upper = np.where(owners == upper[:, None], given[lower], 0)
    return ops.constant(np.where(owners == lower[:, None], given[upper - 1], of_upper))


def _most_wins(scores: Value, count: int) -> Value:
    """The first class of a pair wins if its score is above 0."""
    if count == 2:
        return 1 - post.is_above(scores, 0)
    lower, upper = np.eye(count, dtype=np.float32)[np.array(np.triu_indices(count, 1))]
    moves = table(lower - upper, "vote_moves")
    votes = ops.matmul(ops.cast(scores > 0, FLOAT32), moves)
    votes = named(votes + table(upper.sum(0), "base_votes"), "votes")
    return named(post.best_class(votes), "winners")


def _probabilities(scores: Value, slopes: Value, offsets: Value, count: int) -> Value:
    """Platt's sigmoid gives each pair's chances."""
    logits = scores * weight(slopes, "prob_a") + weight(offsets, "prob_b")
    chances = ops.clip(ops.unary("sigmoid", -logits), _LEAST_CHANCE, 1 - _LEAST_CHANCE)
    lower, upper = np.triu_indices(count, 1)
    places = np.zeros((count, count), np.int64)
    places[lower, upper] = 1 + np.arange(len(lower))
    places[upper, lower] = 1 + len(lower) + np.arange(len(lower))
    entries = ops.pad(ops.concat([named(chances, "chances"), 1 - chances], 1), [(1, 0)])
    wins = ops.take(entries, table(places, "pair_places"), 1)
    return classical.couple_pairs(named(wins, "wins"))
