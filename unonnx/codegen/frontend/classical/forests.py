"""The three operators for ensembles of decision trees."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx

from unonnx.codegen.frontend.classical import scores as post
from unonnx.codegen.frontend.classical.ensemble import AGGREGATES, Ensemble
from unonnx.codegen.frontend.classical.operands import DOMAIN, array_of, traced, weight
from unonnx.codegen.frontend.classical.trees import Trees, Votes, trees_by_ids, trees_by_positions
from unonnx.codegen.frontend.registry import Translations, choice
from unonnx.codegen.ir import ops
from unonnx.codegen.ir.dtypes import FLOAT32, FLOAT64
from unonnx.codegen.ir.graph import Invalid, Value
from unonnx.codegen.ir.naming import named

operator = Translations()


@operator("TreeEnsemble", domain=DOMAIN)
def tree_ensemble(
    x: Value,
    *,
    tree_roots: Sequence[int],
    nodes_modes: Value,
    nodes_featureids: Sequence[int],
    nodes_splits: Value,
    nodes_truenodeids: Sequence[int],
    nodes_trueleafs: Sequence[int],
    nodes_falsenodeids: Sequence[int],
    nodes_falseleafs: Sequence[int],
    nodes_missing_value_tracks_true: Sequence[int] = (),
    nodes_hitrates: Value | None = None,
    membership_values: Value | None = None,
    leaf_targetids: Sequence[int],
    leaf_weights: Value,
    n_targets: int = 0,
    aggregate_function: int = 1,
    post_transform: int = 0,
) -> Value:
    choice("aggregate_function", aggregate_function, *range(len(AGGREGATES)))
    choice("post_transform", post_transform, *range(len(post.POST_TRANSFORMS)))
    trees = trees_by_positions(
        tree_roots,
        array_of((), nodes_modes),
        nodes_featureids,
        array_of((), nodes_splits),
        [(nodes_truenodeids, nodes_trueleafs), (nodes_falsenodeids, nodes_falseleafs)],
        nodes_missing_value_tracks_true,
        array_of((), membership_values),
        (leaf_targetids, array_of((), leaf_weights)),
        n_targets,
    )
    scores = Ensemble(x, trees).scores(AGGREGATES[aggregate_function], traced((), leaf_weights))
    return ops.cast(post.transformed(scores, post.POST_TRANSFORMS[post_transform]), x.dtype)


@operator("TreeEnsembleRegressor", domain=DOMAIN)
def regressor(
    x: Value,
    *,
    nodes_treeids: Sequence[int] = (),
    nodes_nodeids: Sequence[int] = (),
    nodes_modes: Sequence[str] = (),
    nodes_featureids: Sequence[int] = (),
    nodes_values: Sequence[float] = (),
    nodes_values_as_tensor: Value | None = None,
    nodes_truenodeids: Sequence[int] = (),
    nodes_falsenodeids: Sequence[int] = (),
    nodes_missing_value_tracks_true: Sequence[int] = (),
    nodes_hitrates: Sequence[float] = (),
    nodes_hitrates_as_tensor: Value | None = None,
    target_treeids: Sequence[int] = (),
    target_nodeids: Sequence[int] = (),
    target_ids: Sequence[int] = (),
    target_weights: Sequence[float] = (),
    target_weights_as_tensor: Value | None = None,
    base_values: Sequence[float] = (),
    base_values_as_tensor: Value | None = None,
    n_targets: int = 0,
    aggregate_function: str = "SUM",
    post_transform: str = "NONE",
    declared: Sequence[onnx.TypeProto | None],
) -> Value:
    """The result is float32, unless the file declares float64, as skl2onnx does for such inputs."""
    weights = array_of(target_weights, target_weights_as_tensor)
    trees = trees_by_ids(
        (nodes_treeids, nodes_nodeids),
        nodes_modes,
        nodes_featureids,
        array_of(nodes_values, nodes_values_as_tensor),
        (nodes_truenodeids, nodes_falsenodeids),
        nodes_missing_value_tracks_true,
        (target_treeids, target_nodeids, target_ids, weights),
        n_targets,
    )
    given = traced(target_weights, target_weights_as_tensor)
    scores = _totals(
        x, trees, aggregate_function, given, traced(base_values, base_values_as_tensor)
    )
    is_double = declared[0] and declared[0].tensor_type.elem_type == onnx.TensorProto.DOUBLE
    return ops.cast(post.transformed(scores, post_transform), FLOAT64 if is_double else FLOAT32)


@operator("TreeEnsembleClassifier", domain=DOMAIN)
def classifier(
    x: Value,
    *,
    nodes_treeids: Sequence[int] = (),
    nodes_nodeids: Sequence[int] = (),
    nodes_modes: Sequence[str] = (),
    nodes_featureids: Sequence[int] = (),
    nodes_values: Sequence[float] = (),
    nodes_values_as_tensor: Value | None = None,
    nodes_truenodeids: Sequence[int] = (),
    nodes_falsenodeids: Sequence[int] = (),
    nodes_missing_value_tracks_true: Sequence[int] = (),
    nodes_hitrates: Sequence[float] = (),
    nodes_hitrates_as_tensor: Value | None = None,
    class_treeids: Sequence[int] = (),
    class_nodeids: Sequence[int] = (),
    class_ids: Sequence[int] = (),
    class_weights: Sequence[float] = (),
    class_weights_as_tensor: Value | None = None,
    base_values: Sequence[float] = (),
    base_values_as_tensor: Value | None = None,
    classlabels_int64s: Sequence[int] = (),
    post_transform: str = "NONE",
) -> tuple[Value, Value]:
    labels, weights = classlabels_int64s, array_of(class_weights, class_weights_as_tensor)
    trees = trees_by_ids(
        (nodes_treeids, nodes_nodeids),
        nodes_modes,
        nodes_featureids,
        array_of(nodes_values, nodes_values_as_tensor),
        (nodes_truenodeids, nodes_falsenodeids),
        nodes_missing_value_tracks_true,
        (class_treeids, class_nodeids, class_ids, weights),
        len(labels),
    )
    given = traced(class_weights, class_weights_as_tensor)
    base = traced(base_values, base_values_as_tensor)
    if len(labels) > 2:
        positions, scores = _many_classes(x, trees, given, base, post_transform)
        label = post.labelled(positions, labels, len(labels))
    elif len(labels) == 1:
        scores = _totals(x, trees, "SUM", given, base)
        label, scores = post.is_above(scores, 0), post.transformed(scores, post_transform)
    else:
        is_one_score = len(set(class_ids)) == 1
        is_probability = is_one_score and bool((weights >= 0).all())
        # Such weights aren't trained, since one below 0 would turn the score into a margin.
        trained = None if is_probability else given
        positions, scores = _two_classes(x, trees, trained, base, post_transform, is_probability)
        # With weights for both classes onnxruntime gives 0 or 1, whatever the labels are.
        label = post.labelled(positions, labels, 2) if is_one_score else positions
    return label, ops.cast(scores, FLOAT32)


def _with_base(scores: Value, base: Value) -> Value:
    if base.size not in (0, scores.shape[1]):
        raise Invalid(f"it has {base.size} base values for {scores.shape[1]} targets or classes")
    if not array_of((), base).any():
        return scores
    return scores + weight(ops.cast(base, scores.dtype), "base_values")


def _totals(x: Value, trees: Trees, aggregate: str, weights: Value, base: Value) -> Value:
    """Of one target, a leaf's first weight counts. Of several, one without a vote has no base."""
    if trees.target_count == 1:
        first = np.sort(np.unique(trees.votes.leaves, return_index=True)[1])
        trees = replace(trees, votes=Votes(*(column[first] for column in trees.votes)))
    ensemble = Ensemble(x, trees)
    scores = named(_with_base(ensemble.scores(aggregate, weights), base), "scores")
    if trees.target_count > 1 and base.size and not ensemble.always_voted.all():
        return ops.where(ensemble.is_voted, scores, 0)
    return scores


