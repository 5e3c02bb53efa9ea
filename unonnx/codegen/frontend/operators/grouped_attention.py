"""GroupQueryAttention, with each kind of cache that onnxruntime has for it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from unonnx.codegen.frontend.operators.quantization import MICROSOFT
from unonnx.codegen.frontend.registry import Item, Translations, choice
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.builder import cursor
from unonnx.codegen.ir.dims import Dim
from unonnx.codegen.ir.dtypes import BOOL, FLOAT32, INT8, INT64, UINT8, DType
from unonnx.codegen.ir.graph import Invalid, Unsupported, Value
from unonnx.codegen.ir.naming import named
from unonnx.codegen.ir.ops import heads, quantized
from unonnx.codegen.ir.ops.decoding import update_cache

operator = Translations()


class _Codec(NamedTuple):
    """How a cache is stored: as floats, as int8, or as 4-bit codes offset by 8, two to a byte."""

    scale: Value | None
    bits: int

    def encoded(self, x: Value) -> Value:
        if self.scale is None:
            return x
        steps = ops.unary("round", ops.cast(x, FLOAT32) / self._per_head(x))
        if self.bits == 8:
            return ops.cast(ops.clip(steps, -128, 127), INT8)
        codes, width = ops.clip(steps, -8, 7) + 8, x.shape[3]
        low, high = (ops.slice(codes, 3, first, width, 2) for first in (0, 1))
        return ops.cast(low + high * 16, UINT8)

    def decoded(self, codes: Value, dtype: DType) -> Value:
        if self.scale is None:
            return codes
        if self.bits == 8:
            steps = ops.cast(codes, FLOAT32)
        else:
            steps = ops.cast(quantized.split_bytes(codes, 4), FLOAT32) - 8
        return ops.cast(steps * self._per_head(steps), dtype)

    def _per_head(self, x: Value) -> Value:
        assert self.scale
        scale = quantized.table(self.scale)
        return ops.reshape(scale, [] if scale.size == 1 else [x.shape[1], 1, x.shape[3]])


def _codec(kind: str, scale: Value | None, bits: int) -> _Codec:
    choice("its cache's quantisation", kind.upper(), "NONE", "PER_TENSOR", "PER_CHANNEL")
    if kind.upper() == "NONE":
        return _Codec(None, 0)
    if scale is None or bits not in (4, 8):
        raise Invalid("a quantised cache needs its scales, and a width of 4 or 8 bits")
    return _Codec(scale, bits)


class _Span(NamedTuple):
    """For each sample, the positions at which its new tokens begin and end."""

    starts: Value
    ends: Value


def _updated_cache(past: Value | None, new: Value, starts: Value, capacity: Dim) -> Value:
    past = past or ops.full(ops.with_size(new.shape, 2, capacity), 0, new.dtype)
    return update_cache(past, new, starts, capacity)


@contextmanager
def _outside_the_layer() -> Iterator[None]:
    """For what all layers work out alike. In their common module, it is then done once."""
    at = cursor()
    own = at.origin
    layer = next((scope for scope in own.scope.lineage() if scope.is_item), None)
    at.origin = replace(own, scope=layer.parent.parent) if layer else own
    try:
        yield
    finally:
        at.origin = own


def _first_rows(x: Value, counts: Value) -> Value:
    """With zeros after each sample's count."""
    return ops.where(heads.positions_from(0, x.shape[2]) < ops.along(counts, 0, 4), x, 0)


def _cache_like(past: Value | None, new: Value) -> Value | None:
    return past and ops.with_shape(past, ops.with_size(new.shape, 2, *past.shape[2:3]))


