"""Which nodes are layers, and which module holds each weight under which name."""

from collections import Counter, defaultdict
from collections.abc import Set
from dataclasses import dataclass
from typing import NamedTuple

from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.builder import FOLD_LIMIT
from unonnx.codegen.ir.graph import Node, Value
from unonnx.codegen.ir.scopes import ROOT
from unonnx.codegen.structure.modules import Call, Module
from unonnx.codegen.structure.weights import is_layer, layer_key, weights_of

# Layers that store their weight as the graph has it, so that others can read it from there.
_LENDERS = ("embedding", "conv", "conv_transpose")
_LONGEST_INDEX = 5


@dataclass(frozen=True)
class Place:
    """Where a module keeps a layer or another module. With an `index`, `name` is a list.

    A weight's key is the places that lead to it, as the target spells them.
    """

    name: str
    index: int | None = None
    # False if the model gives no name, so that it is called after what it is.
    is_given: bool = True


class Holding(NamedTuple):
    """The module that holds a weight, and its name there unless a layer stores it."""

    module: Module
    name: str
    # Several nodes read it, and not as one layer.
    is_tied: bool


@dataclass(frozen=True)
class Ownership:
    layers: dict[Node, Place]
    children: dict[Module, Place]
    # Of weights and large tables. Each module that reads a small table has a copy.
    holdings: dict[Value, Holding]
    # For each module, those from the root down to itself.
    lineages: dict[Module, tuple[Module, ...]]

    def is_tied(self, value: Value) -> bool:
        return value in self.holdings and self.holdings[value].is_tied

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


def assign_weights(root: Module, trainable: Set[Value]) -> Ownership:
    lineages: dict[Module, tuple[Module, ...]] = {root: (root,)}
    for module in root.walk():
        lineages |= {child: (*lineages[module], child) for child in module.children()}
    uses = _uses(root)
    shared = {value: found for value, found in uses.items() if not _is_one_use(found)}
    lent = {value for value, found in shared.items() if _lends(found[0].layer, value)}
    # A layer that can't keep its weights to itself is written as a function of them.
    functional = {
        use.layer for value, found in shared.items() for use in found[value in lent :] if use.layer
    }
    keys = set(map(layer_key, functional))
    layers = {
        node: _place(node, module, ops.LAYERS[node.op])
        for module in lineages
        for node in module.body.walk()
        if is_layer(node) and node not in functional
        if not (node.origin.scope.in_later_pass and layer_key(node) in keys)
    }
    holdings = {}
    for value, found in uses.items():
        # A weight is also tied if a layer that repeats it had to give up its other weights.
        is_tied = len(found) > 1 and any(use.layer not in layers for use in found)
        around = [lineages[use.module] for use in found]
        holder = _innermost(around) if is_tied and value not in lent else found[0].module
        holdings[value] = Holding(holder, tensor_name(value, holder, value in trainable), is_tied)
    children = {
        node.module: _place(node, module, "block")
        for module in lineages
        for node in module.body.walk()
        if isinstance(node, Call)
    }
    return Ownership(layers, children, holdings, lineages)


def tensor_name(value: Value, holder: Module, is_trainable: bool) -> str:
    """Its name in the file, from its holder on, if that says anything."""
    assert value.constant
    name, path = value.constant.name, ".".join(holder.scope.without_passes())
    if path and name.startswith(f"{path}."):
        return name.removeprefix(f"{path}.")
    last, is_root = name.rpartition(".")[2], holder.scope == ROOT
    if last.replace("_", "").isalpha() or (is_root and last.isidentifier()):
        return name if is_root else last
    return "weight" if is_trainable else "table"


def _uses(root: Module) -> dict[Value, list[_Use]]:
    """The readers of each weight and large table, in running order."""
    uses: dict[Value, list[_Use]] = defaultdict(list)

    def visit(module: Module) -> None:
        for node in module.body.walk():
            if isinstance(node, Call):
                visit(node.module)
            elif not module.scope.in_later_pass:  # The first pass stands for them all.
                slots = Counter(weights_of(node) if is_layer(node) else ())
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


def _place(node: Node, holder: Module, fallback: str) -> Place:
    parts = node.origin.scope.below(holder.scope).without_passes().labels()
    last = parts[-1] if parts else ""
    if last.isascii() and last.isdecimal() and len(last) <= _LONGEST_INDEX:
        if len(parts) > 1 or isinstance(node, Call):
            return Place("_".join(parts[:-1]) or "layers", int(last))
        parts = []
    return Place("_".join(parts)) if parts else Place(fallback, is_given=False)
