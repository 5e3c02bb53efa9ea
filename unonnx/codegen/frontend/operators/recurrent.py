"""LSTM, GRU and RNN."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from unonnx.codegen.frontend.registry import Translations, choice
from unonnx.codegen.ir import ops
from unonnx.codegen.ir.derivation import Derived
from unonnx.codegen.ir.dtypes import INT64, Array
from unonnx.codegen.ir.graph import Constant, Invalid, Node, Value
from unonnx.codegen.ir.ops import quantized
from unonnx.codegen.ir.ops.recurrent import USUAL_ACTIVATIONS, Activation, Cell, Operands, recurrent
from unonnx.codegen.ir.paths import is_parameter_name

operator = Translations()

_REVERSALS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}
# Each activation's alpha and beta, if it takes them. None has no default.
_PARAMETERS: dict[str, tuple[float | None, ...]] = {
    **dict.fromkeys(["relu", "tanh", "sigmoid", "softsign", "softplus"], ()),
    "affine": (None, None),
    "elu": (1.0,),
    "hardsigmoid": (0.2, 0.5),
    "leakyrelu": (0.01,),
    "scaledtanh": (None, None),
    "thresholdedrelu": (None,),
}


def _activations(
    kind: str,
    directions: int,
    names: Sequence[str],
    alphas: Sequence[float],
    betas: Sequence[float],
) -> tuple[tuple[Activation, ...], ...]:
    """Each activation takes the next alpha and beta only if it has a use for them."""
    if not names:
        return (USUAL_ACTIVATIONS[kind],) * directions
    each = len(USUAL_ACTIVATIONS[kind])
    if len(names) < each * directions:
        raise Invalid(f"it needs {each * directions} activations, not {len(names)}")
    supplies, found = (iter(alphas), iter(betas)), []
    for name in names[: each * directions]:
        choice("activation", name.lower(), *_PARAMETERS)
        defaults = _PARAMETERS[name.lower()]
        numbers = [number for number in map(next, supplies, defaults) if number is not None]
        if len(numbers) < len(defaults):
            raise Invalid(f"its activation {name} is given no alpha or no beta")
        found.append(Activation(name.lower(), *numbers))
    return tuple(tuple(found[at : at + each]) for at in range(0, len(found), each))


def _is_zeros(value: Value) -> bool:
    """A state that the model would learn is no default, even while it is zero."""
    node = value.producer
    if node and node.op in ("expand", "reshape", "slice", "transpose", "tile", "cast", "split"):
        return _is_zeros(node.operands[0])
    if node and node.op == "full":
        return bool(node.attrs["value"] == 0)
    stored = value.constant
    return bool(stored and not is_parameter_name(stored.name) and not stored.load().any())


def _rearranged(value: Value) -> Constant | None:
    """The data of a weight that the graph only cuts and joins, as exports do to reorder gates."""
    node = value.producer
    if node is None or value.constant:
        return value.constant
    is_fixed = all(isinstance(size, int) for size in (*value.shape, node.attrs.get("start", 0)))
    if node.op not in ("concat", "reshape", "slice", "transpose") or not is_fixed:
        return None
    parts = [part for part in map(_rearranged, node.operands) if part]
    if len(parts) < len(node.operands):
        return None
    load = Derived(lambda: _move(node, parts), node.op, node.attrs, tuple(p.load for p in parts))
    return replace(parts[0], load=load, is_shared=False)


def _move(node: Node, parts: list[Constant]) -> Array:
    arrays: list[Array] = [part.load() for part in parts]
    attrs = node.attrs
    if node.op == "concat":
        return np.concatenate(arrays, attrs["axis"])
    if node.op == "slice":
        cut = slice(attrs["start"], attrs["stop"], attrs["step"])
        return arrays[0].take(np.arange(arrays[0].shape[attrs["axis"]])[cut], attrs["axis"])
    if node.op == "transpose":
        return arrays[0].transpose(attrs["perm"])
    return arrays[0].reshape(attrs["shape"])


def _own(weight: Value, keeps_ties: bool = True) -> Value:
    """A stored weight as the layer's own, which lets each target arrange it as it needs."""
    constant = _rearranged(weight)
    if constant is None or (keeps_ties and constant.is_shared):
        return weight
    return Value(weight.dtype, weight.shape, constant=replace(constant, is_shared=False))