class _Window:
    """A cache of the last positions alone, from row 0 on. It drops several at a time when full."""

    def __init__(self, span: _Span, capacity: Dim, length: Dim, width: int) -> None:
        self._capacity, self._drop = capacity, dims.maximum(capacity - width + 1, 1)
        self._start, self._end = (ops.along(each, 0, 4) for each in span)
        self._oldest = self._first_held(self._start)
        old, new = self._oldest + ops.arange(0, capacity), self._start + ops.arange(0, length)
        # Of the old rows and the new ones, side by side.
        self.positions = ops.concat([old, new], 3)
        self.is_filled = ops.concat([old < self._start, new < self._end], 3)

    def _first_held(self, total: Value) -> Value:
        excess = ops.maximum(total - self._capacity, 0)
        return (excess + (self._drop - 1)) / self._drop * self._drop

    def kept(self, rows: Value) -> Value:
        """The next cache. onnxruntime leaves its unused rows undefined, and here they are zeros."""
        wanted = self._first_held(self._end) + heads.positions_from(0, self._capacity)
        is_old, is_used = wanted < self._start, wanted < self._end
        sources = ops.where(is_old, wanted - self._oldest, wanted - self._start + self._capacity)
        shape = ops.with_size(rows.shape, 2, self._capacity)
        sources = ops.expand(ops.where(is_used, sources, 0), shape)
        return ops.where(is_used, ops.take_along(rows, sources, 2), 0)

    def columns(self, bias: Value, batch: Dim) -> Value:
        """A bias has a column for every position, held or not."""
        bias = ops.expand(bias, [batch, *bias.shape[1:]])
        places = ops.expand(ops.where(self.is_filled, self.positions, 0), [*bias.shape[:3], 1])
        return ops.take_along(bias, places, 3)


def _given_positions(ids: Value, length: Dim, is_prompt: Dim) -> Value:
    """In a first prompt only the very first id counts, and all samples count up from it."""
    counted = ops.slice(ops.slice(ids, 0, 0, 1), 1, 0, 1) + ops.arange(0, length)
    return ops.where(ops.from_sizes(is_prompt, BOOL), counted, ops.slice(ids, 1, 0, length))


def _per_sample(numbers: Value, batch: Dim) -> Value:
    return ops.cast(ops.with_shape(ops.flatten(numbers), (batch,)), INT64)


