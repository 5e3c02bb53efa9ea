"""The attention operators that onnxruntime's optimiser and model builder write."""

from collections.abc import Sequence

from unonnx.codegen.frontend.operators.quantization import MICROSOFT
from unonnx.codegen.frontend.operators.quantized_layers import matmul_integer_to_float
from unonnx.codegen.frontend.registry import Item, Translations, choice
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.dims import Dim
from unonnx.codegen.ir.dtypes import BOOL, INT64
from unonnx.codegen.ir.graph import Invalid, Unsupported, Value
from unonnx.codegen.ir.naming import named
from unonnx.codegen.ir.ops import heads

operator = Translations()


def _refuse_inputs(**inputs: Value | None) -> None:
    for name, value in inputs.items():
        if value is not None:
            raise Unsupported(f"the input {name} is not supported")


def _seen_keys(mask: Value, batch: Dim, count: Dim) -> Value:
    """A vector holds where each sample's keys end, and may go on with where they start."""
    if mask.rank in (2, 3):
        return ops.unsqueeze(mask > 0, *range(1, 5 - mask.rank))
    if mask.rank != 1:
        raise Unsupported(f"a mask of rank {mask.rank} is not supported")
    bounds, size = ops.cast(mask, INT64), mask.size
    if size == batch:
        return heads.leading(bounds, count)
    ops.require(dims.one_of(size, [batch, 2 * batch]), "a mask needs one or two numbers a sample")
    padded = ops.pad(bounds, [(0, dims.maximum(2 * batch - size, 0))])
    ends, starts = (ops.slice(padded, 0, at, at + batch) for at in (0, batch))
    return heads.leading(ends, count) & ~heads.leading(starts, count)


def _attend(
    parts: Sequence[Value],
    past: Sequence[Value],
    mask: Value | None,
    bias: Value | None,
    is_causal: int,
    hidden: float,
    scale: float,
) -> tuple[Value, Value, Value]:
    """Padding only lowers a score by `hidden`, so a sample that is all padding sees every key."""
    query, key, value = parts
    length = query.shape[2]
    if is_causal:  # Otherwise onnxruntime's results follow no rule.
        is_defined = dims.either(dims.equal(key.shape[2], length), dims.equal(length, 1))
        ops.require(is_defined, "causal attention needs one query, or as many as new keys")
    if past:
        key, value = ops.concat([past[0], key], 2), ops.concat([past[1], value], 2)
    count = key.shape[2]
    if mask:
        zero = ops.constant(0, query.dtype)
        mask = ops.where(_seen_keys(mask, query.shape[0], count), zero, hidden)
    positions = heads.positions_from(count - length, length)
    causal = heads.band(positions, count, -1, 0 if is_causal else -1)
    mask = heads.joined_masks(mask, bias, causal)
    result, _ = heads.attend(query, key, value, mask, heads.Scoring(scale or None), None)
    return heads.merge_heads(result), key, value


