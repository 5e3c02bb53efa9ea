"""Make one layer of the recurrent nodes that an exporter wrote for each of `num_layers`."""

from collections.abc import Callable

from unonnx.codegen.ir import ops
from unonnx.codegen.ir.builder import add_node, building
from unonnx.codegen.ir.graph import Block, Node, Value
from unonnx.codegen.ir.ops.recurrent import GATES, operands_of
from unonnx.codegen.ir.paths import path_of
from unonnx.codegen.passes.liveness import drop_dead
from unonnx.codegen.passes.rewriting import count_uses, made_by, read_instead


def stack_layers(body: Block, is_printable: Callable[[Node], bool]) -> None:
    """Only where the target has such a layer."""
    if not any(node.op in GATES for node in body.walk()):
        return
    for block in body.with_nested():
        for layers in _chains(block, is_printable):
            _stack(layers, block, is_printable)
    drop_dead(body)


def _chains(block: Block, is_printable: Callable[[Node], bool]) -> list[list[Node]]:
    uses, chains = count_uses(block), dict[Node | None, list[Node]]()
    for node in block.nodes:
        if node.op in GATES and is_printable(node):
            x = node.operands[0]
            below = x.producer if x.producer in chains and uses[x] == 1 else None
            is_next = below and x is below.output and _are_one_module(below, node)
            chains[node] = [*chains.pop(below), node] if is_next else [node]
    return [chain for chain in chains.values() if len(chain) > 1]


def _are_one_module(below: Node, node: Node) -> bool:
    a, b = operands_of(below), operands_of(node)
    forms = {(x.hidden_weight.shape, not x.bias, not x.hidden, x.lengths) for x in (a, b)}
    if (below.op, below.attrs, below.origin.scope) != (node.op, node.attrs, node.origin.scope):
        return False
    owners = {path_of(x.input_weight).parent for x in (a, b)}
    cuts = [made_by(x.hidden, "slice", "split") for x in (a, b)]
    shares_state = bool(cuts[0] and cuts[1] and cuts[0].operands == cuts[1].operands)
    is_named = bool(node.origin.scope) or any(owners)
    return len(forms) == len(owners) == 1 and (is_named or shares_state)


def _stack(layers: list[Node], block: Block, is_printable: Callable[[Node], bool]) -> None:
    last, given = layers[-1], [operands_of(layer) for layer in layers]
    place = block.nodes.index(last)
    states = {state for layer in layers for state in layer.outputs[1:]}
    if any(not states.isdisjoint(node.reads()) for node in block.nodes[: place + 1]):
        return
    ways = len(last.attrs["cell"].reversals)
    with building(Block()) as at:
        at.origin = last.origin
        first = given[0]._replace(
            hidden=_joined([x.hidden for x in given if x.hidden]),
            memory=_joined([x.memory for x in given if x.memory]),
        )
        weights = [w for x in given[1:] for w in (x.input_weight, x.hidden_weight, x.bias)]
        results = [Value(last.output.dtype, last.output.shape, name=last.output.name)]
        for state in max((layer.outputs[1:] for layer in layers), key=len):
            results.append(Value(state.dtype, (ways * len(layers), *state.shape[1:])))
        if not is_printable(add_node(last.op, [*first, *weights], results, **last.attrs)):
            return
        replaced = {last.output: results[0]}
        for depth, layer in enumerate(layers):
            for state, whole in zip(layer.outputs[1:], results[1:], strict=False):
                replaced[state] = ops.slice(whole, 0, ways * depth, ways * (depth + 1))
    for position, whole in enumerate(results[1:], 1):
        parts = [state for layer in layers for state in layer.outputs[position : position + 1]]
        for node in block.nodes:
            is_join = node.op == "concat" and node.attrs["axis"] == 0 and node.operands == parts
            if is_join and len(parts) == len(layers):
                replaced[node.output] = whole
    block.nodes[place : place + 1] = at.block.nodes
    read_instead(block, replaced)


def _joined(parts: list[Value]) -> Value | None:
    """Mostly the tensor that the parts were cut from."""
    if not parts:
        return None
    cuts = [made_by(part, "slice", "split") for part in parts]
    if (first := cuts[0]) and first.attrs["axis"] == 0:
        whole, length = first.operands[0], parts[0].shape[0]
        spans = [cut and (cut.operands[0], *cut.attrs.values()) for cut in cuts]
        tiles = [(whole, 0, length * at, length * (at + 1), 1) for at in range(len(parts))]
        if first.outputs == parts or (spans == tiles and whole.shape[0] == length * len(parts)):
            return whole
    return ops.concat(parts, 0)
