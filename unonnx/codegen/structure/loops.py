"""Roll the calls of a list's items into one loop."""

from collections.abc import Callable
from dataclasses import dataclass

from unonnx.codegen.ir import dims
from unonnx.codegen.ir.graph import Block, Node, Origin, Value
from unonnx.codegen.passes.rewriting import count_uses
from unonnx.codegen.structure.modules import Module, needed_formulas, within
from unonnx.codegen.structure.weights import weights_of

SHARED, EACH = "shared", "each"


@dataclass
class Repeat:
    """The attributes of a "repeat" node, whose inputs match those of one call."""

    calls: list[Node]
    # For each input: SHARED, EACH (from a list), or the position of the output that feeds it.
    wiring: list[str | int]
    # For each output of the node: the position of a call's output, and whether all are collected.
    results: list[tuple[int, bool]]


def roll_loops(block: Block, is_next: Callable[[Node, Node], bool]) -> None:
    """`is_next` says whether one loop may run the second call after the first."""
    for node in block.nodes:
        for inner in node.blocks:
            roll_loops(inner, is_next)
    uses = count_uses(block)
    pending, block.nodes = block.nodes[::-1], []
    while pending:
        first = pending.pop()
        calls, wiring, before, after = _take_run(first, pending, is_next)
        block.nodes += before
        if len(calls) == 2 and EACH in wiring and pending and pending[-1].op == "call":
            # An odd first item, more likely than a loop of two. The second may start a longer one.
            after.insert(0, calls.pop())
        block.nodes += _repeat(calls, wiring, uses) if len(calls) > 1 else calls
        pending += after[::-1]


def _take_run(
    first: Node, pending: list[Node], is_next: Callable[[Node, Node], bool]
) -> tuple[list[Node], list[str | int], list[Node], list[Node]]:
    """The calls that follow `first`. Other nodes among them move before or after the loop."""
    calls, before, after = [first], [], []
    wiring: list[str | int] = []
    inside = set(first.outputs)
    while first.op == "call" and not _makes_symbols(calls[-1]):
        between: list[Node] = []
        while pending and len(between) < 16 and _is_movable(pending[-1]):
            between.append(pending.pop())
        late = []
        for node in between:
            if any(value in inside for value in node.reads()):
                inside.update(node.outputs)
                late.append(node)
        call = pending[-1] if pending and pending[-1].op == "call" else None
        fits = call and is_next(calls[-1], call) and not _makes_symbols(call)
        links = _wiring(calls[-1], call, inside) if call and fits else None
        if links is None or (wiring and links != wiring):
            pending += between[::-1]
            break
        wiring = links
        calls.append(pending.pop())
        inside.update(calls[-1].outputs)
        before += [node for node in between if node not in late]
        after += late
    return calls, wiring, before, after


def _is_movable(node: Node) -> bool:
    is_plain = node.op not in ("call", "repeat") and not node.blocks and not weights_of(node)
    return (
        is_plain
        and not _makes_symbols(node)
        and not any(map(dims.may_be_empty, needed_formulas(node)))
    )


def _makes_symbols(node: Node) -> bool:
    """A size that first appears in the middle of a loop couldn't be read after it."""
    if node.op == "call" and node.attrs["module"].size_outputs:
        return True
    known = {s for value in node.reads() for size in value.shape for s in dims.symbols(size)}
    made = {
        s for v in node.outputs if not v.is_list for size in v.shape for s in dims.symbols(size)
    }
    is_new = any(symbol.kind != "input" for symbol in made - known)
    return is_new or (node.op != "call" and any("defines" in n.attrs for n in within(node)))


def _wiring(previous: Node, call: Node, inside: set[Value]) -> list[str | int] | None:
    if len(previous.inputs) != len(call.inputs) or len(previous.outputs) != len(call.outputs):
        return None
    wiring: list[str | int] = []
    for old, new in zip(previous.operands, call.operands, strict=True):
        if new in previous.outputs:
            wiring.append(previous.outputs.index(new))
        elif new in inside or (new is not old and new.is_list):
            return None
        else:
            wiring.append(SHARED if new is old else EACH)
    is_chain = any(isinstance(link, int) for link in wiring)
    return wiring if is_chain and not any(value.is_list for value in call.outputs) else None


def _list_like(value: Value) -> Value:
    return Value(value.dtype, value.shape, name=value.name, is_list=True)


def _repeat(calls: list[Node], wiring: list[str | int], uses: dict[Value, int]) -> list[Node]:
    before, after = [], []
    inputs: list[Value | None] = []
    for position, link in enumerate(wiring):
        items = [call.operands[position] for call in calls]
        if link == EACH:
            before.append(Node("make_list", [*items], [_list_like(items[0])], {}, Origin()))
            before[-1].output.producer = before[-1]
        inputs.append(before[-1].output if link == EACH else items[0])
    outputs, results = [], []
    for position in range(len(calls[0].outputs)):
        made = [call.outputs[position] for call in calls]
        is_carried = position in wiring
        if is_carried:
            outputs.append(made[-1])
            results.append((position, False))
            made = made[:-1]
        wanted = [(at, v) for at, v in enumerate(made) if uses[v] > wiring.count(position)]
        if wanted:
            outputs.append(_list_like(made[0]))
            results.append((position, True))
            after += [
                Node("list_item", [outputs[-1]], [v], {"position": at}, Origin())
                for at, v in wanted
            ]
    loop = Node("repeat", inputs, outputs, {"repeat": Repeat(calls, wiring, results)}, Origin())
    return [*before, loop, *after]


def pass_lists_whole(module: Module) -> tuple[list[Node], list[Node]]:
    """Take from `module` the nodes that only pack its inputs or unpack its outputs.

    Its caller runs them instead, before and after the call, so a cache travels as one list.
    """
    body, uses = module.body, count_uses(module.body)
    before, after, kept = [], [], []

    def only_passes(values: list[Value], boundary: list[Value]) -> bool:
        return bool(values) and all(value in boundary and uses[value] == 1 for value in values)

    for node in body.nodes:
        is_fixed_item = node.op == "list_item" and isinstance(node.attrs["position"], int)
        packs = node.op == "make_list" or (node.op == "concat" and len(node.inputs) > 2)
        if packs and only_passes(node.operands, body.inputs):
            before.append(node)
            body.inputs = [v for v in body.inputs if v not in node.inputs] + node.outputs
        elif is_fixed_item and only_passes(node.outputs, body.outputs):
            after.append(node)
            outputs = [value for value in body.outputs if value is not node.output]
            body.outputs = list(dict.fromkeys([*outputs, *node.operands]))
        else:
            kept.append(node)
    body.nodes = kept
    return before, after
