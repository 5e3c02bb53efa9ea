"""nn.LSTM, nn.GRU and nn.RNN."""

from unonnx.codegen.emit.emitters import Emitters
from unonnx.codegen.emit.tensors import Stored, stored_size
from unonnx.codegen.ir import ops
from unonnx.codegen.ir.builder import add_node
from unonnx.codegen.ir.graph import Node, Value
from unonnx.codegen.ir.ops.recurrent import (
    GATES,
    RELU,
    USUAL_ACTIVATIONS,
    Operands,
    gate_rows,
    is_standard,
    operands_of,
)
from unonnx.codegen.passes.rewriting import Replacement
from unonnx.codegen.pytorch.syntax import call, tuple_of
from unonnx.codegen.pytorch.writer import TorchWriter, stored_dtype
from unonnx.codegen.source.code import Argument, Code, code
from unonnx.codegen.structure.weights import is_layer

EMITTERS = Emitters[TorchWriter]()

_GATE_ORDER = {"lstm": "ifco", "gru": "rzh", "rnn": "h"}


def _is_torch_layer(node: Node) -> bool:
    cell = node.attrs["cell"]
    allowed = [{USUAL_ACTIVATIONS[node.op]}, *([{(RELU,)}] if node.op == "rnn" else [])]
    resets_late = node.op != "gru" or cell.linear_before_reset
    return is_layer(node) and is_standard(node) and set(cell.activations) in allowed and resets_late


@EMITTERS.lowers("lstm")
def states_as_pair(node: Node) -> Replacement:
    """nn.LSTM returns its two states as one result."""
    if len(node.outputs) < 3 or not _is_torch_layer(node):
        return None
    y, hidden, _ = node.outputs
    results = [Value(y.dtype, y.shape), Value(y.dtype, hidden.shape, name="state", is_list=True)]
    y, pair = add_node("lstm", node.inputs, results, **node.attrs).outputs
    return [y, ops.list_item(pair, 0), ops.list_item(pair, 1)]


def _layers(node: Node) -> list[list[Value | None]]:
    """The input weight, the hidden weight and the bias of each layer of a stack."""
    given, others = operands_of(node), node.inputs[len(Operands._fields) :]
    first: list[Value | None] = [given.input_weight, given.hidden_weight, given.bias]
    return [first, *(others[at : at + 3] for at in range(0, len(others), 3))]


def _tensors(node: Node) -> dict[str, Stored]:
    order = _GATE_ORDER[node.op]
    return {
        f"{name}_l{depth}{'_reverse' * way}": Stored(gate_rows(weight, way, node.op, order, half))
        for depth, (from_input, from_hidden, bias) in enumerate(_layers(node))
        for way in range(len(node.attrs["cell"].reversals))
        for name, weight, half in (
            ("weight_ih", from_input, 0),
            ("weight_hh", from_hidden, 0),
            ("bias_ih", bias, 0),
            ("bias_hh", bias, 1),
        )
        if weight
    }


@EMITTERS.emits(*GATES, when=_is_torch_layer)
def layer(w: TorchWriter, node: Node) -> Code:
    cell, given, name = node.attrs["cell"], operands_of(node), f"nn.{node.op.upper()}"
    build = call(
        name,
        stored_size(given.input_weight, 2, "in_features"),
        stored_size(given.hidden_weight, 2, "features"),
        num_layers=depth if (depth := len(_layers(node))) > 1 else None,
        nonlinearity='"relu"' if cell.activations[0] == (RELU,) else None,
        bias=None if given.bias else "False",
        batch_first="True" if cell.batch_first else None,
        bidirectional="True" if len(cell.reversals) > 1 else None,
        dtype=stored_dtype(given.x.dtype),
    )
    member = w.layer(node, name, build, _tensors(node))
    states: list[Argument] = [_state(w, state) for state in (given.hidden, given.memory) if state]
    states = [tuple_of(states)] if len(states) > 1 else states
    if given.lengths:
        results = call("run_packed", member, w.use(given.x), w.use(given.lengths), *states)
    else:
        results = call(member, w.use(given.x), *states)
    return results if len(node.outputs) > 1 else code("{}[0]", results)


def _state(w: TorchWriter, state: Value) -> Code:
    """cuDNN takes only contiguous states."""
    node = state.producer
    while node and node.op == "reshape":
        node = node.operands[0].producer
    is_view = node and node.op in ("expand", "index", "slice", "split", "transpose")
    return code("{}.contiguous()" if is_view else "{}", w.use(state))
