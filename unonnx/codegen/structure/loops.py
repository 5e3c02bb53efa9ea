"""Roll the calls of a list's items into one loop. The target says which calls may share one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import groupby
from typing import NamedTuple, TypeAlias

from unonnx.codegen.ir import dims
from unonnx.codegen.ir.graph import Block, Node, Origin, Value
from unonnx.codegen.passes.rewriting import count_uses, made_by
from unonnx.codegen.structure.modules import Call, needed_formulas, within
from unonnx.codegen.structure.weights import weights_of


class Feed(Enum):
    """An input of the calls that no earlier call gives: the same for all, or an item of a list."""

    SHARED = auto()
    EACH = auto()


# For each input of a call: where it comes from, or the position of the output that feeds it.
Wiring: TypeAlias = list[Feed | int]


class Result(NamedTuple):
    """An output of the calls: that of the last, or a list with that of each."""

    position: int
    is_collected: bool


@dataclass(eq=False, slots=True, kw_only=True)
class Repeat(Node):
    """Runs calls in a loop. Its inputs match those of one call, and its outputs its `results`."""

    calls: list[Call]
    wiring: Wiring
    results: list[Result]
    # The list that collected results are added to, if it doesn't start empty.
    start: Value | None = None


def roll_loops(block: Block, is_next: Callable[[Call, Call], bool]) -> None:
    """`is_next` says whether one loop may run the second call after the first."""
    for node in block.nodes:
        for inner in node.blocks:
            roll_loops(inner, is_next)
    uses = count_uses(block)
    pending, block.nodes = block.nodes[::-1], []
    while pending:
        first = pending.pop()
        if not isinstance(first, Call):
            block.nodes.append(first)
            continue
        calls, wiring, before, after = _take_run(first, pending, is_next)
        block.nodes += before
        if len(calls) == 2 and Feed.EACH in wiring and _next_call(pending):
            # An odd first item, more likely than a loop of two. The second may start a longer one.
            after.insert(0, calls.pop())
        block.nodes += _repeat(calls, wiring, uses) if len(calls) > 1 else calls
        pending += after[::-1]


def roll_checks(block: Block) -> None:
    """Make one node of the same check of several inputs, as of a cache's tensors."""
    nodes, block.nodes = block.nodes, []
    for attrs, run in groupby(nodes, _checked):
        alike = list(run)
        if attrs and len(alike) > 2:
            alike = [replace(alike[0], inputs=[node.operands[0] for node in alike])]
        block.nodes += alike


def _checked(node: Node) -> tuple[object, ...]:
    """Equal for checks of shapes that one loop can make."""
    is_of_tensor = node.op == "require" and len(node.inputs) == 1 and not node.operands[0].is_list
    return (node.operands[0].dtype, node.operands[0].rank, node.attrs) if is_of_tensor else ()


def collect_chains(block: Block, is_whole_list: Callable[[list[Call]], bool]) -> None:
    """Where the results of all of a list's items are joined, a loop collects them."""
    makers = {value: node for node in block.nodes for value in node.outputs}
    uses = count_uses(block)
    for join in [node for node in block.nodes if node.op == "concat"]:
        parts, calls = join.operands, list[Call]()
        while len(parts) > 1 and isinstance(call := makers.get(parts[-1]), Call):
            is_link = call.inputs == parts[-2:-1] and len(call.outputs) == 1
            if not is_link or not call.module.scope.is_item or uses[parts[-1]] > 1 + bool(calls):
                break
            calls.insert(0, call)
            parts.pop()
        if not calls or not is_whole_list(calls) or any(map(_makes_symbols, (*calls, join))):
            continue
        start, items = _list_like(parts[0]), _list_like(parts[0])
        start.producer = Node("make_list", [*parts], [start], {}, Origin())
        results = [Result(0, is_collected=True)]
        loop = Repeat(
            "repeat", [parts[-1]], [items], {}, Origin(), calls=calls, wiring=[0], results=results
        )
        loop.start = start
        joined = Node("list_concat", [items], join.outputs, join.attrs, join.origin)
        at = block.nodes.index(join)
        block.nodes[at : at + 1] = [start.producer, loop, joined]
        block.nodes = [node for node in block.nodes if node not in calls]


def _next_call(pending: list[Node]) -> Call | None:
    return pending[-1] if pending and isinstance(pending[-1], Call) else None


