"""A recurrent layer as a loop over its steps, for when a target has no layer like it."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from unonnx.codegen.ir import ops
from unonnx.codegen.ir.dims import Dim
from unonnx.codegen.ir.graph import Node, Value
from unonnx.codegen.ir.ops import quantized
from unonnx.codegen.ir.ops.recurrent import (
    GATES,
    Activation,
    Cell,
    Operands,
    is_standard,
    operands_of,
    recurrent,
)
from unonnx.codegen.passes.decompose import DECOMPOSITIONS
from unonnx.codegen.passes.rewriting import Replacement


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


def _linear(cell: Cell, x: Value, weight: Value, bias: Value | None) -> Value:
    if cell.is_quantized:
        x = quantized.dequantize(*quantized.dynamic_quantize(x))
    return ops.linear(x, weight, bias)


def _from_hidden(way: _Direction, hidden: Value) -> Value:
    return _linear(way.cell, hidden, way.hidden_weight, way.hidden_bias)


def _lstm_step(way: _Direction, x: Value, hidden: Value, memory: Value) -> list[Value]:
    sums = ops.split(x + _from_hidden(way, hidden), 1, [way.hidden_weight.shape[1]] * 4)

    def gate(at: int, seen: Value) -> Value:
        return _gate(way, 0, sums[at] + way.peepholes[at] * seen if way.peepholes else sums[at])

    admit = gate(0, memory)
    keep = 1 - admit if way.cell.input_forget else gate(2, memory)
    memory = keep * memory + admit * _gate(way, 1, sums[3])
    return [gate(1, memory) * way.activations[2](memory), memory]


def _gru_step(way: _Direction, x: Value, hidden: Value) -> list[Value]:
    width = way.hidden_weight.shape[1]

    def through(value: Value, start: Dim, stop: Dim) -> Value:
        bias = way.hidden_bias and ops.slice(way.hidden_bias, 0, start, stop)
        return ops.linear(value, ops.slice(way.hidden_weight, 0, start, stop), bias)

    gates, candidate = ops.split(x, 1, [2 * width, width])
    update, reset = ops.split(_gate(way, 0, gates + through(hidden, 0, 2 * width)), 1, [width] * 2)
    if way.cell.linear_before_reset:
        candidate = candidate + reset * through(hidden, 2 * width, 3 * width)
    else:
        candidate = candidate + through(reset * hidden, 2 * width, 3 * width)
    return [(1 - update) * _gate(way, 1, candidate) + update * hidden]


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

    starts = [own(state) for state in (hidden, memory) if state]
    if is_reversed:
        x, mask = ops.flip(x, time), mask and ops.flip(mask, time)
    with ops.function(f"{cell.kind}_loop"):
        biases = ops.split(own(bias), 0, [rows] * 2) if bias else [None, None]
        way = _Direction(
            cell,
            [partial(_activate, activation) for activation in cell.activations[direction]],
            own(hidden_weight),
            biases[1],
            ops.split(own(peepholes), 0, [width] * 3) if peepholes else [],
        )
        projected = _linear(cell, x, own(input_weight), biases[0])
        starts = starts or [
            ops.full([x.shape[1 - time], width], 0, x.dtype)
            for _ in range(1 + (cell.kind == "lstm"))
        ]

        def step(number: Dim, states: list[Value]) -> list[Value]:
            updated = _STEPS[cell.kind](way, ops.index(projected, time, number), *states)
            if mask:
                is_active = ops.index(mask, time, number)
                updated = list(map(partial(ops.where, is_active), updated, states))
            return [*updated, updated[0]]

        *finals, outputs = ops.loop(x.shape[time], starts, step)
        y = ops.stack_steps(outputs, time)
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


DECOMPOSITIONS.update(dict.fromkeys(GATES, lambda node: _as_forward_layer(node) or _as_loops(node)))
