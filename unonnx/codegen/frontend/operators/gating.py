"""The gates, norms and residual streams of recent language models, as onnxruntime fuses them."""

from functools import partial

from unonnx.codegen.frontend.operators.quantization import MICROSOFT
from unonnx.codegen.frontend.registry import Item, Translations, choice
from unonnx.codegen.ir import ops
from unonnx.codegen.ir.graph import Invalid, Value
from unonnx.codegen.ir.ops import widened

operator = Translations()
contrib = partial(operator, domain=MICROSOFT)


@contrib("GatedAdd")
def gated_add(x: Value, y: Value, gate: Value, gate_weight: Value | None = None) -> Value:
    if gate_weight:
        gate = ops.unary("sigmoid", ops.matmul(gate, gate_weight))
    return x + y * gate


@contrib("ScaledSiLU")
def scaled_silu(x: Value, scale: Value | None = None, *, alpha: float = 1.0) -> Value:
    if scale is None and alpha == 1:
        return ops.unary("silu", x)
    wide = widened(x)
    factor = ops.cast(ops.reshape(scale, []), wide.dtype) if scale else alpha
    return ops.unary("silu", ops.cast(wide * factor, x.dtype))


def _normed(x: Value, scale: Value | None, epsilon: float) -> Value:
    """Along the last axis. A scale of more axes is applied afterwards."""
    if scale and scale.rank == 1 and scale.dtype == x.dtype:
        return ops.rms_norm(x, scale, 1, epsilon)
    result = ops.rms_norm(x, None, 1, epsilon)
    return result * ops.cast(scale, x.dtype) if scale else result


@contrib("GatedRMSNorm")
def gated_rms_norm(
    x: Value, scale: Value, gate: Value, *, activation: str = "silu", epsilon: float = 1e-5
) -> Value:
    choice("activation", activation, "silu", "swish", "sigmoid")
    count = x.shape[-1] // scale.size
    groups = x if count == 1 else ops.reshape(x, [*x.shape[:-1], count, scale.size])
    normed = ops.reshape(_normed(widened(groups), scale, epsilon), x.shape)
    opening = ops.unary("sigmoid" if activation == "sigmoid" else "silu", widened(gate))
    return ops.cast(normed * opening, x.dtype)


@contrib("LinearAttentionGate")
def linear_attention_gate(
    a: Value, dt_bias: Value, decay_scale: Value, b: Value | None = None
) -> tuple[Item, ...]:
    decay = decay_scale * ops.unary("softplus", widened(a) + dt_bias)
    return ops.cast(decay, a.dtype), b and ops.unary("sigmoid", b)


def _streams(x: Value, count: int) -> Value:
    """As [..., streams, features], in float32. With a `count` they come side by side."""
    if count < 0 or x.rank < (1 if count else 2):
        raise Invalid("it needs an axis of streams, or their number")
    return widened(ops.reshape(x, [*x.shape[:-1], count, x.shape[-1] // count]) if count else x)


def _gates(mix: Value, streams: Value) -> Value:
    """One for each stream, or for each of its features."""
    if mix.rank < streams.rank:
        count = streams.shape[-2]
        is_flat = isinstance(mix.shape[-1], int) and mix.shape[-1] != count
        mix = ops.reshape(mix, [*mix.shape[:-1], count, streams.shape[-1] if is_flat else 1])
    return ops.cast(mix, streams.dtype)


@contrib("BranchwiseRMSNorm")
def branchwise_rms_norm(
    x: Value, scale: Value | None = None, *, epsilon: float = 1e-5, num_branches: int = 0
) -> Value:
    streams = _streams(x, num_branches)
    if scale and scale.rank == 1 and scale.size != streams.shape[-1]:
        scale = ops.reshape(scale, [-1, streams.shape[-1]])
    return ops.cast(ops.reshape(_normed(streams, scale, epsilon), x.shape), x.dtype)


@contrib("HyperConnectionPreMix")
def pre_mix(x: Value, mix: Value, *, num_branches: int = 0, reduction_scale: float = 1.0) -> Value:
    streams = _streams(x, num_branches)
    total = ops.reduce("sum", streams * _gates(mix, streams), [-2], keep=False)
    return ops.cast(total if reduction_scale == 1 else total * reduction_scale, x.dtype)


@contrib("HyperConnectionPostMix")
def post_mix(
    x: Value, update: Value, mix: Value, stream_mix: Value | None = None, *, num_branches: int = 0
) -> Value:
    streams = _streams(x, num_branches)
    if stream_mix:
        streams = ops.matmul(ops.swap_axes(ops.cast(stream_mix, streams.dtype), -1, -2), streams)
    mixed = streams + _gates(mix, streams) * ops.unsqueeze(widened(update), -2)
    return ops.cast(ops.reshape(mixed, x.shape), x.dtype)


@contrib("EngramGate")
def engram_gate(
    key: Value,
    query: Value,
    value: Value,
    key_scale: Value,
    query_scale: Value,
    result_scale: Value | None = None,
    *,
    epsilon: float = 1e-5,
) -> tuple[Item, ...]:
    keys = _normed(widened(key), key_scale, epsilon)
    queries = _normed(widened(query), query_scale, epsilon)
    width = ops.unary("sqrt", ops.as_value(key.shape[-1], keys.dtype))
    score = ops.reduce("sum", keys * queries, [-1]) / width
    root = ops.unary("sqrt", ops.clip(ops.unary("abs", score), 1e-6, None))
    gated = ops.unary("sigmoid", ops.unary("sign", score) * root) * ops.unsqueeze(widened(value), 2)
    normed = result_scale and ops.cast(_normed(gated, result_scale, epsilon), key.dtype)
    return ops.cast(gated, key.dtype), normed
