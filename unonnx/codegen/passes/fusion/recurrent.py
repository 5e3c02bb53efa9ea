"""Undo the turning of axes that exporters put around a recurrent layer."""

from unonnx.codegen.ir import ops
from unonnx.codegen.ir.graph import Node
from unonnx.codegen.ir.ops.recurrent import GATES, operands_of, recurrent
from unonnx.codegen.passes.rewriting import Replacement, Rules, made_by


def batch_first(node: Node) -> Replacement:
    """The transpose after the layer then cancels the exporter's own."""
    cell, given = node.attrs["cell"], operands_of(node)
    turn = made_by(given.x, "transpose")
    if cell.batch_first or not turn or turn.attrs["perm"] != (1, 0, 2):
        return None
    y, *states = recurrent(cell._replace(batch_first=True), given._replace(x=turn.operands[0]))
    return [ops.swap_axes(y, 0, 1), *states][: len(node.outputs)]


def single_direction(node: Node) -> Replacement:
    """Moving a direction axis of size 1 moves no element."""
    spread = made_by(node.operands[0], "reshape")
    if not spread or node.attrs["perm"] != (0, 2, 1, 3) or spread.output.shape[1] != 1:
        return None
    (y,) = spread.operands
    turn = made_by(y, "transpose")
    is_output = made_by(turn.operands[0] if turn else y, *GATES)
    return ops.reshape(y, node.output.shape) if is_output else None


RULES: Rules = {**{kind: [batch_first] for kind in GATES}, "transpose": [single_direction]}
