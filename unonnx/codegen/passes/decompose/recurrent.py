"""A recurrent layer as a loop over its steps, for when a target has no layer like it."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

from unonnx.codegen.ir import ops
from unonnx.codegen.ir.dims import Dim
from unonnx.codegen.ir.dtypes import PINNED
from unonnx.codegen.ir.graph import Node, Value
from unonnx.codegen.ir.naming import layer_named, named
from unonnx.codegen.ir.ops import quantized
from unonnx.codegen.ir.ops.recurrent import (
    Activation,
    Cell,
    Operands,
    is_standard,
    operands_of,
    recurrent,
)
from unonnx.codegen.passes.rewriting import Replacement, made_by


class _Direction(NamedTuple):
    """The settings and weights of one direction."""

    cell: Cell
    activations: list[Callable[[Value], Value]]
    hidden_weight: Value
    hidden_bias: Value | None
    peepholes: list[Value]


def _activate(activation: Activation, x: Value) -> Value:
    name, alpha, beta = activation
    match name:
        case "affine":
            return x * alpha + beta
        case "scaledtanh":
            return ops.unary("tanh", x * beta) * alpha
        case "thresholdedrelu":
            return ops.where(x > alpha, x, 0)
        case "hardsigmoid":
            return ops.unary("hard_sigmoid", x, alpha=alpha, beta=beta)
        case "leakyrelu" | "elu":
            return ops.unary("elu" if name == "elu" else "leaky_relu", x, alpha=alpha)
    return ops.unary(name, x)


def _gate(way: _Direction, which: int, x: Value) -> Value:
    limit = way.cell.clip
    return way.activations[which](x if limit is None else ops.clip(x, -limit, limit))


def _linear(cell: Cell, name: str, x: Value, weight: Value, bias: Value | None) -> Value:
    if cell.is_quantized:
        # Float codes, as `carry_gradients` has made all others by now.
        x = quantized.dequantize(*quantized.dynamic_quantize(x, PINNED))
    with layer_named(name) if weight.is_stored else nullcontext():
        return ops.linear(x, weight, bias)


def _from_hidden(way: _Direction, hidden: Value) -> Value:
    return _linear(way.cell, "from_hidden", hidden, way.hidden_weight, way.hidden_bias)


def _lstm_step(way: _Direction, x: Value, hidden: Value, memory: Value) -> list[Value]:
    gates = named(x + _from_hidden(way, hidden), "gates")
    names = ("input_gate", "output_gate", "forget_gate", "candidate")
    sums = list(map(named, ops.split(gates, 1, [way.hidden_weight.shape[1]] * 4), names))

    def gate(at: int, seen: Value) -> Value:
        total = sums[at] + way.peepholes[at] * seen if way.peepholes else sums[at]
        return named(_gate(way, 0, total), names[at])

    admit = gate(0, memory)
    keep = 1 - admit if way.cell.input_forget else gate(2, memory)
    memory = named(keep * memory + admit * _gate(way, 1, sums[3]), "next_cell")
    return [gate(1, memory) * way.activations[2](memory), memory]


def _gru_step(way: _Direction, x: Value, hidden: Value) -> list[Value]:
    width = way.hidden_weight.shape[1]

    def through(name: str, value: Value, start: Dim, stop: Dim) -> Value:
        bias = way.hidden_bias and ops.slice(way.hidden_bias, 0, start, stop)
        return _linear(way.cell, name, value, ops.slice(way.hidden_weight, 0, start, stop), bias)

    gates, candidate = map(named, ops.split(x, 1, [2 * width, width]), ("gates", "candidate"))
    gates = named(_gate(way, 0, gates + through("to_gates", hidden, 0, 2 * width)), "gates")
    update, reset = map(named, ops.split(gates, 1, [width] * 2), ("update", "reset"))
    is_late = way.cell.linear_before_reset
    past = through("to_candidate", hidden if is_late else reset * hidden, 2 * width, 3 * width)
    candidate = named(_gate(way, 1, candidate + (reset * past if is_late else past)), "candidate")
    return [(1 - update) * candidate + update * hidden]


def _rnn_step(way: _Direction, x: Value, hidden: Value) -> list[Value]:
    return [_gate(way, 0, x + _from_hidden(way, hidden))]


_STEPS: dict[str, Callable[..., list[Value]]] = {
    "lstm": _lstm_step,
    "gru": _gru_step,
    "rnn": _rnn_step,
}


def _run(cell: Cell, given: Operands, direction: int, mask: Value | None) -> list[Value]:
    """One direction's outputs and last states. `mask` is false past the end of a short row."""
    x, hidden, memory, _, input_weight, hidden_weight, bias, peepholes = given
    time, is_reversed = int(cell.batch_first), cell.reversals[direction]
    rows, width = hidden_weight.shape[1:]

    def own(weight: Value) -> Value:
        return ops.index(weight, 0, direction)

    def own_matrix(weight: Value) -> Value:
        packed = made_by(weight, "dequantize") if cell.is_quantized else None
        return quantized.dequantize(*map(own, packed.operands)) if packed else own(weight)

    names = ("hidden", "cell")[: 1 + (cell.kind == "lstm")]
    starts = [
        named(own(state), name)
        for state, name in zip((hidden, memory), names, strict=False)
        if state
    ]
    if is_reversed:
        x, mask = ops.flip(x, time), mask and ops.flip(mask, time)
    with ops.function(f"{cell.kind}_loop"):
        biases = ops.split(own(bias), 0, [rows] * 2) if bias else [None, None]
        way = _Direction(
            cell,
            [partial(_activate, activation) for activation in cell.activations[direction]],
            own_matrix(hidden_weight),
            biases[1],
            ops.split(own(peepholes), 0, [width] * 3) if peepholes else [],
        )
        projected = _linear(cell, "from_input", x, own_matrix(input_weight), biases[0])
        shape = (x.shape[1 - time], width)
        starts = starts or [ops.made_full(shape, 0, x.dtype) for _ in names]

        def step(number: Dim, states: list[Value]) -> list[Value]:
            updated = _STEPS[cell.kind](way, ops.index(projected, time, number), *states)
            if mask:
                is_active = named(ops.index(mask, time, number), "is_active")
                updated = list(map(partial(ops.where, is_active), updated, states))
            updated = [named(new, f"next_{name}") for new, name in zip(updated, names, strict=True)]
            return [*updated, updated[0]]

        *finals, outputs = ops.loop(x.shape[time], starts, step)
        finals = list(map(named, finals, names))
        y = ops.list_stack(outputs, time, x.shape[time], finals[0].shape)
    return [ops.flip(y, time) if is_reversed else y, *finals]


