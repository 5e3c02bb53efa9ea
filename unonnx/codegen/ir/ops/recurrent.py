"""Recurrent layers: "lstm", "gru" and "rnn"."""

from dataclasses import replace
from typing import NamedTuple

from unonnx.codegen.ir import ops
from unonnx.codegen.ir.builder import add_node
from unonnx.codegen.ir.derivation import Derived, is_traceable
from unonnx.codegen.ir.dtypes import Array
from unonnx.codegen.ir.graph import Node, Value

# The gates, in the order in which the weights stack them.
GATES = {"lstm": "iofc", "gru": "zrh", "rnn": "h"}


class Activation(NamedTuple):
    """`name` is ONNX's, in lower case."""

    name: str
    alpha: float = 0.0
    beta: float = 0.0


SIGMOID, TANH, RELU = map(Activation, ("sigmoid", "tanh", "relu"))
USUAL_ACTIVATIONS = {"lstm": (SIGMOID, TANH, TANH), "gru": (SIGMOID, TANH), "rnn": (TANH,)}


class Cell(NamedTuple):
    """What a layer does, beyond what its operands say."""

    kind: str
    # One entry for each direction.
    reversals: tuple[bool, ...]
    activations: tuple[tuple[Activation, ...], ...]
    batch_first: bool = False
    clip: float | None = None
    input_forget: bool = False
    linear_before_reset: bool = False
    # The operands of both matrix products are rounded to 8 bits over their own range.
    is_quantized: bool = False


class Operands(NamedTuple):
    """States are [directions, batch, width], and zeros if absent. Weights are as in ONNX."""

    x: Value
    hidden: Value | None
    memory: Value | None
    lengths: Value | None
    input_weight: Value
    hidden_weight: Value
    bias: Value | None
    peepholes: Value | None


def recurrent(cell: Cell, given: Operands) -> list[Value]:
    """Every step's output, with the directions side by side, and then the last states.

    A pass may drop the states from the node if nothing reads them. An LSTM has both of its
    initial states or neither.
    """
    x, count = given.x, len(cell.reversals)
    ops.same_type(*(value for value in given._replace(lengths=None) if value))
    batch, width = x.shape[not cell.batch_first], given.hidden_weight.shape[-1]
    rows = len(GATES[cell.kind]) * width
    state = (count, batch, width)
    shapes = [
        *((*x.shape[:2], x.shape[2]), state, state, (batch,)),
        *((count, rows, x.shape[2]), (count, rows, width), (count, 2 * rows), (count, 3 * width)),
    ]
    for value, shape in zip(given, shapes, strict=True):
        for size, expected in zip(value.shape if value else shape, shape, strict=True):
            ops.merge_sizes(size, expected)
    results = [Value(x.dtype, (*x.shape[:2], count * width))]
    results += [Value(x.dtype, state) for _ in range(2 if cell.kind == "lstm" else 1)]
    first_weight = Operands._fields.index("input_weight")
    return add_node(cell.kind, given, results, cell=cell, first_weight=first_weight).outputs


def operands_of(node: Node) -> Operands:
    """Those of its first layer. A stack's inputs go on with the weights of the others."""
    return Operands._make(node.inputs[: len(Operands._fields)])


def is_standard(node: Node) -> bool:
    """Whether the node is what frameworks have as a layer, its activations and lengths aside."""
    cell, given = node.attrs["cell"], operands_of(node)
    weights = [value for value in (given.input_weight, given.hidden_weight, given.bias) if value]
    stored = [v.constant if v.is_stored else None for v in weights]
    is_own = all(each and not each.is_shared and is_traceable(each.load) for each in stored)
    is_exotic = given.peepholes or cell.clip is not None or cell.input_forget or cell.is_quantized
    return is_own and not is_exotic and not cell.reversals[0]


def gate_rows(weight: Value, direction: int, kind: str, gates: str, half: int = 0) -> Value:
    """The rows of `gates` in a stored weight. The second `half` of a bias is the hidden one."""
    assert weight.constant
    load = weight.constant.load
    count = len(GATES[kind]) * (2 if weight.rank == 2 else 1)
    picked = [GATES[kind].index(gate) + half * len(GATES[kind]) for gate in gates]
    rest = weight.shape[2:]

    one_way = Derived(
        lambda: load()[direction], "index", {"axis": 0, "position": direction}, (load,)
    )

    def load_rows() -> Array:
        rows = one_way()
        return rows.reshape(count, -1)[picked].reshape(-1, *rows.shape[1:])

    rows = Derived(load_rows, "blocks", {"count": count, "picked": picked}, (one_way,))
    constant = replace(weight.constant, load=rows)
    return Value(weight.dtype, (weight.shape[1] // count * len(gates), *rest), constant=constant)
