"""The parts that attention operators share. Heads are [batch, heads, length, width]."""

import math
from dataclasses import dataclass
from functools import reduce

from unonnx.codegen.ir import ops
from unonnx.codegen.ir.dims import Dim
from unonnx.codegen.ir.dtypes import BOOL, FLOAT32, HALVES, DType
from unonnx.codegen.ir.graph import Invalid, Value
from unonnx.codegen.ir.naming import named
from unonnx.codegen.ir.ops import quantized


def split_heads(x: Value, count: Dim) -> Value:
    if x.rank != 3 or (isinstance(count, int) and count < 1):
        raise Invalid("it needs an input of rank 3 and a number of heads")
    batch, length, features = x.shape
    return ops.swap_axes(ops.reshape(x, [batch, length, count, features // count]), 1, 2)


def merge_heads(x: Value) -> Value:
    batch, count, length, width = x.shape
    return ops.reshape(ops.swap_axes(x, 1, 2), [batch, length, count * width])


def _repeat_heads(x: Value, count: Dim) -> Value:
    """Each head of keys or values serves a run of neighbouring query heads."""
    batch, own, length, width = x.shape
    if own == count:
        return x
    if isinstance(own, int) and isinstance(count, int) and count % own:
        raise Invalid(f"{count} query heads can't share {own} key heads")
    with ops.function("repeat_heads"):
        repeated = ops.expand(ops.unsqueeze(x, 2), [batch, own, count // own, length, width])
        return ops.reshape(repeated, [batch, count, length, width])


def positions_from(start: Dim | Value, length: Dim) -> Value:
    """The positions of queries, to compare with those of keys. A tensor has a start per sample."""
    if isinstance(start, Value):
        return ops.reshape(start, [start.size, 1, 1, 1]) + positions_from(0, length)
    return ops.unsqueeze(ops.arange(start, start + length), 1)


def band(queries: Value, key_count: Dim, before: int, after: int) -> Value | None:
    """The keys that lie at most so far from each query. A negative reach has no limit."""
    keys = ops.arange(0, key_count)
    upper = keys <= (queries + after if after else queries) if after >= 0 else None
    return joined_masks(upper, keys >= queries - before if before >= 0 else None)


def leading(lengths: Value, key_count: Dim) -> Value:
    """The first keys of each sample, given int64 counts."""
    return ops.arange(0, key_count) < ops.reshape(lengths, [lengths.size, 1, 1, 1])


def joined_masks(*masks: Value | None) -> Value | None:
    """Bool masks say which keys are seen, and float ones are added. So is the result, if any is."""
    flags = [mask for mask in masks if mask and mask.dtype == BOOL]
    biases = [mask for mask in masks if mask and mask.dtype != BOOL]
    seen = reduce(lambda a, b: a & b, flags) if flags else None
    bias = reduce(lambda a, b: a + b, biases) if biases else None
    return ops.where(seen, bias, -math.inf) if seen and bias else seen or bias


@dataclass
class Scoring:
    scale: float | None = None
    softcap: float = 0.0
    softmax_dtype: DType | None = None
    # For each head, the score of an extra key that has no value.
    sink: Value | None = None


def attend(
    query: Value, key: Value, value: Value, mask: Value | None, scoring: Scoring, show: int | None
) -> tuple[Value, Value | None]:
    """The result, and the scores at the stage `show`: scaled, capped, masked or normalised."""
    if not query.rank == key.rank == value.rank == 4 or (mask and mask.rank > 4):
        raise Invalid("its queries, keys, values and mask don't fit each other")
    key, value = (_repeat_heads(x, query.shape[1]) for x in (key, value))
    dtype, width, scale = query.dtype, query.shape[-1], scoring.scale
    value = ops.cast(value, dtype)
    if (
        scale
        and isinstance(width, int)
        and width
        and math.isclose(scale, width**-0.5, rel_tol=1e-7)
    ):
        scale = None
    wide = FLOAT32 if dtype in HALVES else dtype
    is_plain = scoring.softmax_dtype in (None, dtype, wide) and not scoring.sink
    if is_plain and not scoring.softcap and show is None:
        return ops.attention(query, key, value, mask, scale), None
    query, key, value = (ops.cast(x, wide) for x in (query, key, value))
    scores = ops.matmul(query, ops.swap_axes(key, 2, 3))
    if scale is None:
        stages = [scores / ops.unary("sqrt", ops.as_value(width, wide))]
    else:
        stages = [scores * scale]
    cap = scoring.softcap
    stages.append(ops.unary("tanh", stages[0] / cap) * cap if cap else stages[0])
    bias = mask if mask is None or mask.dtype == BOOL else ops.cast(mask, wide)
    stages.append(joined_masks(stages[1], bias) or stages[1])
    stages.append(_normalised(stages[2], scoring, may_be_blind=mask is not None))
    shown = None if show is None else ops.cast(stages[show], dtype)
    return ops.cast(ops.matmul(stages[3], value), dtype), shown


def _normalised(scores: Value, scoring: Scoring, may_be_blind: bool) -> Value:
    logits = ops.cast(scores, scoring.softmax_dtype or scores.dtype)
    if scoring.sink:
        sink = ops.along(ops.cast(scoring.sink, logits.dtype), 1, 4)
        extended = ops.concat([logits, ops.expand(sink, [*scores.shape[:3], 1])], 3)
        return ops.cast(ops.slice(ops.softmax(extended, 3), 3, 0, scores.shape[3]), scores.dtype)
    weights = ops.cast(ops.softmax(logits, 3), scores.dtype)
    if not may_be_blind:
        return weights
    return ops.where(ops.equal(ops.reduce("reduce_max", scores, [3]), -math.inf), 0, weights)


def angles_at(table: Value, positions: Value) -> Value:
    """Rows of a table of sines or cosines, for int64 positions."""
    return ops.take(quantized.table(table), positions, 0)


def for_all_heads(cos: Value, sin: Value, dtype: DType) -> tuple[Value, Value]:
    """Angles of [batch or 1, length, pairs], as `rotate` takes them."""
    cos, sin = (ops.unsqueeze(ops.cast(angles, dtype), 1) for angles in (cos, sin))
    return named(cos, "cos"), named(sin, "sin")


def rotate(x: Value, cos: Value, sin: Value, interleaved: bool) -> Value:
    """Turn the leading pairs of each head. `cos` and `sin` are [batch or 1, 1, length, pairs]."""
    width, turned = x.shape[3], 2 * cos.shape[-1]
    if isinstance(width, int) and isinstance(turned, int) and turned > width:
        raise Invalid(f"it can't rotate {turned} of {width} features")
    with ops.function("rotate"):
        if interleaved:
            real, imaginary = (ops.slice(x, 3, start, turned, 2) for start in (0, 1))
        else:
            half = cos.shape[-1]
            real, imaginary = (ops.slice(x, 3, start, start + half) for start in (0, half))
        real, imaginary = named(real, "real"), named(imaginary, "imaginary")
        parts = [real * cos - imaginary * sin, real * sin + imaginary * cos]
        if interleaved:
            parts = [ops.reshape(ops.stack(parts, 4), [*x.shape[:3], turned])]
        return ops.concat([*parts, ops.slice(x, 3, turned, width)], 3)
