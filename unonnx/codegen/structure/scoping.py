"""Settle the scope of every node, from what the exporter recorded and from its neighbours."""

from collections import defaultdict
from collections.abc import Set
from dataclasses import replace

from unonnx.codegen.ir.graph import Block, Node, Origin, Value, new_symbols
from unonnx.codegen.ir.scopes import ROOT, Scope
from unonnx.codegen.structure.sublayers import find_sublayers
from unonnx.codegen.structure.weights import has_path, holds_state, is_layer, weights_of

# What a module does to prepare the input of its next part, rather than to finish the last.
_OPENING = ("split", "slice", "concat", "interpolate", "max_pool", "avg_pool", "mean", "pad")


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


def bare_blocks(body: Block) -> set[Block]:
    """Those without scopes. Elsewhere, a node without one ran in the model's own `forward`."""
    return {
        block
        for block in body.with_nested()
        if sum(not module_scope(node) for node in block.nodes) > 0.8 * len(block.nodes)
    }


def settle_scopes(body: Block, bare: Set[Block]) -> None:
    for block in body.with_nested():
        users = readers(block)
        _adopt_orphans(block, users, block in bare)
        if block in bare:
            _gather_sublayers(block)
            _pass_on_layouts(block, users)
            _trim_last_items(block)
        _close_residuals(block)
        _hoist_shared_work(block, users)


def _adopt_orphans(block: Block, users: dict[Value, list[Node]], is_bare: bool) -> None:
    """Put a node without a scope in the innermost module that has all its operands anyway."""
    position = {node: at for at, node in enumerate(block.nodes)}
    # Layers and lists, which hold no layers of their own.
    closed = {node.origin.scope for node in block.nodes if is_layer(node)}
    scopes = {node.origin.scope for node in block.nodes}
    closed |= {s.parent for scope in scopes for s in scope.lineage() if s.is_item}
    ahead = _scopes_ahead(block, users) if is_bare else {}
    # What no layer comes before, such as a mask, serves many modules and belongs to none.
    late: set[Node] = set()
    for node in block.nodes:
        reads = [value for value in node.reads() if not value.is_free]
        if any(value.producer in late for value in reads):
            late.add(node)
            reads = [v for v in reads if not is_bare or v.producer in late]
        elif is_layer(node):
            late.add(node)
        makers = [value.producer for value in reads if value.producer in position]
        if module_scope(node) or not makers:
            continue
        latest = max(filter(None, makers), key=position.__getitem__)
        scope = module_scope(latest)
        if not is_bare:
            after = [module_scope(user) for value in node.outputs for user in users[value]]
            scope = Scope.common([scope, *after]) if after else ROOT
        elif node.op in _OPENING and node in late and (coming := ahead[node]) is not None:
            scope = Scope.common([scope, coming])
        for value in node.reads() if is_bare and node.op == "add" else ():
            if value.producer is None and not value.is_free:  # A residual around an input.
                reads.append(value)
        for value in reads:
            if value.producer is not latest and len(users[value]) <= 4:  # More is a shared mask.
                earlier = [user for user in users[value] if position[user] < position[node]]
                near = [*earlier, *([value.producer] if value.producer else [])]
                shared = (Scope.common([scope, module_scope(other)]) for other in near)
                scope = max(shared, key=len, default=ROOT)
        is_beside = scope in closed and (is_layer(node) or node.origin.scope)
        move(node, (scope.parent if is_beside else scope).child(*node.origin.scope))


def _scopes_ahead(block: Block, users: dict[Value, list[Node]]) -> dict[Node, Scope | None]:
    """For each node, the module around the next nodes with a scope. None if a layer has none."""
    ahead: dict[Node, Scope | None] = {}
    for node in reversed(block.nodes):
        found = [
            module_scope(user) or (None if weights_of(user) else ahead[user])
            for value in node.outputs
            for user in users[value]
        ]
        known = [scope for scope in found if scope is not None]
        ahead[node] = Scope.common(known) if len(known) == len(found) else None
    return ahead


def _gather_sublayers(block: Block) -> None:
    """Exporters drop the names of linear layers without a bias. Give them the usual ones."""
    taken = {scope for node in block.nodes for scope in node.origin.scope.lineage()}
    for title, names, between in find_sublayers(block):
        layer = Scope.common(module_scope(node) for node in (*names, *between))
        if not layer or any(map(has_path, names)):
            continue
        named = {module_scope(node).parent for node in between if has_path(node)} - {layer}
        home = named.pop() if len(named) == 1 else layer.child(title)
        if named or (home in taken and not any(map(has_path, between))):
            continue
        taken.add(home)
        for node, name in names.items():
            move(node, home.child(name))
        for node in between:
            if not has_path(node):
                move(node, home.child(*node.origin.scope.below(module_scope(node))))


