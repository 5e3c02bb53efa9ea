"""Cut long code at narrow points, so that no function is huge."""

from itertools import accumulate, groupby

from unonnx.codegen.ir.dims import Dim
from unonnx.codegen.ir.graph import Block, Node, Value
from unonnx.codegen.ir.scopes import Scope
from unonnx.codegen.structure.modules import Call, Dependencies, within
from unonnx.codegen.structure.scoping import move
from unonnx.codegen.structure.weights import has_path, holds_state

# The most steps that a function is left with. Two or three of them share a line.
LONG = 48
_SHORTEST_HELPER = 8
# These mostly ride on the line of another step.
_LIGHT = {"reshape", "transpose", "expand", "slice", "index", "cast", "list_item", "split_heads"}


def is_list_item(node: Node) -> bool:
    return isinstance(node, Call) and node.origin.scope.is_item


def _joins_loop(node: Node) -> bool:
    return is_list_item(node) and node.origin.scope.name != "0"


def _weight(node: Node) -> float:
    if _joins_loop(node):
        return 0
    return 0.3 if node.op in _LIGHT else 1


def length(nodes: list[Node]) -> float:
    return sum(map(_weight, nodes))


def widths(nodes: list[Node], links: Dependencies, ignored: set[Value]) -> list[int]:
    """How many values made among `nodes` are alive before each of them, and after the last."""
    position = {node: at for at, node in enumerate(nodes)}
    changes = [0] * (len(nodes) + 2)
    for at, node in enumerate(nodes):
        for value in node.outputs:
            last = max((position[u] for u in links.users[value] if u in position), default=at)
            if value not in ignored:
                changes[at + 1] += 1
                changes[last + 1] -= 1
    return list(accumulate(changes))[:-1]


def _has_field(node: Node) -> bool:
    return any(map(holds_state, within(node)))


def holds_path(node: Node) -> bool:
    """Whether a new module around the node would come between a weight and its key."""
    return any(map(has_path, within(node)))


def shorten(block: Block, scope: Scope, size_outputs: list[Dim], has_names: bool) -> None:
    """A stage that holds layers changes their paths, so the model's own names put that off."""
    if has_names and length(block.nodes) > LONG:
        links = Dependencies(block, size_outputs)
        runs = [list(run) for _, run in groupby(block.nodes, _has_field)]
        block.nodes, number = [], 0
        for run in runs:
            if _has_field(run[0]) or length(run) < _SHORTEST_HELPER:
                block.nodes += run
                continue
            block.nodes += (steps := _cut(run, links, scope, "step", number))
            number += len(steps)
    if any(map(holds_path, block.nodes)):
        return
    title = "stage"
    while length(block.nodes) > LONG * (3 if has_names else 1):
        block.nodes = _cut(block.nodes, Dependencies(block, size_outputs), scope, title, 0)
        title = "part"


def _cut(
    nodes: list[Node], links: Dependencies, scope: Scope, title: str, number: int
) -> list[Node]:
    alive = widths(nodes, links, set())
    ends = [0, *accumulate(map(_weight, nodes))]
    calls: list[Node] = []
    start = 0
    while start < len(nodes):
        stop = start + 1
        while stop < len(nodes) and ends[stop + 1] - ends[start] <= LONG * 0.8:
            stop += 1
        if stop < len(nodes):
            choices = range(start + (stop - start) // 3 + 1, stop + 1)
            stop = min(choices, key=lambda at: (_joins_loop(nodes[at]), alive[at], -at))
        path = scope.child(f"{title}{number + len(calls) + 1}")
        for node in nodes[start:stop]:
            move(node, path.child(*node.origin.scope.below(scope)))
        calls.append(links.call(nodes[start:stop], path))
        start = stop
    return calls
