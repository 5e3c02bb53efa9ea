"""Mixtures of experts. Each expert runs once, on the tokens that were sent to it."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from unonnx.codegen.frontend.operators.quantization import MICROSOFT, from_codes
from unonnx.codegen.frontend.registry import Item, Translations, choice
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.dims import Dim
from unonnx.codegen.ir.dtypes import BOOL, FLOAT32, UINT8
from unonnx.codegen.ir.graph import Invalid, Unsupported, Value
from unonnx.codegen.ir.naming import named
from unonnx.codegen.ir.ops.quantized import held, split_bytes

operator = Translations()
contrib = partial(operator, domain=MICROSOFT)

_ACTIVATIONS = {"gelu": "gelu_tanh", "relu": "relu", "silu": "silu"}


class _Layers(NamedTuple):
    """One linear layer of every expert."""

    weight: Callable[[Dim], Value]
    biases: Value | None

    def apply(self, expert: Dim, x: Value) -> Value:
        return ops.linear(x, self.weight(expert), self.biases and ops.index(self.biases, 0, expert))


class _Activation(NamedTuple):
    name: str
    alpha: float
    beta: float
    limit: float | None
    # Of SwiGLU's gates and values: 1 alternates them, and 2 has one half each.
    fusion: int

    def apply(self, x: Value) -> Value:
        choice("activation_type", self.name, *_ACTIVATIONS, "identity", "swiglu")
        if self.name != "swiglu":
            return ops.unary(_ACTIVATIONS[self.name], x) if self.name in _ACTIVATIONS else x
        choice("swiglu_fusion", self.fusion, 1, 2)
        width = x.shape[1]
        if self.fusion == 1:
            gate, value = (ops.slice(x, 1, first, width, 2) for first in (0, 1))
        else:
            gate, value = ops.split(x, 1, [width // 2] * 2)
        if self.limit is not None and self.limit < math.inf:
            gate, value = ops.clip(gate, None, self.limit), ops.clip(value, -self.limit, self.limit)
        is_silu = self.alpha == 1
        gate = (
            ops.unary("silu", gate) if is_silu else gate * ops.unary("sigmoid", gate * self.alpha)
        )
        return gate * (value + self.beta if self.beta else value)


def _best(scores: Value, count: int) -> Value:
    """Flags for the `count` greatest of the last axis."""
    if dims.less(scores.shape[-1], count) == 1 or count < 1:
        raise Invalid(f"it can't choose {count} of {scores.shape[-1]}")
    ranks = ops.argsort(ops.argsort(scores, -1, descending=True), -1)
    return ranks < count


def _normalised(shares: Value) -> Value:
    return shares / ops.reduce("sum", shares, [1])


def _mix(x: Value, shares: Value, up: _Layers, activation: _Activation, down: _Layers) -> Value:
    """`shares` is [tokens, experts], and zero where an expert isn't chosen."""
    tokens = named(ops.reshape(x, [dims.product(x.shape[:-1]), x.shape[-1]]), "tokens")
    shares = named(ops.cast(shares, x.dtype), "shares")

    def add_expert(expert: Dim, carried: list[Value]) -> list[Value]:
        own = ops.index(shares, 1, expert)
        rows = named(ops.squeeze(ops.nonzero(ops.cast(own, BOOL)), 1), "rows")

        def added() -> list[Value]:
            hidden = activation.apply(up.apply(expert, ops.take(tokens, rows, 0)))
            result = down.apply(expert, hidden) * ops.unsqueeze(ops.take(own, rows, 0), 1)
            return [ops.scatter_nd(carried[0], [rows], result, "add")]

        return ops.branch(dims.at_least(rows.size, 1), added, lambda: carried)

    (total,) = ops.loop(shares.shape[1], [ops.full(tokens.shape, 0, x.dtype)], add_expert)
    return ops.reshape(total, x.shape)


def _refuse_third_layer(weights: Value | None) -> None:
    if weights:
        raise Unsupported("a separate fc3 is not supported; fuse it into fc1, as the CPU needs too")


@contrib("MoE")
def mixture(
    x: Value,
    logits: Value,
    up_weights: Value,
    up_biases: Value | None,
    down_weights: Value,
    down_biases: Value | None = None,
    third_weights: Value | None = None,
    third_biases: Value | None = None,
    *,
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    activation_type: str = "relu",
    k: int = 1,
    normalize_routing_weights: int = 0,
    swiglu_fusion: int = 0,
    swiglu_limit: float | None = None,
    swiglu_limit_after_activation: int = 0,
    use_sparse_mixer: int = 0,
) -> Value:
    _refuse_third_layer(third_weights)
    choice("swiglu_limit_after_activation", swiglu_limit_after_activation, 0)
    choice("use_sparse_mixer", use_sparse_mixer, 0)
    chances = ops.softmax(ops.widened(logits), 1)
    shares = ops.where(_best(chances, k), chances, 0)
    return _mix(
        x,
        _normalised(shares) if normalize_routing_weights else shares,
        _Layers(partial(ops.index, up_weights, 0), up_biases),
        _Activation(
            activation_type, activation_alpha, activation_beta, swiglu_limit, swiglu_fusion
        ),
        _Layers(partial(ops.index, down_weights, 0), down_biases),
    )


