"""Make the scopes agree with the weights' paths, which outrank them."""

from collections import defaultdict
from dataclasses import replace

from unonnx.codegen.ir import ops
from unonnx.codegen.ir.builder import building
from unonnx.codegen.ir.derivation import READ, Derived
from unonnx.codegen.ir.graph import Block, Model, Node, Value
from unonnx.codegen.ir.ops.recurrent import GATES
from unonnx.codegen.ir.paths import path_of
from unonnx.codegen.ir.scopes import ROOT, Scope
from unonnx.codegen.structure.scoping import module_scope, move
from unonnx.codegen.structure.weights import fits_layer, is_layer, layer_key, weights_of
from unonnx.errors import Blocker, ConversionError


def strip_prefix(model: Model, prefix: str) -> None:
    """Drop the module that was only wrapped around the model to export it."""
    wrapper = Scope.of_path(prefix)
    weights = {weight for node in model.body.walk() for weight in node.operands if path_of(weight)}
    inside = {weight for weight in weights if path_of(weight).parent.is_inside(wrapper)}
    scopes = (node.origin.scope for node in model.body.walk())
    if not inside and not any(scope.is_inside(wrapper) for scope in scopes):
        raise ConversionError([Blocker(f"No weight's key starts with the prefix {prefix!r}.")])
    stripped = {path_of(weight).below(wrapper) for weight in inside}
    if clashes := sorted(stripped & set(map(path_of, weights - inside))):
        key = ".".join(clashes[0])
        reason = f"Without the prefix {prefix!r}, two weights would have the key {key!r}."
        raise ConversionError([Blocker(reason)])
    for weight in inside:
        assert weight.constant
        name = ".".join(path_of(weight).below(wrapper))
        weight.constant = replace(weight.constant, name=name, has_path=True)
    for node in model.body.walk():
        if node.origin.scope.is_inside(wrapper):
            move(node, node.origin.scope.below(wrapper))
    names = model.class_names
    names |= {scope.below(wrapper): names[scope] for scope in names if scope.is_inside(wrapper)}


def follow_paths(model: Model) -> None:
    nodes = list(model.body.walk())
    readers: dict[Value, list[Node]] = defaultdict(list)
    for node in nodes:
        for weight in filter(path_of, dict.fromkeys(weights_of(node))):
            readers[weight].append(node)
    if not readers:
        return
    renamed = _renamed_scopes(nodes, readers)
    model.class_names |= {renamed[s]: name for s, name in model.class_names.items() if s in renamed}
    by_scope: dict[Scope, list[Node]] = defaultdict(list)
    for node in nodes:
        if (scope := renamed[node.origin.scope]) != node.origin.scope:
            move(node, scope)
        by_scope[scope].append(node)
    homes = {node: home for node in nodes if (home := _home(node, readers)) is not None}
    for node, home in homes.items():
        scope = node.origin.scope
        # What a layer's module does around it, such as wrapping its indices, goes with it.
        is_alone = scope and sum(map(bool, map(weights_of, by_scope[scope]))) == 1
        for other in by_scope[scope] if is_alone and not home.is_inside(scope) else [node]:
            move(other, home)


def _renamed_scopes(nodes: list[Node], readers: dict[Value, list[Node]]) -> dict[Scope, Scope]:
    """PyTorch's older exporter leaves out of a scope the modules that weren't called themselves."""
    owners: dict[Scope, set[Scope]] = defaultdict(set)
    for weight, found in readers.items():
        for scope in Scope.common(module_scope(node) for node in found).lineage():
            owners[scope].add(path_of(weight).parent)
    renamed = {ROOT: ROOT}
    for deepest in dict.fromkeys(node.origin.scope for node in nodes):
        for scope in deepest.lineage():
            if scope not in renamed:
                plain = renamed[scope.parent].child(scope.name)
                renamed[scope] = _agreed(plain, owners.get(scope, set()))
    return renamed


def _agreed(scope: Scope, owners: set[Scope]) -> Scope:
    """What the modules that own the weights inside `scope` call it."""
    if not owners or any(owner.is_inside(scope) for owner in owners):
        return scope
    common = Scope.common(owners)
    if scope.is_item:  # Layers that share their weights stay apart.
        return scope
    same = [prefix for prefix in common.lineage() if prefix.name == scope.name]
    if same:
        return same[-1]
    return common if len(owners) > 1 and len(common) >= len(scope) else scope


def _home(node: Node, readers: dict[Value, list[Node]]) -> Scope | None:
    """The module that a node ran in by the path of its weight, if that isn't its scope."""
    weight = next(filter(path_of, weights_of(node)), None)
    scope = node.origin.scope
    if weight is None or scope != module_scope(node):
        return None
    owner, others = path_of(weight).parent, readers[weight]
    if owner == scope:
        return None
    if not is_layer(node):  # A module may read the weights of one below it.
        is_own = len(others) <= 2 and not any(map(is_layer, others))
        return owner if is_own and not scope else None
    is_same_layer = is_layer(others[0]) and layer_key(node) == layer_key(others[0])
    if not is_same_layer or any(other.origin.scope == owner for other in others):
        return None
    is_whole = fits_layer(node) or node.op in GATES
    return owner if is_whole or not scope.is_inside(owner) else None


def restore_layouts(body: Block) -> None:
    """A weight with a path keeps the original's layout, so that the original's checkpoints load."""
    for block in body.with_nested():
        nodes, block.nodes = block.nodes, []
        for node in nodes:
            if is_layer(node):
                _name_packed_matrix(node)
            in_layer = weights_of(node) if is_layer(node) or node.op in GATES else ()
            node.inputs = [
                _as_stored(value, node, block) if value and value not in in_layer else value
                for value in node.inputs
            ]
            block.nodes.append(node)


def _name_packed_matrix(node: Node) -> None:
    """The matrix beside `in_proj_bias` was `in_proj_weight`, until the exporter transposed it."""
    if node.op != "linear" or not node.attrs["transposed"] or len(node.operands) < 3:
        return
    _, weight, bias = node.operands
    assert weight.constant and bias.constant
    if not path_of(bias).name.endswith("_bias") or weight.constant.is_shared:
        return
    name = weight.constant.name if path_of(weight) else f"{bias.constant.name[:-4]}weight"
    with building(Block()):
        node.inputs[1] = flipped = ops.transpose(weight, [1, 0])
    assert flipped.constant
    flipped.constant.name, node.attrs["transposed"] = name, False


def _as_stored(value: Value, reader: Node, block: Block) -> Value:
    """`value`, with the reshapes and transposes that were folded into it as nodes again."""
    if not path_of(value) or not value.constant or value.constant.is_shared:
        return value
    load, steps = value.constant.load, []
    while isinstance(load, Derived) and load.op in ("reshape", "transpose"):
        steps.append(load)
        (load,) = load.operands
    if not steps or not isinstance(load, Derived) or load.op != READ:
        return value
    # As a shared weight, it isn't folded again.
    stored = replace(value.constant, load=load, is_shared=True)
    value = Value(value.dtype, tuple(load.attrs["shape"]), constant=stored)
    with building(block) as at:
        at.origin = replace(reader.origin, name="")
        for step in reversed(steps):
            is_reshape = step.op == "reshape"
            value = (
                ops.reshape(value, step.attrs["shape"])
                if is_reshape
                else ops.transpose(value, step.attrs["perm"])
            )
    return value
