"""The layers that stand in for attention in hybrid language models, with the states they carry."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from unonnx.codegen.frontend.operators.quantization import MICROSOFT
from unonnx.codegen.frontend.registry import Item, Translations, choice
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.dims import Dim
from unonnx.codegen.ir.dtypes import FLOAT32, INT64
from unonnx.codegen.ir.graph import Invalid, Value
from unonnx.codegen.ir.naming import named

operator = Translations()
contrib = partial(operator, domain=MICROSOFT)

_RULES = ("linear", "gated", "delta", "gated_delta")


def _only_on_cuda(**settings: int) -> None:
    """For attributes that onnxruntime's processor kernels refuse too."""
    for name, number in settings.items():
        choice(name, number, 0)


@contrib("CausalConvWithState")
def causal_conv(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    past: Value | None = None,
    *,
    activation: str = "none",
    channels_last: int = 0,
    dilation: int = 1,
    input_channel_offset: int = 0,
    input_channels: int = 0,
    ndim: int = 1,
    state_channels_last: int = -1,
    state_length: int = 0,
    state_update_capacity: int = 0,
    state_window: int = 0,
) -> tuple[Value, Value]:
    choice("activation", activation, "none", "silu", "swish")
    choice("ndim", ndim, 1)
    choice("state_channels_last", state_channels_last, -1)
    _only_on_cuda(
        input_channel_offset=input_channel_offset,
        input_channels=input_channels,
        state_length=state_length,
        state_update_capacity=state_update_capacity,
        state_window=state_window,
    )
    channels, _, size = weight.shape
    if not isinstance(size, int) or not isinstance(channels, int):
        raise Invalid("its weight must have a fixed shape")

    def channels_first(y: Value) -> Value:
        return ops.swap_axes(ops.reshape(y, [*y.shape[:2], channels]), 1, 2) if channels_last else y

    def as_given(y: Value) -> Value:
        shape = [y.shape[0], y.shape[2], *x.shape[2:]]
        return ops.reshape(ops.swap_axes(y, 1, 2), shape) if channels_last else y

    rows, reach = channels_first(x), (size - 1) * dilation
    if past:
        earlier = ops.with_shape(channels_first(past), (*rows.shape[:2], reach))
        rows = ops.concat([earlier, rows], 2)
    else:
        rows = ops.pad(rows, [(reach, 0)])
    window = ops.Window((size,), (1,), (dilation,), ((0, 0),))
    (result,) = ops.branch(
        dims.less(reach, rows.shape[2]),
        lambda: [ops.conv(rows, weight, bias, window, channels)],
        lambda: [ops.slice(rows, 2, 0, 0)],
    )
    result = ops.with_shape(result, ops.with_size(rows.shape, 2, rows.shape[2] - reach))
    result = result if activation == "none" else ops.unary("silu", result)
    return as_given(result), as_given(ops.slice(rows, 2, rows.shape[2] - reach, rows.shape[2]))


Cut = Callable[[Value], Value]


def each_sequence(bounds: Value, work: Callable[[Cut, Cut], list[Value]]) -> list[Value]:
    """For sequences that lie end to end on the first axis, along which the results are joined too.

    `work` gets what cuts out a sequence's tokens, and what cuts out its row of a batch of states.
    """

    def one(number: Dim, _: list[Value]) -> list[Value]:
        pair = ops.slice(ops.cast(bounds, INT64), 0, number, number + 2)
        start, stop = ops.read_ints(pair, 0, dims.MAX_SIZE)
        return work(
            lambda x: ops.slice(x, 0, start, stop), lambda x: ops.slice(x, 0, number, number + 1)
        )

    return [ops.list_concat(parts, 0) for parts in ops.loop(bounds.size - 1, [], one)]