def _take_run(
    first: Call, pending: list[Node], is_next: Callable[[Call, Call], bool]
) -> tuple[list[Call], Wiring, list[Node], list[Node]]:
    """The calls that follow `first`. Other nodes among them move before or after the loop."""
    calls, before, after = [first], [], []
    wiring: Wiring = []
    inside = set(first.outputs)
    while not _makes_symbols(calls[-1]):
        between: list[Node] = []
        while pending and len(between) < 16 and _is_movable(pending[-1]):
            between.append(pending.pop())
        late = []
        for node in between:
            if any(value in inside for value in node.reads()):
                inside.update(node.outputs)
                late.append(node)
        call = _next_call(pending)
        fits = call and is_next(calls[-1], call) and not _makes_symbols(call)
        links = _wiring(calls[-1], call, inside) if call and fits else None
        if call is None or links is None or (wiring and links != wiring):
            pending += between[::-1]
            break
        wiring = links
        pending.pop()
        calls.append(call)
        inside.update(call.outputs)
        before += [node for node in between if node not in late]
        after += late
    return calls, wiring, before, after


def _is_movable(node: Node) -> bool:
    is_plain = not isinstance(node, Call | Repeat) and not node.blocks and not weights_of(node)
    return (
        is_plain
        and not _makes_symbols(node)
        and not any(map(dims.follows_data, needed_formulas(node)))
    )


def _makes_symbols(node: Node) -> bool:
    """A size that first appears in the middle of a loop couldn't be read after it."""
    if isinstance(node, Call) and node.module.size_outputs:
        return True
    known = {s for value in node.reads() for size in value.shape for s in dims.symbols(size)}
    made = {
        s for v in node.outputs if not v.is_list for size in v.shape for s in dims.symbols(size)
    }
    is_new = any(symbol.kind not in ("input", "flag") for symbol in made - known)
    return is_new or (
        not isinstance(node, Call) and any("defines" in n.attrs for n in within(node))
    )


def _wiring(previous: Call, call: Call, inside: set[Value]) -> Wiring | None:
    if len(previous.inputs) != len(call.inputs) or len(previous.outputs) != len(call.outputs):
        return None
    wiring: Wiring = []
    for old, new in zip(previous.operands, call.operands, strict=True):
        if new in previous.outputs:
            wiring.append(previous.outputs.index(new))
        elif new in inside or (new is not old and new.is_list and not _is_cache(new)):
            return None
        else:
            wiring.append(Feed.SHARED if new is old else Feed.EACH)
    is_chain = any(isinstance(link, int) for link in wiring)
    return wiring if is_chain and not any(value.is_list for value in call.outputs) else None


def _is_cache(items: Value) -> bool:
    """A list that is written out, and so may become an item of another."""
    packing = made_by(items, "make_list")
    return bool(packing and packing.inputs and items.list_depth == 1)


def _list_like(value: Value) -> Value:
    name = f"{value.name}s" if value.is_list else value.name
    return Value(value.dtype, value.shape, name=name, is_list=True)


def _repeat(calls: list[Call], wiring: Wiring, uses: dict[Value, int]) -> list[Node]:
    before, after = [], []
    inputs: list[Value | None] = []
    for position, link in enumerate(wiring):
        items = [call.operands[position] for call in calls]
        if link is Feed.EACH:
            before.append(Node("make_list", [*items], [_list_like(items[0])], {}, Origin()))
            before[-1].output.producer = before[-1]
        inputs.append(before[-1].output if link is Feed.EACH else items[0])
    outputs, results = [], []
    for position in range(len(calls[0].outputs)):
        made = [call.outputs[position] for call in calls]
        is_carried = position in wiring
        if is_carried:
            outputs.append(made[-1])
            results.append(Result(position, is_collected=False))
            made = made[:-1]
        wanted = [(at, v) for at, v in enumerate(made) if uses[v] > wiring.count(position)]
        if wanted:
            outputs.append(_list_like(made[0]))
            results.append(Result(position, is_collected=True))
            after += [
                Node("list_item", [outputs[-1]], [v], {"position": at}, Origin())
                for at, v in wanted
            ]
    loop = Repeat(
        "repeat", inputs, outputs, {}, Origin(), calls=calls, wiring=wiring, results=results
    )
    return [*before, loop, *after]


def pass_lists_whole(body: Block) -> tuple[list[Node], list[Node]]:
    """Take from a module's body the nodes that only pack its inputs or unpack its outputs.

    Its caller runs them instead, before and after the call, so a cache travels as one list.
    """
    uses = count_uses(body)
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
