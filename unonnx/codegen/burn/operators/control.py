"""What loops need of lists."""

from unonnx.codegen.burn.writer import BurnWriter
from unonnx.codegen.emit.emitters import Emitters
from unonnx.codegen.ir import dims
from unonnx.codegen.ir.graph import Node
from unonnx.codegen.source.code import Code, code, variables

EMITTERS = Emitters[BurnWriter]()


def _is_at_step(node: Node) -> bool:
    atom = dims.as_atom(node.attrs["position"])
    return atom is not None and atom.label == "step"


@EMITTERS.emits("list_item", when=_is_at_step)
def item_at_step(w: BurnWriter, node: Node) -> Code:
    """Clippy objects to indexing by a loop's counter, though a step may need it for much else."""
    items = w.look(node.operands[0])
    for var in variables(items):
        var.stays = True  # Or the list would be built again for each step.
    return code("item_at(&{}, {})", items, w.ints.size(node.attrs["position"]))
