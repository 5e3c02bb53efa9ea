"""Give branches and loops their plainest form."""

from collections import Counter

from unonnx.codegen.ir import dims
from unonnx.codegen.ir.dims import Dim
from unonnx.codegen.ir.dtypes import BOOL
from unonnx.codegen.ir.graph import Block, Node, node_formulas, value_formulas
from unonnx.codegen.passes.liveness import drop_dead
from unonnx.codegen.passes.rewriting import count_uses


def prune_control(body: Block) -> None:
    drop_dead(body)
    nodes = [node for node in body.walk() if node.blocks]
    if not nodes:
        return
    for node in nodes:
        if node.op == "loop":
            _append_in_place(node)
    _test_tensors_directly(body)
    drop_dead(body)


def _append_in_place(loop: Node) -> None:
    """A list that starts empty and only gains an item each step need not be copied each step."""
    (block,) = loop.blocks
    uses = count_uses(block)
    for at in reversed(range(len(block.inputs))):
        start, update = loop.operands[at].producer, block.outputs[at].producer
        if not (start and start.op == "make_list" and not start.inputs and update):
            continue
        is_append = update.op == "list_insert" and update.attrs["position"] is None
        is_unread = uses[block.inputs[at]] == uses[update.output] == 1
        if is_append and is_unread and update.inputs[0] is block.inputs[at]:
            del loop.inputs[at], block.inputs[at], block.outputs[at]
            block.outputs.append(update.operands[1])
            loop.outputs.append(loop.outputs.pop(at))


def _test_tensors_directly(body: Block) -> None:
    """An `if` takes a bool tensor as its operand when nothing else needs that as a number."""
    nodes = list(body.walk())
    needed = [*(formula for node in nodes for formula in node_formulas(node))]
    needed += [formula for value in body.outputs for formula in value_formulas(value)]
    uses: Counter[Dim] = Counter(
        symbol.dim for formula in needed for symbol in dims.symbols(formula)
    )
    flags = {
        node.attrs["defines"][0]: node.operands[0]
        for node in nodes
        if node.op == "read_ints" and node.operands[0].dtype == BOOL and node.operands[0].size == 1
    }
    for node in nodes:
        flag = node.attrs["condition"] if node.op == "if" and not node.inputs else 0
        if flag in flags and uses[flag] == 1:
            node.inputs, node.attrs = [flags[flag]], {}