def _many_classes(
    x: Value, trees: Trees, weights: Value, base: Value, post_transform: str
) -> tuple[Value, Value]:
    ensemble = Ensemble(x, trees)
    scores = candidates = named(_with_base(ensemble.scores("SUM", weights), base), "scores")
    # A class without a vote can't win, which shows only if the others are at 0 or below.
    if not (base.size or (trees.votes.weights > 0).all() or ensemble.always_voted.all()):
        candidates = ops.where(ensemble.is_voted, scores, -np.inf)
    return post.best_class(candidates), post.transformed(scores, post_transform)


def _two_classes(
    x: Value,
    trees: Trees,
    weights: Value | None,
    base: Value,
    post_transform: str,
    is_probability: bool,
) -> tuple[Value, Value]:
    """Converters store one score, the second class's, under the first class's number.

    Where a row's leaves do vote for the second class, onnxruntime keeps two scores. It makes both
    from the first if there are two base values, and gives 0 for a class that has no vote.
    """
    if base.size not in (0, 1, 2):
        raise Invalid(f"it has {base.size} base values for 2 classes")
    has_two = bool(trees.votes.targets.any())
    ensemble = Ensemble(x, trees if has_two else replace(trees, target_count=1))
    sums, threshold = named(ensemble.scores("SUM", weights), "scores"), 0.5 if is_probability else 0

    # Two paths may read them, so that only the usual single one is trained.
    numbers = array_of((), base)
    bases = (
        [base] * 2
        if not has_two and base.size == 1
        else [ops.constant(numbers[:1]), ops.constant(numbers[1:])]
    )

    def column(of: Value, number: int) -> Value:
        return ops.slice(of, 1, number, number + 1)

    def if_voted_first(score: Value) -> Value:
        is_sure = ensemble.always_voted[0] or not base.size
        return score if is_sure else ops.where(column(ensemble.is_voted, 0), score, 0)

    def from_first() -> tuple[Value, Value]:
        score = named(_with_base(column(sums, 0), bases[0]), "score")
        if base.size == 2:
            score = if_voted_first(score)
            scores = post.transformed(ops.pad(score, [(0, 1)]), post_transform)
        else:
            scores = post.two_columns(score, post_transform, is_probability)
        return post.is_above(score, threshold), scores

    def from_both() -> tuple[Value, Value]:
        if base.size == 2:
            second = _with_base(column(sums, 0), bases[1])
            first = -second
        else:
            first, second = _with_base(column(sums, 0), bases[0]), column(sums, 1)
        scores = ops.concat([if_voted_first(first), second], 1) if base.size else sums
        return post.is_above(second, threshold), post.transformed(scores, post_transform)

    if not has_two or ensemble.always_voted[1]:
        return from_both() if has_two else from_first()
    has_second, both, first = column(ensemble.is_voted, 1), from_both(), from_first()
    positions = ops.where(ops.squeeze(has_second, 1), both[0], first[0])
    return positions, ops.where(has_second, both[1], first[1])
