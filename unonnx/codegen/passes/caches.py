"""Hand a layer its cached tensors as one list, where they are too many to pass one by one."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from unonnx.codegen.ir import ops
from unonnx.codegen.ir.builder import add_node, building
from unonnx.codegen.ir.graph import Block, Node, Origin, Value
from unonnx.codegen.ir.naming import named
from unonnx.codegen.ir.scopes import Scope
from unonnx.codegen.passes.rewriting import read_instead

# A key and a value read well on their own.
_FEWEST = 3


def pack_caches(body: Block) -> None:
    readers: dict[Value, list[Node]] = defaultdict(list)
    # A check of an input's shape stays with the model's own arguments.
    steps = [node for node in body.nodes if node.op != "require"]
    for node in steps:
        for value in node.reads():
            readers[value].append(node)
    homes = {x: Scope.common(node.origin.scope for node in readers[x]) for x in body.inputs}
    caches = [items for items in _inputs_of_layers(homes) if _is_cache(items)]
    if len(caches) < 2:
        return
    unpacked: dict[Value, Value] = {}
    before: dict[Node, list[Node]] = defaultdict(list)
    inside: list[tuple[Block, Node]] = []
    with building(Block()) as at:
        for items in caches:
            at.origin = Origin()
            cache = ops.make_list(items, items[0].dtype, items[0].rank)
            named(cache, re.split(r"[._]", items[0].name)[0])
            before[steps[0]].append(at.block.nodes[-1])
            for position, item in enumerate(items):
                at.origin = Origin(scope=homes[item].without_functions())
                unpacked[item] = named(replace(item), item.name)
                node = add_node("list_item", [cache], [unpacked[item]], position=position)
                if branch := _only_branch(item, readers[item]):
                    inside.append((branch, node))
                else:
                    before[readers[item][0]].append(node)
    read_instead(Block(nodes=steps), unpacked)
    body.nodes = [new for node in body.nodes for new in (*before[node], node)]
    for branch, node in reversed(inside):
        branch.nodes.insert(0, node)


def _only_branch(item: Value, readers: list[Node]) -> Block | None:
    if len(readers) > 1 or readers[0].op != "if" or item in readers[0].inputs:
        return None
    branches = [block for block in readers[0].blocks if item in block.captures()]
    return branches[0] if len(branches) == 1 else None


def _inputs_of_layers(homes: dict[Value, Scope]) -> Iterable[list[Value]]:
    """For each item of a list of modules, the inputs that have its number and only it reads."""
    found: dict[Scope, list[Value]] = defaultdict(list)
    for value, home in homes.items():
        layer = next((scope for scope in home.lineage() if scope.is_item), None)
        if layer and layer.name in re.findall(r"\d+", value.name):
            found[layer].append(value)
    return found.values()


def _is_cache(items: list[Value]) -> bool:
    """A Rust list holds one type."""
    return len(items) >= _FEWEST and len({(item.dtype, item.rank) for item in items}) == 1
