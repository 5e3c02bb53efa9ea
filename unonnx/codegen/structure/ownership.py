"""Which nodes are layers, and which module holds each weight under which name."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Set
from dataclasses import dataclass
from typing import NamedTuple

from unonnx.codegen.ir import dims
from unonnx.codegen.ir.builder import FOLD_LIMIT
from unonnx.codegen.ir.graph import Node, Value
from unonnx.codegen.ir.ops.recurrent import GATES
from unonnx.codegen.ir.paths import is_parameter_name, path_of
from unonnx.codegen.ir.scopes import ROOT, Scope
from unonnx.codegen.structure.modules import Call, Module
from unonnx.codegen.structure.places import Place, exact_place, scoped_place, unnamed_place
from unonnx.codegen.structure.weights import fits_layer, is_layer, layer_key, weights_of

# Layers that store their weight as the graph has it, so that others can read it from there.
_LENDERS = ("embedding", "conv", "conv_transpose")


class Holding(NamedTuple):
    """The module that holds a weight, and its place there unless a layer stores it."""

    module: Module
    place: Place
    # It isn't only read where it is held, or not as one layer.
    is_tied: bool


@dataclass(frozen=True)
class Ownership:
    layers: dict[Node, Place]
    children: dict[Module, Place]
    # Of weights and large tables. Each module that reads a small table has a copy.
    holdings: dict[Value, Holding]
    # For each module, those from the root down to itself.
    lineages: dict[Module, tuple[Module, ...]]
    # For a module's scope, the paths below it of the weights that a module above it holds.
    guests: dict[Scope, set[Scope]]

    def is_tied(self, value: Value) -> bool:
        return value in self.holdings and self.holdings[value].is_tied

    def guests_of(self, module: Module) -> Set[Scope]:
        return self.guests.get(module.scope.without_passes(), frozenset())

    def must_be_passed(self, value: Value, module: Module) -> bool:
        """Whether `module` gets the weight from its caller, since it can't reach the holder."""
        if not self.is_tied(value):
            return False
        above = self.lineages[self.holdings[value].module]
        is_twin = module.scope.in_later_pass and any(
            other.scope.without_passes() == module.scope.without_passes() for other in above
        )
        return module not in above and not is_twin


class _Use(NamedTuple):
    module: Module
    # The node that reads the tensor, if it would store it as a layer.
    layer: Node | None


def assign_weights(root: Module, trainable: Set[Value], titles: Mapping[Node, str]) -> Ownership:
    """`titles` has names for the layers that the model doesn't name."""
    lineages: dict[Module, tuple[Module, ...]] = {root: (root,)}
    for module in root.walk():
        lineages |= {child: (*lineages[module], child) for child in module.children()}
    paths = _Paths(root)
    uses = _uses(root, paths)
    shared = {value: found for value, found in uses.items() if not _is_one_use(found)}
    lent = {value for value, found in shared.items() if _lends(found[0].layer, value)}
    # A layer that can't keep its weights to itself is written as a function of them.
    functional = {
        use.layer for value, found in shared.items() for use in found[value in lent :] if use.layer
    }
    keys = set(map(layer_key, functional))
    layers = {
        node: paths.place_of_layer(node, module) or scoped_place(node, module, titles.get(node))
        for module in lineages
        for node in module.body.walk()
        if paths.may_be_layer(node, module) and node not in functional
        if not (node.origin.scope.in_later_pass and layer_key(node) in keys)
    }
    holdings = {}
    guests: dict[Scope, set[Scope]] = defaultdict(set)
    for value, found in uses.items():
        # A weight is also tied if a layer that repeats it had to give up its other weights.
        is_tied = len(found) > 1 and any(use.layer not in layers for use in found)
        around = [lineages[use.module] for use in found]
        holder = _innermost(around) if is_tied and value not in lent else found[0].module
        if path := paths.of.get(value):
            holder = next(m for m in reversed(lineages[holder]) if _leads_to(m, path))
            below = path.below(holder.scope.without_passes())
            place, is_tied = exact_place(below), is_tied or holder is not found[0].module
            for length in range(len(path) - len(below) + 1, len(path)):
                guests[path.prefix(length)].add(path.below(path.prefix(length)))
        else:
            place = unnamed_place(value, holder, value in trainable)
        holdings[value] = Holding(holder, place, is_tied)
    children = {
        node.module: paths.place_of_child(node.module, module) or scoped_place(node, module)
        for module in lineages
        for node in module.body.walk()
        if isinstance(node, Call)
    }
    return Ownership(layers, children, holdings, lineages, dict(guests))


