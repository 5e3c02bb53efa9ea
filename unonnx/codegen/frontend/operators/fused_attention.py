"""The attention operators that onnxruntime's optimiser and model builder write."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unonnx.codegen.frontend.operators.quantization import MICROSOFT
from unonnx.codegen.frontend.operators.quantized_layers import matmul_integer_to_float
from unonnx.codegen.frontend.registry import Item, Translations, choice
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.dims import Dim
from unonnx.codegen.ir.dtypes import FLOAT32, INT64
from unonnx.codegen.ir.graph import Invalid, Unsupported, Value
from unonnx.codegen.ir.ops import heads

operator = Translations()


class _Settings(NamedTuple):
    is_causal: int
    # Padding only lowers a score by this, so a sample that is all padding sees every key.
    hidden: float
    scale: float
    shows_scores: bool = False


class _Past(NamedTuple):
    key: Value
    value: Value
    # With a length, they are buffers that have room to spare.
    length: Value | None = None
    # [batch / beams, beams, room]: the beam in whose buffer each earlier token lies.
    beams: Value | None = None


def _seen_keys(mask: Value, batch: Dim, count: Dim) -> Value:
    """A vector holds where each sample's keys end. Twice as long, it goes on with their starts."""
    if mask.rank in (2, 3):
        return ops.unsqueeze(mask > 0, *range(1, 5 - mask.rank))
    if mask.rank != 1:
        raise Unsupported(f"a mask of rank {mask.rank} is not supported, as on onnxruntime's CPU")
    bounds, size = ops.cast(mask, INT64), mask.size
    if size in (batch, 3 * batch + 2):
        return heads.leading(ops.slice(bounds, 0, 0, batch), count)
    lengths = [batch, 2 * batch, 3 * batch + 2]
    ops.require(dims.one_of(size, lengths), "the length of a mask doesn't fit the batch")
    used = ops.slice(bounds, 0, 0, dims.select(dims.equal(size, 2 * batch), 2 * batch, batch))
    padded = ops.pad(used, [(0, dims.maximum(2 * batch - used.size, 0))])
    ends, starts = (ops.slice(padded, 0, at, at + batch) for at in (0, batch))
    return heads.leading(ends, count) & ~heads.leading(starts, count)


def _causal(length: Dim, added: Dim, count: Dim) -> Value | None:
    """With more or fewer new keys than queries, onnxruntime lets the last query see them all."""
    if length == 1 or added == length or dims.same_label(added, length):
        is_plain = dims.either(dims.equal(added, length), dims.equal(length, 1))
        ops.support_only(is_plain, "causal attention has one query, or as many as new keys")
        return heads.band(heads.positions_from(count - length, length), count, -1, 0)
    positions = heads.positions_from(count - added, length)
    is_last = ops.equal(heads.positions_from(0, length), length - 1)
    return heads.band(ops.where(is_last, count, positions), count, -1, 0)


def _in_buffer(buffer: Value, new: Value, start: Dim, beams: Value | None) -> tuple[Value, Value]:
    """The next buffer, and the rows of it that the queries read."""
    stop = start + new.shape[2]
    earlier, later = ops.slice(buffer, 2, 0, start), ops.slice(buffer, 2, stop, buffer.shape[2])
    written = ops.concat([earlier, new, later], 2)
    if beams:
        groups, width, _ = beams.shape
        firsts = ops.along(ops.arange(0, groups) * width, 0, 3)
        sources = ops.cast(ops.slice(beams, 2, 0, start), INT64) + firsts
        sources = ops.expand(ops.reshape(sources, [groups * width, 1, start, 1]), earlier.shape)

        def followed() -> list[Value]:
            return [ops.take_along(earlier, sources, 0)]

        # Beams are followed only for a single new token.
        (earlier,) = ops.branch(dims.equal(new.shape[2], 1), followed, lambda: [earlier])
    return written, ops.with_shape(ops.concat([earlier, new], 2), ops.with_size(new.shape, 2, stop))


