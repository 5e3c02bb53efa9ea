"""Find modules that differ only in whether they add their input to their result."""

from collections import defaultdict
from collections.abc import Hashable

from unonnx.codegen.ir.graph import Block, Node, Origin, Value
from unonnx.codegen.structure.modules import Call, Module
from unonnx.codegen.structure.weights import holds_state

# The node that stands for both: its first operand is added to its second if `is_taken`.
SHORTCUT = "shortcut"


def optional_shortcuts(root: Module) -> set[Module]:
    """Those that have a twin of the other sort, by their steps and the names of their parts."""
    groups: dict[Hashable, list[Module]] = defaultdict(list)
    for module in root.walk():
        body = module.body
        if module is root or len(body.inputs) != 1 or len(body.outputs) != 1 or not body.nodes:
            continue
        (x,), (y,) = body.inputs, body.outputs
        branch = body.nodes[:-1] if _sum_of(body) else body.nodes
        made = _sum_of(body) or y
        is_alike = len({(v.dtype, v.rank, v.is_list) for v in (x, y, made)}) == 1
        is_alike = is_alike and not x.is_list and not y.is_free and not module.size_outputs
        if is_alike and sum(isinstance(n, Call) or holds_state(n) for n in branch) > 1:
            steps = tuple((node.op, node.origin.scope.below(module.scope)) for node in branch)
            groups[steps, x.dtype, x.rank].append(module)
    mixed = (
        group for group in groups.values() if len({_sum_of(m.body) is None for m in group}) > 1
    )
    return {module for group in mixed for module in group}


def _sum_of(body: Block) -> Value | None:
    """What the body's last node adds to its input, if that gives its result."""
    last, (x,) = body.nodes[-1], body.inputs
    if last.op != "add" or last.outputs != body.outputs or x not in last.operands:
        return None
    return next((v for v in last.operands if v is not x and not v.is_free), None)


def with_shortcut(body: Block) -> Block:
    """The body, ending in a shortcut that is taken or not."""
    (x,), (y,) = body.inputs, body.outputs
    if branch := _sum_of(body):
        node = Node(SHORTCUT, [x, branch], [y], {"is_taken": True}, body.nodes[-1].origin)
        return Block([x], [*body.nodes[:-1], node], [y])
    # It needs a name to be marked like its twins. Its value has none, and so isn't probed.
    result = Value(y.dtype, y.shape)
    node = Node(SHORTCUT, [x, y], [result], {"is_taken": False}, Origin(SHORTCUT))
    return Block([x], [*body.nodes, node], [result])
