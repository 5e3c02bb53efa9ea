"""Burn's Lstm and Gru, in one direction or both."""

from unonnx.codegen.burn.writer import BurnWriter
from unonnx.codegen.emit.emitters import Emitters
from unonnx.codegen.emit.tensors import Stored, stored_size
from unonnx.codegen.ir import ops
from unonnx.codegen.ir.builder import add_node
from unonnx.codegen.ir.dtypes import FLOAT32
from unonnx.codegen.ir.graph import Node, Value
from unonnx.codegen.ir.ops.recurrent import USUAL_ACTIVATIONS, gate_rows, is_standard, operands_of
from unonnx.codegen.passes.rewriting import Replacement
from unonnx.codegen.source.code import Code, code
from unonnx.codegen.structure.weights import is_layer

EMITTERS = Emitters[BurnWriter]()

_GATE_NAMES = {
    "lstm": {"i": "input", "f": "forget", "o": "output", "c": "cell"},
    "gru": {"z": "update", "r": "reset", "h": "new"},
}


def _is_burn_layer(node: Node) -> bool:
    """These layers make their buffers in the device's default type."""
    given = operands_of(node)
    is_usual = set(node.attrs["cell"].activations) == {USUAL_ACTIVATIONS[node.op]}
    is_plain = is_usual and not given.lengths and given.x.dtype == FLOAT32
    is_stack = len(node.inputs) > len(given)
    return is_layer(node) and is_standard(node) and is_plain and not is_stack


@EMITTERS.lowers("lstm", "gru")
def states_of_rank_two(node: Node) -> Replacement:
    """A layer of one direction has no axis for it. `Gru` is batch first, and returns no state."""
    cell, given = node.attrs["cell"], operands_of(node)
    if len(cell.reversals) > 1 or "is_flat" in node.attrs or not _is_burn_layer(node):
        return None
    turn = int(node.op == "gru" and not cell.batch_first)
    hidden, memory = (state and ops.squeeze(state, 0) for state in (given.hidden, given.memory))
    given = given._replace(x=ops.swap_axes(given.x, 0, turn), hidden=hidden, memory=memory)
    results = [Value(FLOAT32, (*given.x.shape[:2], node.output.shape[2]))]
    results += [Value(FLOAT32, state.shape[1:]) for state in node.outputs[1:] if node.op == "lstm"]
    y, *states = add_node(node.op, given, results, **node.attrs, is_flat=True).outputs
    if node.op == "gru" and len(node.outputs) > 1:
        states = [ops.index(y, 1, -1)]
    return [ops.swap_axes(y, 0, turn), *(ops.unsqueeze(state, 0) for state in states)]


def _tensors(node: Node) -> dict[str, Stored]:
    given = operands_of(node)
    ways = ["forward.", "reverse."] if len(node.attrs["cell"].reversals) > 1 else [""]
    transforms = {"input": given.input_weight, "hidden": given.hidden_weight}
    tensors = {}
    for way, prefix in enumerate(ways):
        for gate, name in _GATE_NAMES[node.op].items():
            for half, (source, weight) in enumerate(transforms.items()):
                path = f"{prefix}{name}_gate.{source}_transform"
                tensors[f"{path}.weight"] = Stored(gate_rows(weight, way, node.op, gate), True)
                if given.bias:
                    bias = gate_rows(given.bias, way, node.op, gate, half)
                    tensors[f"{path}.bias"] = Stored(bias)
    return tensors


@EMITTERS.emits("lstm", "gru", when=_is_burn_layer)
def layer(w: BurnWriter, node: Node) -> Code:
    cell, given = node.attrs["cell"], operands_of(node)
    name = "Bi" * (len(cell.reversals) > 1) + node.op.title()
    options = ".with_batch_first(false)" * (not cell.batch_first and name != "Gru")
    options += ".with_reset_after(false)" * (node.op == "gru" and not cell.linear_before_reset)
    build = code(
        f"{name}Config::new({{}}, {{}}, {{}}){options}.init(device)",
        stored_size(given.input_weight, 2, "in_features"),
        stored_size(given.hidden_weight, 2, "features"),
        "true" if given.bias else "false",
    )
    member, x = w.layer(node, name, build, _tensors(node)), w.use(given.x)
    state = code("None")
    if given.hidden and given.memory:
        state = code("Some(LstmState::new({}, {}))", w.use(given.memory), w.use(given.hidden))
    elif given.hidden:
        state = code("Some({})", w.use(given.hidden))
    results = code("{}.forward({}, {})", member, x, state)
    if len(node.outputs) == 1:
        return results if name == "Gru" else code("{}.0", results)
    return code("unpack_lstm({})", results) if node.op == "lstm" else results