@contrib("VarlenCausalConvWithState")
def packed_causal_conv(
    x: Value,
    weight: Value,
    bounds: Value,
    bias: Value | None,
    past: Value,
    capture_count: Value | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
    state_update_capacity: int = 0,
    **_: object,
) -> tuple[Value, ...]:
    choice("state_update_capacity", state_update_capacity, 0)

    def one(own: Cut, row: Cut) -> list[Value]:
        rows = ops.unsqueeze(ops.swap_axes(own(x), 0, 1), 0)
        y, state = causal_conv(
            rows, weight, bias, row(past), activation=activation, dilation=dilation
        )
        return [ops.swap_axes(ops.squeeze(y, 0), 0, 1), state]

    return tuple(each_sequence(bounds, one))


class _Tokens(NamedTuple):
    """Each is float32 [batch, length, heads, width]. The gates may have a width of 1."""

    query: Value
    key: Value
    value: Value
    decay: Value | None
    rate: Value | None


def _with_heads(x: Value, count: Dim) -> Value:
    """Each head serves a run of neighbours."""
    batch, length, own, width = x.shape
    if own in (count, 1):
        return x
    repeated = ops.expand(ops.unsqueeze(x, 3), [batch, length, own, count // own, width])
    return ops.reshape(repeated, [batch, length, count, width])


def _recur(tokens: _Tokens, state: Value | None, scale: float) -> tuple[Value, Value]:
    """The results as [batch, length, heads, width], and the last [batch, heads, keys, values]."""
    batch, length, count, width = tokens.value.shape
    key_width, readers = tokens.key.shape[3], dims.maximum(tokens.query.shape[2], count)
    query, key = _with_heads(tokens.query, readers), _with_heads(tokens.key, count)
    query = ops.expand(query, [batch, length, readers, key_width])
    query = ops.reshape(query, [batch, length, count, readers // count, key_width])
    query = query * scale if scale else query / ops.unary("sqrt", ops.as_value(key_width, FLOAT32))
    kept = tokens.decay and ops.unary("exp", tokens.decay)
    shape = (batch, count, key_width, width)
    first = ops.with_shape(state, shape) if state else ops.full(shape, 0, FLOAT32)

    def step(number: Dim, carried: list[Value]) -> list[Value]:
        def now(x: Value, new_axis: int) -> Value:
            return ops.unsqueeze(ops.index(x, 1, number), new_axis)

        state = carried[0] * now(kept, 3) if kept else carried[0]
        update = now(tokens.value, 2)
        if tokens.rate:
            update = (update - ops.matmul(now(key, 2), state)) * now(tokens.rate, 2)
        state = named(ops.with_shape(state + now(key, 3) * update, shape), "state")
        return [state, ops.matmul(ops.index(query, 1, number), state)]

    with ops.function("linear_attention"):
        last, results = ops.loop(length, [first], step)
        (stacked,) = ops.stack_steps([results], [1])
        return ops.reshape(stacked, [batch, length, readers, width]), ops.with_shape(last, shape)


def _gates(rule: str, decay: Value | None, rate: Value | None) -> tuple[Value | None, Value | None]:
    choice("update_rule", rule, *_RULES)
    if ("gated" in rule and not decay) or ("delta" in rule and not rate):
        raise Invalid(f"the rule {rule} lacks a gate")
    return decay if "gated" in rule else None, rate if "delta" in rule else None


@contrib("LinearAttention")
def linear_attention(
    query: Value,
    key: Value,
    value: Value,
    past: Value | None = None,
    decay: Value | None = None,
    rate: Value | None = None,
    *,
    kv_num_heads: int,
    q_num_heads: int,
    chunk_size: int = 64,
    scale: float = 0.0,
    state_window: int = 0,
    update_rule: str = "gated_delta",
) -> tuple[Value, Value]:
    _only_on_cuda(state_window=state_window)
    batch, length, features = query.shape
    decay, rate = _gates(update_rule, decay, rate)

    def split(x: Value, count: Dim) -> Value:
        return ops.reshape(ops.cast(x, FLOAT32), [batch, length, count, x.shape[2] // count])

    tokens = _Tokens(
        split(query, q_num_heads),
        split(key, key.shape[2] // (features // q_num_heads)),
        split(value, kv_num_heads),
        decay and split(decay, kv_num_heads),
        rate and split(rate, rate.shape[2]),
    )
    result, state = _recur(tokens, past and ops.cast(past, FLOAT32), scale)
    result = ops.reshape(result, [batch, length, result.shape[2] * result.shape[3]])
    return ops.cast(result, query.dtype), ops.cast(state, (past or query).dtype)


def _unit(x: Value) -> Value:
    return x / ops.unary("sqrt", ops.reduce("sum", x * x, [-1]) + 1e-12)


def _ragged(tokens: _Tokens, bounds: Value, states: Value | None, scale: float) -> list[Value]:
    """As `_recur`, for sequences that lie end to end in a batch of 1."""

    def one(own: Cut, row: Cut) -> list[Value]:
        cut = _Tokens._make(x and ops.unsqueeze(own(ops.squeeze(x, 0)), 0) for x in tokens)
        result, last = _recur(cut, states and row(states), scale)
        return [ops.squeeze(result, 0), last]

    return each_sequence(bounds, one)


@contrib("GatedDeltaNet")
def gated_delta_net(
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bounds: Value | None = None,
    decay: Value | None = None,
    rate: Value | None = None,
    past: Value | None = None,
    a_log: Value | None = None,
    dt_bias: Value | None = None,
    capture_count: Value | None = None,
    state_update_active: Value | None = None,
    *,
    beta_activation: str = "none",
    chunk_size: int = 64,
    gate_activation: str = "none",
    gate_lower_bound: float = -5.0,
    qk_l2_norm: int = 0,
    scale: float = 0.0,
    state_update_capacity: int = 0,
    update_rule: str = "gated_delta",
) -> tuple[Item, ...]:
    """Tokens lie on one axis, or on a batch's two. Its state has the values' axis first."""
    choice("beta_activation", beta_activation, "none", "sigmoid")
    choice("gate_activation", gate_activation, "none", "softplus", "qwen", "sigmoid", "kda")
    choice("state_update_capacity", state_update_capacity, 0)
    if not (key and value):
        if past is None:
            raise Invalid("packed queries, keys and values need a state to give their sizes")
        _, count, width, key_width = past.shape
        each = (query.shape[-1] - count * width) // 2
        parts = ops.split(query, -1, [each, each, count * width])
        query, key, value = (
            ops.reshape(x, [*x.shape[:-1], x.shape[-1] // n, n])
            for x, n in zip(parts, (key_width, key_width, width), strict=True)
        )
    leading = query.shape[:-2]
    if len(leading) == 1 and not (bounds or past):
        raise Invalid("it needs a state or the bounds of its sequences")
    batch = 1 if bounds else past.shape[0] if past and len(leading) == 1 else leading[0]
    length = leading[1] if len(leading) == 2 else leading[0] // batch

    def batched(x: Value) -> Value:
        own = x.shape[len(leading) :]
        return ops.reshape(ops.cast(x, FLOAT32), [batch, length, *own, *[1] * (2 - len(own))])

    decay, rate = (x and batched(x) for x in _gates(update_rule, decay, rate))
    if decay and gate_activation != "none":
        if not (a_log and dt_bias):
            raise Invalid("its gate's activation lacks a_log or dt_bias")
        speed = ops.unsqueeze(ops.unary("exp", a_log), 1)
        decay = decay + ops.reshape(dt_bias, [a_log.size, dt_bias.size // a_log.size])
        if gate_activation in ("softplus", "qwen"):
            decay = -speed * ops.unary("softplus", decay)
        else:
            decay = ops.unary("sigmoid", speed * decay) * gate_lower_bound
    rate = ops.unary("sigmoid", rate) if rate and beta_activation == "sigmoid" else rate
    queries, keys = (_unit(batched(x)) if qk_l2_norm else batched(x) for x in (query, key))
    tokens = _Tokens(queries, keys, batched(value), decay, rate)
    state = past and ops.swap_axes(past, 2, 3)
    result, state = (
        _ragged(tokens, bounds, state, scale) if bounds else _recur(tokens, state, scale)
    )
    result = ops.reshape(result, [*leading, *value.shape[-2:]])
    return ops.cast(result, query.dtype), ops.swap_axes(state, 2, 3)