def _layer(
    kind: str,
    given: Operands,
    direction: str,
    activations: tuple[Sequence[str], Sequence[float], Sequence[float]],
    layout: int,
    **options: Any,
) -> tuple[Value, ...]:
    choice("direction", direction, *_REVERSALS)
    reversals = _REVERSALS[direction]
    states = [given.hidden, given.memory][: 1 + (kind == "lstm")]
    starts: list[Value | None] = [None, None]
    if any(state and not _is_zeros(state) for state in states):
        like = next(filter(None, states))
        for at, state in enumerate(states):
            starts[at] = ops.swap_axes(state or ops.full(like.shape, 0, like.dtype), 0, layout)
    functions = _activations(kind, len(reversals), *activations)
    y, *finals = recurrent(
        Cell(kind, reversals, functions, bool(layout), **options),
        Operands(
            given.x,
            starts[0],
            starts[1],
            given.lengths and ops.cast(given.lengths, INT64),
            _own(given.input_weight),
            _own(given.hidden_weight),
            given.bias and _own(given.bias, keeps_ties=False),
            given.peepholes,
        ),
    )
    if len(reversals) == 1:
        y = ops.unsqueeze(y, 1 + layout)
    else:
        y = ops.reshape(y, [*y.shape[:2], 2, y.shape[2] // 2])
        y = y if layout else ops.swap_axes(y, 1, 2)
    return (y, *(ops.swap_axes(state, 0, layout) for state in finals))


@operator("LSTM")
def lstm(
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    memory: Value | None = None,
    peepholes: Value | None = None,
    *,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    input_forget: int = 0,
    layout: int = 0,
) -> tuple[Value, ...]:
    given = Operands(x, hidden, memory, lengths, w, r, bias, peepholes)
    functions = activations, activation_alpha, activation_beta
    is_coupled = bool(input_forget)
    return _layer("lstm", given, direction, functions, layout, clip=clip, input_forget=is_coupled)


@operator("GRU")
def gru(
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    *,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> tuple[Value, ...]:
    given = Operands(x, hidden, None, lengths, w, r, bias, None)
    functions = activations, activation_alpha, activation_beta
    options = {"clip": clip, "linear_before_reset": bool(linear_before_reset)}
    return _layer("gru", given, direction, functions, layout, **options)


@operator("RNN")
def rnn(
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    *,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
) -> tuple[Value, ...]:
    given = Operands(x, hidden, None, lengths, w, r, bias, None)
    functions = activations, activation_alpha, activation_beta
    return _layer("rnn", given, direction, functions, layout, clip=clip)


def _dequantized(codes: Value, scale: Value, zero_point: Value) -> Value:
    """[directions, in, out] with a scale for each direction or each column, as LSTM takes it."""
    scale, zero_point = (ops.reshape(x, [codes.shape[0], -1, 1]) for x in (scale, zero_point))
    return quantized.dequantize(ops.swap_axes(codes, 1, 2), scale, zero_point)


@operator("DynamicQuantizeLSTM", domain="com.microsoft")
def dynamic_quantize_lstm(
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None,
    lengths: Value | None,
    hidden: Value | None,
    memory: Value | None,
    peepholes: Value | None,
    w_scale: Value,
    w_zero_point: Value,
    r_scale: Value,
    r_zero_point: Value,
    *,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    input_forget: int = 0,
) -> tuple[Value, ...]:
    w, r = _dequantized(w, w_scale, w_zero_point), _dequantized(r, r_scale, r_zero_point)
    given = Operands(x, hidden, memory, lengths, w, r, bias, peepholes)
    functions = activations, activation_alpha, activation_beta
    options = {"clip": clip, "input_forget": bool(input_forget), "is_quantized": True}
    return _layer("lstm", given, direction, functions, 0, **options)
