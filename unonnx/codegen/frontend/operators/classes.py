"""Operators on tensors of class or token numbers."""

from collections.abc import Sequence

import numpy as np

from unonnx.codegen.frontend.registry import Translations, choice
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.dtypes import FLOAT32, INT64
from unonnx.codegen.ir.graph import Invalid, Value

operator = Translations()


@operator("OneHot")
def one_hot(indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    count = ops.read_int(ops.cast(depth, INT64), 0, dims.MAX_SIZE)
    chosen = ops.unsqueeze(ops.wrap_indices(indices, count), axis)
    is_hot = ops.equal(chosen, ops.along(ops.arange(0, count), axis, chosen.rank))
    if values.constant and values.constant.load().tolist() == [0, 1]:
        return ops.cast(is_hot, values.dtype)
    off, on = (ops.index(ops.flatten(values), 0, position) for position in (0, 1))
    return ops.where(is_hot, on, off)


@operator("NegativeLogLikelihoodLoss")
def nll_loss(
    log_chances: Value,
    labels: Value,
    weights: Value | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> Value:
    choice("reduction", reduction, "none", "sum", "mean")
    with ops.function("nll_loss"):
        labels = ops.cast(labels, INT64)
        is_ignored = None if ignore_index is None else ops.equal(labels, ignore_index)
        labels = ops.where(is_ignored, 0, labels) if is_ignored else labels
        picked = ops.take_along(log_chances, ops.unsqueeze(labels, 1), 1)
        losses = -ops.widened(ops.squeeze(picked, 1))
        shares = ops.full(labels.shape, 1, losses.dtype)
        if weights:
            shares = ops.widened(ops.take(weights, labels, 0))
            losses = losses * shares
        if is_ignored:
            losses, shares = ops.where(is_ignored, 0, losses), ops.where(is_ignored, 0, shares)
        axes = range(labels.rank)
        if reduction == "mean" and not weights and not is_ignored:
            losses = ops.reduce("mean", losses, axes, keep=False)
        elif reduction != "none":
            losses = ops.reduce("sum", losses, axes, keep=False)
            if reduction == "mean":
                losses = losses / ops.reduce("sum", shares, axes, keep=False)
        return ops.cast(losses, log_chances.dtype)


@operator("SoftmaxCrossEntropyLoss")
def cross_entropy(
    scores: Value,
    labels: Value,
    weights: Value | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> tuple[Value, Value]:
    log_chances = ops.softmax(scores, 1, log=True)
    loss = nll_loss(log_chances, labels, weights, ignore_index=ignore_index, reduction=reduction)
    return loss, log_chances


@operator("TfIdfVectorizer")
def tf_idf(
    tokens: Value,
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int],
    pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
) -> Value:
    choice("pool_strings", list(pool_strings), [])
    choice("mode", mode, "TF", "IDF", "TFIDF")
    if tokens.rank not in (1, 2) or min(ngram_indexes) < 0:
        raise Invalid("it needs a vector or a matrix, and indexes that are not negative")
    rows, width = ops.with_rank(ops.cast(tokens, INT64), 2), max(ngram_indexes) + 1
    counts, seen = ops.full([width, rows.shape[0]], 0, FLOAT32), 0
    # The pool holds all 1-grams, then all 2-grams, and so on.
    for length, pool in enumerate(np.split(np.array(pool_int64s), ngram_counts[1:]), 1):
        grams = pool.reshape(-1, length)
        places, seen = ngram_indexes[seen : seen + len(grams)], seen + len(grams)
        if len(grams) and min_gram_length <= length <= max_gram_length:
            for stride in range(1, max_skip_count + 2 if length > 1 else 2):
                found = _count_grams(rows, ops.constant(grams, INT64), length, stride)
                counts = ops.scatter_rows(counts, ops.constant(places, INT64), found, "add")
    counts = ops.reshape(ops.transpose(counts, [1, 0]), [*tokens.shape[:-1], width])
    counts = ops.minimum(counts, 1) if mode == "IDF" else counts
    if not weights or mode == "TF":
        return counts
    scales = np.zeros(width, FLOAT32)
    scales[list(ngram_indexes)] = weights
    return counts * ops.constant(scales)


def _count_grams(rows: Value, grams: Value, length: int, stride: int) -> Value:
    """How often each gram occurs in each row with its tokens `stride` apart, as [grams, rows]."""
    starts = ops.arange(0, dims.maximum(rows.shape[1] - (length - 1) * stride, 0))
    windows = ops.take(rows, ops.unsqueeze(starts, 1) + ops.arange(0, length) * stride, 1)
    matches = ops.equal(windows, ops.unsqueeze(grams, 1, 2))
    is_whole = ops.reduce("reduce_min", matches, [3], keep=False)
    return ops.reduce("sum", ops.cast(is_whole, FLOAT32), [2], keep=False)
