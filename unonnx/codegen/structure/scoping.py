"""Settle the scope of every node, from what the exporter recorded and from the weights' names."""

from collections import defaultdict
from dataclasses import replace

from unonnx.codegen.ir.graph import Block, Node, Value
from unonnx.codegen.ir.scopes import ROOT, Scope
from unonnx.codegen.structure.weights import has_path, holds_state, is_layer


def move(node: Node, scope: Scope) -> None:
    node.origin = replace(node.origin, scope=scope)


def module_scope(node: Node) -> Scope:
    return node.origin.scope.without_functions()


def readers(block: Block) -> dict[Value, list[Node]]:
    found: dict[Value, list[Node]] = defaultdict(list)
    for node in block.nodes:
        for value in dict.fromkeys(node.reads()):
            found[value].append(node)
    return found


def settle_scopes(block: Block) -> None:
    unscoped = [node for node in block.nodes if not module_scope(node) or has_path(node)]
    # In a file with scopes, a node without one ran in the model's own `forward`.
    is_bare = len(unscoped) > 0.8 * len(block.nodes)
    users = readers(block)
    _adopt_orphans(block, users, is_bare)
    _hoist_shared_work(block, users)
    for node in block.nodes:
        for inner in node.blocks:
            settle_scopes(inner)


def _adopt_orphans(block: Block, users: dict[Value, list[Node]], is_bare: bool) -> None:
    """Put a node without a scope in the innermost module that has all its operands anyway."""
    position = {node: at for at, node in enumerate(block.nodes)}
    for node in block.nodes:
        if module_scope(node):
            continue
        reads = [value for value in node.reads() if not value.is_free]
        makers = [value.producer for value in reads if value.producer in position]
        if not makers:
            continue
        latest = max(filter(None, makers), key=position.__getitem__)
        scope = module_scope(latest)
        if not is_bare:
            after = [module_scope(user) for value in node.outputs for user in users[value]]
            scope = Scope.common([scope, *after]) if after else ROOT
        for value in reads:
            if value.producer is not latest and len(users[value]) <= 4:  # More is a shared mask.
                earlier = [user for user in users[value] if position[user] < position[node]]
                near = [*earlier, *([value.producer] if value.producer else [])]
                shared = (Scope.common([scope, module_scope(other)]) for other in near)
                scope = max(shared, key=len, default=ROOT)
        if not holds_state(node) or not is_layer(node):
            move(node, scope.child(*node.origin.scope))
        else:
            move(node, scope.parent.child(*node.origin.scope))


def _hoist_shared_work(block: Block, users: dict[Value, list[Node]]) -> None:
    """Exporters compute a mask in the first layer and let the others read it. Move it out."""
    position = {node: at for at, node in enumerate(block.nodes)}
    # For each node, the scopes of the layers that feed it, as far in as it shares them.
    depth: dict[Node, int] = {}
    for node in block.nodes:
        scope = node.origin.scope
        if holds_state(node) or scope != module_scope(node) or node.op == "random":
            depth[node] = len(scope)
            continue
        makers = [value.producer for value in node.reads() if value.producer in position]
        depth[node] = max(
            (len(Scope.common([scope, m.origin.scope.prefix(depth[m])])) for m in makers if m),
            default=0,
        )
    for node in reversed(block.nodes):
        later = [user.origin.scope for value in node.outputs for user in users[value]]
        scope = Scope.common([node.origin.scope, *later])
        if len(later) and depth[node] <= len(scope) < len(node.origin.scope):
            feeds_own = any(
                user.is_inside(node.origin.scope.prefix(len(scope) + 1)) for user in later
            )
            was_hoisted = all(len(user) <= len(scope) for user in later)
            if feeds_own or was_hoisted:
                move(node, scope)
