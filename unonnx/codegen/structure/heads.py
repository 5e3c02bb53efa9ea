"""The last layers whose number of outputs nothing else in the model depends on."""

from collections import defaultdict
from collections.abc import Set

from unonnx.codegen.ir.graph import Block, Node, Value
from unonnx.codegen.structure.weights import is_layer

# Their code is the same for any size of their one operand.
_ANY_SIZE = {"cast", "log_softmax", "sigmoid", "softmax", "tanh", "transpose"}


def find_heads(body: Block, trainable: Set[Value]) -> set[Value]:
    """Their weights."""
    readers: dict[Value, list[Node]] = defaultdict(list)
    for node in body.walk():
        for value in node.operands:
            readers[value].append(node)

    def only_leaves(value: Value) -> bool:
        return all(
            node.op in _ANY_SIZE and len(node.operands) == 1 and only_leaves(node.output)
            for node in readers[value]
        )

    return {
        node.operands[1]
        for node in body.nodes
        if node.op in ("linear", "conv") and is_layer(node) and node.operands[1] in trainable
        if node.attrs.get("groups", 1) == 1 and only_leaves(node.output)
        if all(len(readers[weight]) == 1 for weight in node.operands[1:])
    }