def _self_attention(
    projected: Value, sizes: Sequence[Dim], count: int, past: Value | None
) -> tuple[list[Value], list[Value]]:
    """Queries, keys and values, and the past keys and values."""
    parts = ops.split(projected, 2, sizes or [projected.shape[2] // 3] * 3)
    earlier = [ops.index(past, 0, at) for at in (0, 1)] if past else []
    return [heads.split_heads(part, count) for part in parts], earlier


@operator("Attention", domain=MICROSOFT)
def attention(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    past_sequence_length: Value | None = None,
    *,
    outputs: list[bool],
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Sequence[int] = (),
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Item, ...]:
    choice("do_rotary", do_rotary, 0)
    choice("past_present_share_buffer", past_present_share_buffer, 0)
    projected = ops.linear(x, weight, bias, transposed=True)
    parts, earlier = _self_attention(projected, qkv_hidden_sizes, num_heads, past)
    result, *present = _attend(
        parts, earlier, mask, attention_bias, unidirectional, mask_filter_value, scale
    )
    return result, ops.stack(present, 0) if any(outputs[1:]) else None


@operator("QAttention", domain=MICROSOFT)
def quantized_attention(
    x: Value,
    weight: Value,
    bias: Value,
    x_scale: Value,
    weight_scale: Value,
    mask: Value | None = None,
    x_zero_point: Value | None = None,
    weight_zero_point: Value | None = None,
    past: Value | None = None,
    *,
    outputs: list[bool],
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Item, ...]:
    choice("do_rotary", do_rotary, 0)
    choice("past_present_share_buffer", past_present_share_buffer, 0)
    projected = matmul_integer_to_float(
        x, weight, x_scale, weight_scale, x_zero_point, weight_zero_point, bias
    )
    parts, earlier = _self_attention(projected, (), num_heads, past)
    result, *present = _attend(parts, earlier, mask, None, unidirectional, mask_filter_value, scale)
    return result, ops.stack(present, 0) if any(outputs[1:]) else None


@operator("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    past_sequence_length: Value | None = None,
    cache_indirection: Value | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Item, ...]:
    _refuse_inputs(past_sequence_length=past_sequence_length, cache_indirection=cache_indirection)
    parts: list[Value] = []
    for x in filter(None, (query, key, value)):
        if x.rank == 5:  # Two or three of them, packed as [batch, length, heads, which, width].
            count = 3 if x is query else 2
            shape = [*x.shape[:2], x.shape[2] * x.shape[4]]
            parts += [ops.reshape(ops.index(x, 3, at), shape) for at in range(count)]
        else:
            parts.append(x)
    if len(parts) != 3:
        raise Invalid("it needs queries, keys and values")
    if bias:
        width = parts[0].shape[2]
        shifts = ops.split(bias, 0, [width, width, bias.size - 2 * width])
        # Keys and values that come split into heads are from a cache, and have their bias.
        parts = [x + b if x.rank == 3 else x for x, b in zip(parts, shifts, strict=True)]
    parts = [heads.split_heads(x, num_heads) if x.rank == 3 else x for x in parts]
    past = [past_key, past_value] if past_key and past_value else []
    return _attend(parts, past, mask, attention_bias, unidirectional, mask_filter_value, scale)


def _updated_cache(past: Value | None, new: Value, starts: Value, capacity: Dim) -> Value:
    """Each sample's first `starts` rows of `past`, then `new`, then zeros."""
    if past:
        cache = ops.pad(past, [(0, capacity - past.shape[2]), (0, 0)])
    else:
        cache = ops.full(ops.with_size(new.shape, 2, capacity), 0, new.dtype)
    with ops.function("update_cache"):
        first = ops.along(starts, 0, 4)
        kept = ops.where(heads.positions_from(0, cache.shape[2]) < first, cache, 0)
        rows = ops.expand(first + heads.positions_from(0, new.shape[2]), new.shape)
        return ops.scatter_along(kept, rows, new, 2, "none")


def _cache_like(past: Value | None, new: Value) -> Value | None:
    return past and ops.with_shape(past, ops.with_size(new.shape, 2, *past.shape[2:3]))


def _given_positions(ids: Value, length: Dim, is_prompt: Dim) -> Value:
    """In a first prompt only the very first id counts, and all samples count up from it."""
    counted = ops.slice(ops.slice(ids, 0, 0, 1), 1, 0, 1) + ops.arange(0, length)
    return ops.where(ops.from_sizes(is_prompt, BOOL), counted, ops.slice(ids, 1, 0, length))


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
    k_quant_type: str = "NONE",
    local_window_size: int = -1,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    sliding_window_cache: int = 0,
    smooth_softmax: int = -1,
    softcap: float = 0.0,
    v_quant_type: str = "NONE",
) -> tuple[Item, ...]:
    """The past may be a buffer with room to spare, and samples may have different lengths."""
    choice("k_quant_type", k_quant_type, "NONE")
    choice("v_quant_type", v_quant_type, "NONE")
    choice("qk_output", qk_output, 0)
    choice("sliding_window_cache", sliding_window_cache, 0)
    _refuse_inputs(k_scale=k_scale, v_scale=v_scale, query_seqlens=query_seqlens)
    if not (key and value):
        width = query.shape[2] // (num_heads + 2 * kv_num_heads)
        sizes = [width * count for count in (num_heads, kv_num_heads, kv_num_heads)]
        query, key, value = ops.split(query, 2, sizes)
    length = query.shape[1]
    ops.require(dims.equal(key.shape[1], length), "its keys and queries must be equally many")
    query = heads.split_heads(query, num_heads)
    key, value = (heads.split_heads(x, kv_num_heads) for x in (key, value))
    if q_norm_weight and k_norm_weight:
        query = ops.rms_norm(query, q_norm_weight, 1, qk_norm_epsilon)
        key = ops.rms_norm(key, k_norm_weight, 1, qk_norm_epsilon)
    total = ops.read_int(total_length, 0, dims.MAX_SIZE)
    ops.not_empty(query.shape[0], total)
    past_key, past_value = _cache_like(past_key, key), _cache_like(past_value, value)
    last_positions = ops.with_shape(ops.flatten(last_positions), query.shape[:1])
    ends = named(ops.cast(last_positions, INT64) + 1, "ends")
    starts = named(ops.maximum(ends - length, 0), "starts")  # A prompt may be padded at its end.
    if do_rotary:
        if not (cos and sin):
            raise Invalid("it has no tables to rotate by")
        if position_ids:
            positions = _given_positions(position_ids, length, dims.equal(total, length))
        else:
            positions = ops.unsqueeze(starts, 1) + ops.arange(0, length)
        cos, sin = (heads.angles_at(table, positions) for table in (cos, sin))
        query, key = (heads.rotate(x, cos, sin, bool(rotary_interleaved)) for x in (query, key))
    capacity = dims.maximum(total, past_key.shape[2]) if past_key else total
    key = _updated_cache(past_key, key, starts, capacity)
    value = _updated_cache(past_value, value, starts, capacity)
    before = local_window_size - 1 if local_window_size > 0 else -1
    mask = heads.joined_masks(
        heads.band(heads.positions_from(starts, length), total, before, 0 if causal else -1),
        heads.leading(ends, total),
        attention_bias and ops.slice(attention_bias, 3, 0, total),
    )
    sink = head_sink or (ops.constant([0], query.dtype) if smooth_softmax == 1 else None)
    scoring = heads.Scoring(scale or None, softcap, sink=sink)
    used = (ops.slice(cache, 2, 0, total) for cache in (key, value))
    result, _ = heads.attend(query, next(used), next(used), mask, scoring, None)
    return heads.merge_heads(result), key, value