def _attend(
    parts: Sequence[Value],
    past: _Past | None,
    mask: Value | None,
    bias: Value | None,
    settings: _Settings,
) -> tuple[Value, Value, Value, Value | None]:
    """The result, the next keys and values, and the scores."""
    query, key, value = parts
    added = key.shape[2]
    if past and past.length:
        start = ops.read_int(past.length, 0, dims.MAX_SIZE)
        next_key, key = _in_buffer(past.key, key, start, past.beams)
        next_value, value = _in_buffer(past.value, value, start, past.beams)
    else:
        if past:
            key, value = ops.concat([past.key, key], 2), ops.concat([past.value, value], 2)
        next_key, next_value = key, value
    count = key.shape[2]
    if mask:
        zero = ops.constant(0, query.dtype)
        mask = ops.where(_seen_keys(mask, query.shape[0], count), zero, settings.hidden)
    causal = _causal(query.shape[2], added, count) if settings.is_causal else None
    mask, scoring = heads.joined_masks(mask, bias, causal), heads.Scoring(settings.scale or None)
    show = 2 if settings.shows_scores else None
    result, scores = heads.attend(query, key, value, mask, scoring, show)
    if scores and causal:  # onnxruntime hides them by the lowest finite number.
        scores = ops.where(causal, scores, float(np.finfo(FLOAT32).min))
    return heads.merge_heads(result), next_key, next_value, scores


def _self_attention(
    projected: Value, sizes: Sequence[Dim], count: int, past: Value | None
) -> tuple[list[Value], _Past | None]:
    """Queries, keys and values, and the past."""
    parts = ops.split(projected, 2, sizes or [projected.shape[2] // 3] * 3)
    earlier = _Past(ops.index(past, 0, 0), ops.index(past, 0, 1)) if past else None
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
    choice("past_present_share_buffer", past and past_present_share_buffer, None, 0)
    projected = ops.linear(x, weight, bias, transposed=True)
    parts, earlier = _self_attention(projected, qkv_hidden_sizes, num_heads, past)
    settings = _Settings(unidirectional, mask_filter_value, scale)
    result, key, value, _ = _attend(parts, earlier, mask, attention_bias, settings)
    return result, ops.stack([key, value], 0) if any(outputs[1:]) else None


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
    choice("past_present_share_buffer", past and past_present_share_buffer, None, 0)
    projected = matmul_integer_to_float(
        x, weight, x_scale, weight_scale, x_zero_point, weight_zero_point, bias
    )
    parts, earlier = _self_attention(projected, (), num_heads, past)
    settings = _Settings(unidirectional, mask_filter_value, scale)
    result, key, value, _ = _attend(parts, earlier, mask, None, settings)
    return result, ops.stack([key, value], 0) if any(outputs[1:]) else None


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
    outputs: list[bool],
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Item, ...]:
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
    past = None
    if past_key and past_value:
        past = _Past(past_key, past_value, past_sequence_length, cache_indirection)
    settings = _Settings(unidirectional, mask_filter_value, scale, any(outputs[3:]))
    return _attend(parts, past, mask, attention_bias, settings)


@operator("DecoderMaskedMultiHeadAttention", domain=MICROSOFT)
def decoder_attention(
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    past_sequence_length: Value | None = None,
    beam_width: Value | None = None,
    cache_indirection: Value | None = None,
    bias: Value | None = None,
    *,
    outputs: list[bool],
    num_heads: int,
    mask_filter_value: float = -10000.0,
    output_qk: int = 0,
    past_present_share_buffer: int = 0,
    scale: float = 0.0,
) -> tuple[Item, ...]:
    """MultiHeadAttention for one new token. `cache_indirection`'s shape gives the beams too."""
    if key is None:
        query, key, value = ops.split(query, 2, [query.shape[2] // 3] * 3)
    if mask and past_key and past_sequence_length:  # It may be as long as the buffer.
        mask = ops.slice(mask, 1, 0, ops.read_int(past_sequence_length, 0, dims.MAX_SIZE) + 1)
    return multi_head_attention(
        *(query, key, value, bias, mask, attention_bias),
        *(past_key, past_value, past_sequence_length, cache_indirection),
        outputs=outputs,
        num_heads=num_heads,
        mask_filter_value=mask_filter_value,
        scale=scale,
    )