def _as_forward_layer(node: Node) -> Replacement:
    """Running backwards is running forwards over the flipped input."""
    cell, given = node.attrs["cell"], operands_of(node)
    if cell.reversals != (True,) or given.lengths:
        return None
    time = int(cell.batch_first)
    forward = cell._replace(reversals=(False,)), given._replace(x=ops.flip(given.x, time))
    y, *states = recurrent(*forward)
    assert y.producer
    return [ops.flip(y, time), *states][: len(node.outputs)] if is_standard(y.producer) else None


def _as_loops(node: Node) -> list[Value]:
    cell, given = node.attrs["cell"], operands_of(node)
    time, mask = int(cell.batch_first), None
    if given.lengths:
        steps = ops.along(ops.arange(0, given.x.shape[time]), time, 3)
        mask = steps < ops.along(given.lengths, 1 - time, 3)
    runs = [_run(cell, given, direction, mask) for direction in range(len(cell.reversals))]
    outputs, *finals = zip(*runs, strict=True)
    y, states = ops.concat(outputs, 2), [ops.stack(final, 0) for final in finals]
    if mask and given.lengths:
        y = ops.where(mask, y, 0)
        if given.hidden:  # In onnxruntime, a row with no steps ends in zeros.
            has_steps = ops.along(given.lengths, 0, 2) > 0
            states = [ops.where(has_steps, state, 0) for state in states]
    return [y, *states][: len(node.outputs)]


def layer(node: Node) -> Replacement:
    return _as_forward_layer(node) or _as_loops(node)