def _unpacked(
    packed: Value, scales: Value | None, zero_points: Value | None, bits: int, x: Value
) -> Callable[[Dim], Value]:
    """One expert's weight at a time, so that the others stay packed."""
    choice("expert_weight_bits", bits, 2, 4, 8)
    if scales is None or packed.dtype != UINT8:
        raise Invalid("integer weights must be bytes, and have scales")
    packed, steps = held(packed, "weight"), held(scales, "weight_scale")
    zero_points = zero_points and held(zero_points, "weight_zero_point")

    def weight(expert: Dim) -> Value:
        codes, scale = split_bytes(ops.index(packed, 0, expert), bits), ops.index(steps, 0, expert)
        (rows, columns), blocks = codes.shape, scale.shape[1] if scale.rank == 2 else 1
        zero = ops.constant(2 ** (bits - 1), UINT8)
        if zero_points:
            zero = split_bytes(ops.index(zero_points, 0, expert), bits)
            zero = ops.reshape(ops.slice(zero, -1, 0, scale.shape[-1]), [rows, blocks, 1])
        scale = ops.cast(ops.reshape(scale, [rows, blocks, 1]), x.dtype)
        real = from_codes(ops.reshape(codes, [rows, blocks, columns // blocks]), scale, zero)
        return ops.reshape(real, [rows, columns])

    return weight


@contrib("QMoE")
def quantized_mixture(
    x: Value,
    logits: Value,
    up_weights: Value,
    up_scales: Value | None,
    up_biases: Value | None,
    down_weights: Value,
    down_scales: Value | None = None,
    down_biases: Value | None = None,
    third_weights: Value | None = None,
    third_scales: Value | None = None,
    third_biases: Value | None = None,
    up_zero_points: Value | None = None,
    down_zero_points: Value | None = None,
    third_zero_points: Value | None = None,
    router_weights: Value | None = None,
    *float_scales: Value | None,
    accuracy_level: int = 0,
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    activation_type: str = "relu",
    block_size: int = 0,
    expert_weight_bits: int = 4,
    fc1_expert_weight_bits: int = 0,
    fc2_expert_weight_bits: int = 0,
    fc3_expert_weight_bits: int = 0,
    k: int = 1,
    normalize_routing_weights: int = 0,
    quant_type: str = "int",
    swiglu_fusion: int = 0,
    swiglu_limit: float | None = None,
    swiglu_limit_after_activation: int = 0,
    use_sparse_mixer: int = 0,
    weights_prepacked: int = -1,
) -> Value:
    """As on the processor, where the chosen experts' chances always add up to 1."""
    _refuse_third_layer(third_weights)
    choice("quant_type", quant_type, "int")
    choice("swiglu_limit_after_activation", swiglu_limit_after_activation, 0)
    choice("use_sparse_mixer", use_sparse_mixer, 0)
    choice("weights_prepacked", weights_prepacked, -1, 0)
    is_chosen = _best(logits := ops.widened(logits), k)
    if router_weights:
        shares = ops.where(is_chosen, ops.widened(router_weights), 0)
        shares = _normalised(shares) if normalize_routing_weights else shares
        shares = ops.clip(shares, 0, None)  # onnxruntime skips an expert with a negative one.
    else:
        shares = ops.softmax(ops.where(is_chosen, logits, -math.inf), 1)
    up_bits, down_bits = (
        bits or expert_weight_bits for bits in (fc1_expert_weight_bits, fc2_expert_weight_bits)
    )
    return _mix(
        x,
        shares,
        _Layers(_unpacked(up_weights, up_scales, up_zero_points, up_bits, x), up_biases),
        _Activation(
            activation_type, activation_alpha, activation_beta, swiglu_limit, swiglu_fusion
        ),
        _Layers(_unpacked(down_weights, down_scales, down_zero_points, down_bits, x), down_biases),
    )


@contrib("MoEGroupRouter")
def group_router(
    logits: Value,
    bias: Value,
    projection: Value | None = None,
    *,
    outputs: list[bool],
    top_k: int,
    group_topk: int = 2,
    n_group: int = 1,
    router_sentinel: float = -10000.0,
    topk_group: int = 1,
) -> tuple[Item, ...]:
    rows = ops.reshape(logits, [dims.product(logits.shape[:-1]), logits.shape[-1]])
    rows = ops.cast(rows, FLOAT32)
    rows = ops.linear(rows, ops.cast(projection, FLOAT32)) if projection else rows
    chances = ops.unary("sigmoid", rows)
    scores = chances + bias
    if not outputs[0]:
        return None, scores, chances
    if topk_group < n_group:
        tokens, experts = scores.shape
        groups = ops.reshape(scores, [tokens, n_group, experts // n_group])
        leaders = ops.argsort(ops.argsort(groups, -1, descending=True), -1) < group_topk
        merits = ops.reduce("sum", ops.where(leaders, groups, 0), [2], keep=False)
        is_open = ops.unsqueeze(_best(merits, topk_group), 2)
        scores = ops.reshape(ops.where(is_open, groups, -math.inf), scores.shape)
    logs = ops.unary("log", ops.clip(chances, 1e-20, None))
    return (ops.cast(ops.where(_best(scores, top_k), logs, router_sentinel), logits.dtype),)
