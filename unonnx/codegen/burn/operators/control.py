"""What branches and loops need."""

from unonnx.codegen.burn.writer import BurnWriter
from unonnx.codegen.emit.emitters import Emitters
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.builder import cursor
from unonnx.codegen.ir.graph import Node
from unonnx.codegen.passes.rewriting import Replacement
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


@EMITTERS.lowers("if")
def of_one_rank(node: Node) -> Replacement:
    """A rank is part of a tensor's type, so only the branch with the results' own ranks stays."""
    if not ops.varies_in_rank(node):
        return None
    kept = ops.usual_branch(node)
    condition = ops.read_int(node.operands[0]) if node.inputs else node.attrs["condition"]
    listed = " and ".join(dict.fromkeys(str(value.rank) for value in node.outputs))
    needed = f"the result has rank {listed}, as its type in Burn says"
    ops.support_only(condition if kept is node.blocks[0] else 1 - condition, needed)
    cursor().block.nodes += kept.nodes
    return kept.outputs
