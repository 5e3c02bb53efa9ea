"""onnxruntime's operators on token ids."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from unonnx.codegen.frontend.operators.quantization import MICROSOFT
from unonnx.codegen.frontend.operators.recurrences import each_sequence
from unonnx.codegen.frontend.registry import Translations, choice
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.dtypes import BOOL, INT32, INT64, UINT32, UINT64, DType
from unonnx.codegen.ir.graph import Invalid, Value

operator = Translations()
contrib = partial(operator, domain=MICROSOFT)

_WORD = 2**32 - 1


@contrib("NGramRepeatBlock")
def block_repeats(ids: Value, scores: Value, *, ngram_size: int) -> Value:
    """A token is barred if it once followed what the last tokens are now."""
    if ngram_size < 1:
        raise Invalid("its n-grams must have a token at least")
    length = ids.shape[1]

    def blocked() -> list[Value]:
        count = dims.maximum(length - ngram_size + 1, 0)
        followers = ops.slice(ids, 1, ngram_size - 1, ngram_size - 1 + count)
        hits = ops.full(followers.shape, 1, INT64)
        for at in range(ngram_size - 1):
            last = ops.slice(ids, 1, count + at, count + at + 1)
            hits = ops.where(ops.equal(ops.slice(ids, 1, at, at + count), last), hits, 0)
        # Only a token that is barred needs to have a score.
        barred = followers * hits
        totals = ops.scatter_along(ops.full(scores.shape, 0, INT64), barred, hits, 1, "add")
        return [ops.where(totals > 0, -math.inf, scores)]

    with ops.function("block_repeats"):
        return ops.branch(dims.at_least(length, ngram_size), blocked, lambda: [scores])[0]


@contrib("WordConvEmbedding")
def word_embedding(
    letters: Value,
    weight: Value,
    bias: Value,
    table: Value,
    *,
    char_embedding_size: int = -1,
    conv_window_size: int = -1,
    embedding_size: int = -1,
) -> Value:
    """Each row is a word, padded with zeros. One that begins with a zero gives zeros."""
    span, width = weight.shape[2:]
    if not isinstance(span, int) or not isinstance(width, int):
        raise Invalid("its weight must have a fixed shape")
    letters = ops.cast(letters, INT64)
    images = ops.unsqueeze(ops.embedding(letters, table), 1)
    window = ops.Window((span, width), (1, 1), (1, 1), ((0, 0), (0, 0)))
    features = ops.unary("tanh", ops.squeeze(ops.conv(images, weight, bias, window), 3))
    lengths = ops.maximum(ops.reduce("sum", ops.cast(letters > 0, INT64), [1]), span)
    is_within = ops.arange(span, span + features.shape[2]) <= ops.unsqueeze(lengths, 2)
    pooled = ops.reduce("reduce_max", ops.where(is_within, features, -1), [2], keep=False)
    return ops.where(ops.slice(letters, 1, 0, 1) > 0, pooled, 0)


def _times(x: Value, factor: int) -> Value:
    """Modulo 2³², in two halves so that no int64 overflows."""
    high, low = x * (factor >> 16) & 0xFFFF, x * (factor & 0xFFFF)
    return (high * 0x10000 + low) & _WORD


def _rotated(x: Value, bits: int) -> Value:
    return (x * (1 << bits) & _WORD) | ops.binary("shift_right", x, 32 - bits)


def _folded(x: Value, bits: int) -> Value:
    return ops.binary("xor", x, ops.binary("shift_right", x, bits))


@contrib("MurmurHash3")
def murmur_hash(x: Value, *, positive: int = 1, seed: int = 0) -> Value:
    """The 32-bit hash of each element's bytes."""
    if x.dtype.itemsize < 4:
        raise Invalid(f"it can't hash {x.dtype}")
    with ops.function("murmur_hash"):
        is_integer = x.dtype in (INT32, INT64, UINT32, UINT64)
        whole = x if is_integer else ops.bit_cast(x, INT32 if x.dtype.itemsize == 4 else INT64)
        bits = ops.cast(whole, INT64)
        state = ops.constant(seed & _WORD, INT64)
        for word in [bits, ops.binary("shift_right", bits, 32)][: x.dtype.itemsize // 4]:
            mixed = _times(_rotated(_times(word & _WORD, 0xCC9E2D51), 15), 0x1B873593)
            state = (_rotated(ops.binary("xor", mixed, state), 13) * 5 + 0xE6546B64) & _WORD
        state = _times(_folded(ops.binary("xor", state, x.dtype.itemsize), 16), 0x85EBCA6B)
        state = _folded(_times(_folded(state, 13), 0xC2B2AE35), 16)
        return ops.cast(state, UINT32 if positive else INT32)


class _Hashing(NamedTuple):
    """What all sequences of a node share. `longest` is the size of its longest n-gram."""

    longest: int
    heads: int
    multipliers: Value
    sizes: Value
    offsets: Value | None
    filler: Value
    """Stands for tokens before the start."""
    resets: bool
    """Whether the filler, where it is a token, ends a text."""

    def history(self, ids: Value, past: Value | None) -> Value:
        before = past or ops.expand(self.filler, [ids.shape[0], self.longest - 1])
        return ops.concat([ops.with_shape(before, (ids.shape[0], self.longest - 1)), ids], 1)

    def last(self, history: Value) -> Value:
        return ops.slice(history, 1, history.shape[1] - self.longest + 1, history.shape[1])

    def hashes(self, history: Value, segments: Value | None) -> Value:
        """Both begin with the tokens before the first one to hash."""
        length = history.shape[1] - self.longest + 1

        def back(x: Value, steps: int) -> Value:
            return ops.slice(x, 1, self.longest - 1 - steps, self.longest - 1 - steps + length)

        with ops.function("hash_ngrams"):
            mixes = [back(history, 0) * ops.index(self.multipliers, 0, 0)]
            is_cut = ops.constant(False, BOOL)
            for steps in range(1, self.longest):
                if self.resets:
                    is_cut = is_cut | ops.equal(back(history, steps), self.filler)
                if segments:
                    is_cut = is_cut | ~ops.equal(back(segments, steps), back(segments, 0))
                ids = ops.where(is_cut, self.filler, back(history, steps))
                term = ids * ops.index(self.multipliers, 0, steps)
                mixes.append(ops.binary("xor", mixes[-1], term))
            each = ops.stack([mix for mix in mixes[1:] for _ in range(self.heads)], 2)
            result = ops.binary("mod", each, self.sizes)
            return result + self.offsets if self.offsets else result


def _filler(end: Value | None, pad: int, dtype: DType) -> Value:
    return ops.reshape(end, []) if end else ops.constant(pad, dtype)


@contrib("NGramHashMapping")
def hash_ngrams(
    ids: Value,
    multipliers: Value,
    sizes: Value,
    past: Value | None = None,
    offsets: Value | None = None,
    end: Value | None = None,
    segments: Value | None = None,
    *,
    max_ngram_size: int,
    n_head_per_ngram: int,
    pad_id: int,
    reset_on_eos: int = 0,
) -> tuple[Value, Value]:
    filler, resets = _filler(end, pad_id, ids.dtype), bool(end and reset_on_eos)
    rule = _Hashing(max_ngram_size, n_head_per_ngram, multipliers, sizes, offsets, filler, resets)
    history = rule.history(ids, past)
    segments = segments and ops.pad(segments, [(max_ngram_size - 1, 0)], "edge")
    return rule.hashes(history, segments), rule.last(history)


@contrib("VarlenNGramHashMapping")
def hash_packed_ngrams(
    ids: Value,
    multipliers: Value,
    sizes: Value,
    bounds: Value,
    past: Value | None = None,
    offsets: Value | None = None,
    end: Value | None = None,
    segments: Value | None = None,
    past_segments: Value | None = None,
    capture_count: Value | None = None,
    *,
    max_ngram_size: int,
    n_head_per_ngram: int,
    pad_id: int,
    reset_on_eos: int = 0,
    state_update_capacity: int = 0,
) -> tuple[Value, ...]:
    choice("state_update_capacity", state_update_capacity, 0)
    filler, resets = _filler(end, pad_id, ids.dtype), bool(end and reset_on_eos)
    rule = _Hashing(max_ngram_size, n_head_per_ngram, multipliers, sizes, offsets, filler, resets)

    def one(own: Callable[[Value], Value], row: Callable[[Value], Value]) -> list[Value]:
        history = rule.history(ops.unsqueeze(own(ids), 0), past and row(past))
        parts = segments and ops.unsqueeze(own(segments), 0)
        if parts and past_segments:
            parts = rule.history(parts, row(past_segments))
        elif parts:
            parts = ops.pad(parts, [(max_ngram_size - 1, 0)], "edge")
        hashes = ops.squeeze(rule.hashes(history, parts), 0)
        return [hashes, *map(rule.last, filter(None, [history, parts]))]

    return tuple(each_sequence(bounds, one))