class _Paths:
    """The paths that are to be keys."""

    def __init__(self, root: Module) -> None:
        # A recurrent layer's tensors are cut and joined, so that only its own path holds.
        nodes = (node for node in root.nodes() if not (node.op in GATES and is_layer(node)))
        found = {w: path_of(w) for node in nodes for w in node.operands if path_of(w)}
        counts = Counter(found.values())
        inner = {scope for path in counts for scope in path.parent.lineage()}
        self.of = {w: path for w, path in found.items() if counts[path] == 1 and path not in inner}
        self._taken = set(self.of.values())
        # How many lie in each module or below it.
        self._counts = Counter(s for path in self.of.values() for s in path.parent.lineage())

    def _owner(self, layer: Node) -> Scope | None:
        return next((self.of[w].parent for w in weights_of(layer) if w in self.of), None)

    def may_be_layer(self, node: Node, module: Module) -> bool:
        """Whether a layer in `module` would give the node's weights their keys, and no others."""
        if not fits_layer(node):
            return False
        owner = self._owner(node)
        if owner is None:
            return True
        own = sum(weight in self.of for weight in weights_of(node))
        return _leads_to(module, owner) and self._counts[owner] == own

    def place_of_layer(self, layer: Node, holder: Module) -> Place | None:
        owner = self._owner(layer)
        below = layer.origin.scope.below(holder.scope).without_passes()
        if owner:
            return exact_place(owner.below(holder.scope.without_passes()))
        # One whose weights have lost their names stays beside those that have kept theirs.
        scope = layer.origin.scope.without_passes()
        is_beside = scope.parent in self._counts and scope not in self._counts and len(below) > 1
        is_free = is_parameter_name(".".join((*below, "weight"))) and scope not in self._taken
        return exact_place(below) if is_beside and is_free and weights_of(layer) else None

    def place_of_child(self, child: Module, holder: Module) -> Place | None:
        scope = child.scope.without_passes()
        below = scope.below(holder.scope.without_passes())
        return exact_place(below) if below and scope in self._counts else None


def _leads_to(module: Module, path: Scope) -> bool:
    return bool(path.below(module.scope.without_passes())) or module.scope == ROOT


def _uses(root: Module, paths: _Paths) -> dict[Value, list[_Use]]:
    """The readers of each weight and large table, in running order."""
    uses: dict[Value, list[_Use]] = defaultdict(list)

    def visit(module: Module) -> None:
        for node in module.body.walk():
            if isinstance(node, Call):
                visit(node.module)
            elif not module.scope.in_later_pass:  # The first pass stands for them all.
                slots = Counter(weights_of(node) if paths.may_be_layer(node, module) else ())
                read = (*node.operands, *(v for block in node.blocks for v in block.outputs))
                for value in filter(_is_stored_once, read):
                    uses[value].append(_Use(module, node if slots[value] == 1 else None))

    visit(root)
    for value in root.body.outputs:
        if value.is_stored:
            uses[value].append(_Use(root, None))
    return uses


def _is_stored_once(value: Value) -> bool:
    return value.is_weight or (value.is_stored and dims.less(FOLD_LIMIT, value.size) == 1)


def _is_one_use(uses: list[_Use]) -> bool:
    """One use, or one layer that a module runs several times."""
    (home, first), *others = uses
    return all(
        layer and first and module is home and layer_key(layer) == layer_key(first)
        for module, layer in others
    )


def _lends(layer: Node | None, weight: Value) -> bool:
    return layer is not None and layer.op in _LENDERS and weights_of(layer) == (weight,)


def _innermost(lineages: list[tuple[Module, ...]]) -> Module:
    """The last module that all of them pass through."""
    levels = zip(*lineages, strict=False)
    return lineages[0][sum(len(set(level)) == 1 for level in levels) - 1]