@operator("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    last_positions: Value,
    total_length: Value,
    cos: Value | None = None,
    sin: Value | None = None,
    position_ids: Value | None = None,
    attention_bias: Value | None = None,
    head_sink: Value | None = None,
    k_scale: Value | None = None,
    v_scale: Value | None = None,
    q_norm_weight: Value | None = None,
    k_norm_weight: Value | None = None,
    query_seqlens: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    k_norm_epsilon: float = 0.0,
    k_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    local_window_size: int = -1,
    q_norm_epsilon: float = 0.0,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    sliding_window_cache: int = 0,
    smooth_softmax: int = -1,
    softcap: float = 0.0,
    v_quant_type: str = "NONE",
) -> tuple[Item, ...]:
    """The past may be a buffer with room to spare, and samples may have different lengths.

    With no new keys, it reads a cache that another layer has written.
    """
    choice("qk_output", qk_output, 0, 1, 2)
    if not (key and value):
        width = query.shape[2] // (num_heads + 2 * kv_num_heads)
        sizes = [width * count for count in (num_heads, kv_num_heads, kv_num_heads)]
        query, key, value = ops.split(query, 2, sizes)
    batch, length, added = *query.shape[:2], key.shape[1]
    only_reads = added == 0 and past_key is not None
    if not only_reads:
        is_paired = dims.equal(added, length)
        check = ops.require if isinstance(is_paired, int) else ops.support_only
        check(is_paired, "its keys and queries must be equally many")
    query = heads.split_heads(query, num_heads)
    key, value = (heads.split_heads(x, kv_num_heads) for x in (key, value))
    if q_norm_weight and k_norm_weight:
        query = ops.rms_norm(query, q_norm_weight, 1, q_norm_epsilon or qk_norm_epsilon)
        key = ops.rms_norm(key, k_norm_weight, 1, k_norm_epsilon or qk_norm_epsilon)
    total = ops.read_int(total_length, 0, dims.MAX_SIZE)
    ops.not_empty(batch, total)
    with _outside_the_layer():
        ends = named(_per_sample(last_positions, batch) + 1, "ends")
        counts = query_seqlens and _per_sample(query_seqlens, batch)
        # A prompt may be padded at its end.
        starts = named(ends - counts if counts else ops.maximum(ends - length, 0), "starts")
    if do_rotary:
        if not (cos and sin):
            raise Invalid("it has no tables to rotate by")
        with _outside_the_layer():
            if position_ids:
                is_prompt = 0 if counts else dims.equal(total, length)
                positions = _given_positions(position_ids, length, is_prompt)
            else:
                positions = ops.unsqueeze(starts, 1) + ops.arange(0, length)
            if counts:  # The padding may lie beyond the tables.
                is_real = ops.arange(0, length) < ops.unsqueeze(counts, 1)
                positions = ops.where(is_real, positions, 0)
            cos, sin = (heads.angles_at(table, positions) for table in (cos, sin))
            cos, sin = heads.for_all_heads(cos, sin, query.dtype)
        query = heads.rotate(query, cos, sin, bool(rotary_interleaved))
        key = key if only_reads else heads.rotate(key, cos, sin, bool(rotary_interleaved))

    key_codec = _codec(k_quant_type, k_scale, kv_cache_bit_width)
    value_codec = _codec(v_quant_type, v_scale, kv_cache_bit_width)
    key, value = key_codec.encoded(key), value_codec.encoded(value)
    past_key, past_value = _cache_like(past_key, key), _cache_like(past_value, value)
    before = local_window_size - 1 if local_window_size > 0 else -1
    if sliding_window_cache:
        if not (past_key and past_value) or before < 0:
            raise Invalid("a sliding cache needs a past and a window")
        if only_reads or qk_output:
            raise Unsupported("a sliding cache can't be another layer's, or come with a QK output")
        window = _Window(_Span(starts, ends), past_key.shape[2], length, local_window_size)
        used = [ops.concat(pair, 2) for pair in ([past_key, key], [past_value, value])]
        key, value = map(window.kept, used)
        # What the unused rows hold may be anything, NaN included.
        used = [ops.where(ops.swap_axes(window.is_filled, 2, 3), rows, 0) for rows in used]
        ages = heads.positions_from(starts, length) - window.positions
        seen: list[Value | None] = [(ages >= 0) & (ages <= before) & window.is_filled]
        bias = attention_bias and window.columns(attention_bias, batch)
    else:
        capacity = dims.maximum(total, past_key.shape[2]) if past_key else total
        with _outside_the_layer():
            first_rows = named(ops.along(starts, 0, 4), "starts")
            queries = first_rows + heads.positions_from(0, length)
            band = heads.band(queries, total, before, 0 if causal else -1)
            seen = [heads.joined_masks(band, heads.leading(ends, total))]
        if only_reads and past_key and past_value:
            key, value = _first_rows(past_key, ends), _first_rows(past_value, ends)
        else:
            if counts:
                key, value = _first_rows(key, counts), _first_rows(value, counts)
            key = _updated_cache(past_key, key, first_rows, capacity)
            value = _updated_cache(past_value, value, first_rows, capacity)
        bias = attention_bias and ops.slice(attention_bias, 3, 0, total)
        used = [ops.slice(cache, 2, 0, total) for cache in (key, value)]
    if counts:
        seen.append(heads.positions_from(0, length) < ops.along(counts, 0, 4))
    is_seen = heads.joined_masks(*seen)

    sink = head_sink or (ops.constant([0], query.dtype) if smooth_softmax == 1 else None)
    result, scores = heads.attend(
        query,
        key_codec.decoded(used[0], query.dtype),
        value_codec.decoded(used[1], query.dtype),
        heads.joined_masks(is_seen, bias),
        heads.Scoring(scale or None, softcap, sink=sink),
        qk_output + 1 if qk_output else None,
    )
    if scores and is_seen:
        scores = ops.where(is_seen, scores, 0)
    return heads.merge_heads(result), key, value, scores
