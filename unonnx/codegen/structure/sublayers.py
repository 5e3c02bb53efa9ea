"""Tell a transformer's projections by what they feed, for files that don't name them."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from unonnx.codegen.ir.graph import Block, Node, Value
from unonnx.codegen.passes.rewriting import count_uses
from unonnx.codegen.structure.weights import is_layer

_ACTIVATIONS = ("relu", "gelu", "silu")
_IN_MLP = (*_ACTIVATIONS, "mul", "split", "slice")
_LAYOUT = ("reshape", "transpose", "cast")
# No projection is further than this from what it feeds.
_DEEPEST = 16
_INPUT_NAMES = {"q": "q_proj", "k": "k_proj", "v": "v_proj", "kv": "kv_proj", "qkv": "qkv_proj"}


class Sublayer(NamedTuple):
    """Attention or an MLP: its usual name, those of its linear layers, and the nodes between."""

    title: str
    names: dict[Node, str]
    between: list[Node]


def find_sublayers(body: Block) -> Iterator[Sublayer]:
    uses = count_uses(body)
    for node in filter(_is_linear, body.walk()):
        between, source = [], node.operands[0].producer
        while source and source.op in _LAYOUT:
            between.append(source)
            source = source.operands[0].producer
        if source and source.op == "attention":
            yield from _attention(source, node, between)
        elif uses[node.output] == 1:
            yield from _mlp(node)


def layer_titles(body: Block) -> dict[Node, str]:
    """The usual names of a transformer's linear layers."""
    titles = {
        node: name for sublayer in find_sublayers(body) for node, name in sublayer.names.items()
    }
    entries = {node.operands[1].shape[0] for node in body.walk() if node.op == "embedding"}
    for result in body.outputs:
        if result.producer and _is_linear(result.producer) and result.shape[-1] in entries:
            titles[result.producer] = "lm_head"
    return titles


def _is_linear(node: Node) -> bool:
    return node.op in ("linear", "block_linear", "int8_linear") and is_layer(node)


def _upstream(value: Value, passes: Callable[[Node], bool]) -> tuple[list[Node], list[Node]]:
    """The nearest linear layers before `value`, and the nodes on the way from them."""
    is_fed: dict[Node, bool] = {}

    def visit(node: Node | None, depth: int) -> bool:
        if node is None or depth > _DEEPEST or not (_is_linear(node) or passes(node)):
            return False
        if node not in is_fed:
            earlier = () if _is_linear(node) else node.operands
            fed = [visit(operand.producer, depth + 1) for operand in earlier]
            is_fed[node] = _is_linear(node) or any(fed)
        return is_fed[node]

    visit(value.producer, 0)
    found = [node for node, is_on_the_way in is_fed.items() if is_on_the_way]
    return [n for n in found if _is_linear(n)], [n for n in found if not _is_linear(n)]


def _attention(attention: Node, output: Node, after: list[Node]) -> Iterator[Sublayer]:
    letters: dict[Node, str] = {}
    between = [attention, *after]
    for letter, operand in zip("qkv", attention.operands, strict=False):
        layers, way = _upstream(operand, lambda node: node.op != "attention" and not node.blocks)
        if len(layers) != 1:
            return
        letters[layers[0]] = letters.get(layers[0], "") + letter
        between += way
    if set(letters.values()) <= _INPUT_NAMES.keys():
        names = {layer: _INPUT_NAMES[each] for layer, each in letters.items()}
        is_own = len({layer.operands[0] for layer in letters}) == 1
        title = "self_attn" if is_own else "cross_attn"
        yield Sublayer(title, names | {output: "o_proj"}, list(dict.fromkeys(between)))


def _mlp(last: Node) -> Iterator[Sublayer]:
    layers, between = _upstream(last.operands[0], lambda node: node.op in _IN_MLP)
    activations = [node for node in between if node.op in _ACTIVATIONS]
    inputs = {layer.operands[0] for layer in layers}
    if len(activations) != 1 or len(inputs) != 1 or inputs.pop().shape != last.output.shape:
        return
    gate = activations[0].operands[0].producer
    if len(layers) == 2 and gate in layers:
        names = {layer: "gate_proj" if layer is gate else "up_proj" for layer in layers}
        yield Sublayer("mlp", names | {last: "down_proj"}, between)
    elif len(layers) == 1:
        first, second = ("fc1", "fc2") if gate is layers[0] else ("gate_up_proj", "down_proj")
        # In a plain stack of layers, each would be the last of one pair and the first of the next.
        if layers[0].output.shape[-1] != last.output.shape[-1]:
            yield Sublayer("mlp", {layers[0]: first, last: second}, between)
