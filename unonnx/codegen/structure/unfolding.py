"""Undo the arithmetic that was folded into trained weights, so that each is one of the file's."""

from unonnx.codegen.ir.builder import building, unfolded
from unonnx.codegen.ir.graph import Block, Value
from unonnx.codegen.structure.weights import reached_weights


def unfold_parameters(body: Block) -> None:
    """Folding comes first all the same, since some operators need an operand that is known."""
    operands = {value for node in body.walk() for value in node.operands}
    folded = {value for value in operands if value.is_weight and unfolded(value)}
    if not folded or not (folded := folded & reached_weights(body)):
        return
    for block in body.with_nested():
        nodes, block.nodes = block.nodes, []
        redone: dict[Value, Value] = {}
        with building(block) as at:
            for node in nodes:
                at.origin = node.origin
                for position, value in enumerate(node.inputs):
                    if value in folded and value and (redo := unfolded(value)):
                        node.inputs[position] = redone[value] = redone.get(value) or redo()
                block.nodes.append(node)