def _pass_on_layouts(block: Block, users: dict[Value, list[Node]]) -> None:
    """An item that reads a value as it is and turned has done the turning itself."""
    for node in reversed(block.nodes):
        if node.op in ("transpose", "reshape") and users[node.output]:
            home = Scope.common(map(module_scope, users[node.output]))
            item = next((s for s in reversed([*home.lineage()]) if s.is_item), None)
            others = (user for user in users[node.operands[0]] if user is not node)
            is_outside = item and not node.origin.scope.is_inside(item)
            if item and is_outside and any(user.origin.scope.is_inside(item) for user in others):
                move(node, home)


def _trim_last_items(block: Block) -> None:
    """What follows a list looks like more of its last item. The item before shows where it ends."""
    lists: dict[Scope, dict[Scope, list[Node]]] = defaultdict(lambda: defaultdict(list))
    for node in block.nodes:
        for scope in filter(lambda scope: scope.is_item, node.origin.scope.lineage()):
            lists[scope.parent][scope].append(node)
    for scope, items in lists.items():
        if len(items) < 2 or not scope or scope.is_item:
            continue
        *_, before, last = items.values()
        extra = last[len(before) :]
        is_same = [node.op for node in before] == [node.op for node in last[: len(before)]]
        for node in extra if is_same and not any(map(has_path, extra)) else ():
            move(node, scope.parent.child(*node.origin.scope.below(module_scope(node))))


def _close_residuals(block: Block) -> None:
    """onnxruntime fuses a layer's last sum with the next layer's norm. Give it back."""
    for node in block.nodes:
        if node.op == "add" and node.origin.operator.startswith("Skip"):
            makers = [value.producer for value in node.operands]
            home = Scope.common(module_scope(maker) if maker else ROOT for maker in makers)
            if home.is_item and not node.origin.scope.is_inside(home):
                move(node, home)


def _hoist_shared_work(block: Block, users: dict[Value, list[Node]]) -> None:
    """Exporters compute a mask in the first layer and let the others read it. Move it out."""
    position = {node: at for at, node in enumerate(block.nodes)}
    # For each node, the scopes of the layers that feed it, as far in as it shares them.
    depth: dict[Node, int] = {}
    for node in block.nodes:
        scope = node.origin.scope
        is_fixed = holds_state(node) and not _is_table_of_item(node)
        if is_fixed or scope != module_scope(node) or node.op == "random":
            depth[node] = len(scope)
            continue
        makers = [value.producer for value in node.reads() if value.producer in position]
        depth[node] = max(
            (len(Scope.common([scope, m.origin.scope.prefix(depth[m])])) for m in makers if m),
            default=0,
        )
    hoisted: set[Node] = set()
    copies: dict[Node, Node] = {}
    for node in reversed(block.nodes):
        if _counts(node) and (copy := _copy_for(hoisted, node, users)):
            hoisted.add(copies.setdefault(node, copy))
            continue
        later = [user.origin.scope for value in node.outputs for user in users[value]]
        scope = Scope.common([node.origin.scope, *later])
        if len(later) and depth[node] <= len(scope) < len(node.origin.scope):
            feeds_own = any(
                user.is_inside(node.origin.scope.prefix(len(scope) + 1)) for user in later
            )
            was_hoisted = all(len(user) <= len(scope) for user in later)
            if feeds_own or was_hoisted:
                move(node, scope)
                hoisted.add(node)
    block.nodes = [each for node in block.nodes for each in (node, copies.get(node)) if each]


def _counts(node: Node) -> bool:
    """Whether it makes positions out of sizes alone, which any module can do for itself."""
    if node.op == "reshape" and (maker := node.operands[0].producer):
        return maker.op == "arange" and maker.origin.scope == node.origin.scope
    return node.op == "arange" and not new_symbols(node)


def _copy_for(hoisted: set[Node], node: Node, users: dict[Value, list[Node]]) -> Node | None:
    """A copy for the readers that have left the node's module, if the others have all stayed."""
    gone = [user for user in users[node.output] if user in hoisted]
    stayed = [user for user in users[node.output] if user not in hoisted]
    if not gone or not stayed or any(user.origin.scope != node.origin.scope for user in stayed):
        return None
    origin = Origin(scope=Scope.common(user.origin.scope for user in (node, *gone)))
    copy = replace(node, inputs=[*node.inputs], origin=origin)
    copy.outputs = [replace(node.output, producer=copy)]
    for user in gone:
        user.inputs = [copy.output if value is node.output else value for value in user.inputs]
    for value in copy.operands:
        users[value].append(copy)
    return copy


def _is_table_of_item(node: Node) -> bool:
    """Such as the position bias that a first layer looks up for all. Its path keeps its key."""
    around = node.origin.scope.parent.lineage()
    return node.op == "embedding" and has_path(node) and any(scope.is_item for scope in around)
