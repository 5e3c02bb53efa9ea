"""Write every module, children first, and merge those with the same code into classes."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace
from itertools import pairwise, starmap

from unonnx.codegen.emit.blocks import write_block
from unonnx.codegen.emit.classes import finish_classes
from unonnx.codegen.emit.fields import FEW_ITEMS
from unonnx.codegen.emit.gathering import gather_cache
from unonnx.codegen.emit.lockstep import list_items
from unonnx.codegen.emit.program import Instance, Kind, Program
from unonnx.codegen.emit.sharing import skeleton
from unonnx.codegen.emit.sites import mark_sites
from unonnx.codegen.emit.target import Target
from unonnx.codegen.emit.tensors import halved
from unonnx.codegen.emit.writer import Shared
from unonnx.codegen.ir.graph import Block, Node
from unonnx.codegen.ir.scopes import Scope
from unonnx.codegen.source.code import code
from unonnx.codegen.structure.lockstep import roll_lockstep
from unonnx.codegen.structure.loops import collect_chains, pass_lists_whole, roll_checks, roll_loops
from unonnx.codegen.structure.modules import Call, Module
from unonnx.codegen.structure.optional_parts import OPTIONAL, Slot, optional_parts, with_slot
from unonnx.codegen.structure.shortcuts import optional_shortcuts, with_shortcut
from unonnx.codegen.structure.tree import Tree
from unonnx.options import Options


def build(tree: Tree, target: Target, options: Options) -> Program:
    """The tree stays as it is."""
    shortcuts = optional_shortcuts(tree.root)
    slots = {
        module: slot for module, slot in optional_parts(tree).items() if module not in shortcuts
    }
    builder = _Builder(tree, target, options, shortcuts, slots)
    builder.write(tree.root)
    while idle := builder.idle_flags():
        slots = {module: slot for module, slot in builder.slots.items() if module not in idle}
        builder = _Builder(tree, target, options, builder.shortcuts - idle, slots)
        builder.write(tree.root)
    kinds = [kind for kind in builder.kinds.values() if not kind.instances[0].is_sequence]
    stubs = builder.shared.stubs
    finish_classes(kinds, stubs, tree.model.class_names, target.dialect)
    tensors = dict(builder.shared.instances[tree.root].tensors())
    if options.precision == "half":
        tensors = halved(tensors, tree.trainable)
    return Program(tree, options, kinds, stubs, tensors, mark_sites(kinds, tree.conditional))


def _list_items(tree: Tree) -> dict[Scope, dict[str, Module | None]]:
    """The modules of each list by their index, and None for its layers."""
    items: dict[Scope, dict[str, Module | None]] = defaultdict(dict)
    for node in tree.ownership.layers:
        if node.origin.scope.is_item:
            items[node.origin.scope.parent][node.origin.scope.name] = None
    for module in tree.ownership.children:
        if module.scope.is_item:
            items[module.scope.parent][module.scope.name] = module
    return items


def _is_sequence(instance: Instance) -> bool:
    """Whether the module is a list of modules, and passes one value through each in turn."""
    nodes, members = instance.module.body.nodes, list(instance.members())
    is_list = [entry.name for entry in instance.fields] == [""]
    if not is_list or len(instance.parameters) != 1 or len(nodes) != len(members):
        return False
    passed = instance.module.body.inputs
    for node, member in zip(nodes, members, strict=True):
        is_next = isinstance(node, Call) and member.child and member.child.module is node.module
        if not is_next or node.inputs != passed or len(node.outputs) != 1:
            return False
        passed = node.outputs
    children = (member.child for member in members if member.child)
    is_plain = all(len(child.parameters) == len(child.results) == 1 for child in children)
    return is_plain and passed == instance.module.body.outputs and len(instance.results) == 1


class _Builder:
    def __init__(
        self,
        tree: Tree,
        target: Target,
        options: Options,
        shortcuts: set[Module],
        slots: dict[Module, Slot],
    ) -> None:
        """These modules get a flag: for adding their input to their result, or for a part."""
        self.shortcuts, self.slots = shortcuts, slots
        self._is_absent = False
        self.target, self.shared = target, Shared(tree, target.dialect, options)
        self.kinds: dict[Hashable, Kind] = {}
        self.items = _list_items(tree)

    def write(self, module: Module) -> list[Node]:
        """Returns what the caller is to run: the call, and what packs and unpacks its lists."""
        is_root = module is self.shared.tree.root
        body = with_shortcut(module.body) if module in self.shortcuts else module.body
        body = with_slot(body, self.slots[module]) if module in self.slots else body
        block = self._with_callees_written(body)
        items = list_items(self.shared, module, block)
        collect_chains(block, self._is_whole_list)
        roll_checks(block)
        roll_loops(block, self._is_next)
        roll_lockstep(block, items)
        before, after = ([], []) if is_root else pass_lists_whole(block)
        if is_root and self.shared.tree.model.decoder:
            written = (instance.block for instance in self.shared.instances.values())
            gather_cache(block, self.shared.tree.model, written)
        writer = self.target.writer(self.shared, module, block)
        write_block(writer, block, self.target.emitters)
        instance = self.shared.instances[module] = writer.finish()
        key = module if is_root else skeleton(instance)
        can_chain = bool(self.target.dialect.templates.sequence) and not is_root
        has_flag = module in self.shortcuts or module in self.slots
        instance.is_sequence = can_chain and not has_flag and _is_sequence(instance)
        instance.is_absent = self._is_absent
        self._classify(instance, key)
        passed = module.body if module in self.shortcuts else block
        return [*before, Call.of(module, passed), *after]

    def idle_flags(self) -> set[Module]:
        """The modules that differ from their twins in more, so that a flag saves no class."""
        flags: dict[Kind, dict[Module, bool]] = defaultdict(dict)
        for module in (*self.shortcuts, *self.slots):
            instance, slot = self.shared.instances[module], self.slots.get(module)
            is_set = slot.is_present if slot else instance.block.nodes[-1].attrs["is_taken"]
            flags[instance.kind][module] = is_set
        return {module for each in flags.values() if len({*each.values()}) == 1 for module in each}

    def _is_whole_list(self, calls: list[Call]) -> bool:
        scope = calls[0].module.scope
        is_whole = scope.name == "0" and len(self.items.get(scope.parent, ())) == len(calls)
        first = self.shared.instances[calls[0].module]
        is_named = is_whole and self.shared.tree.ownership.children[first.module].name
        is_plain = not (first.is_function or first.module.size_outputs or scope.is_pass)
        return bool(is_named) and is_plain and all(starmap(self._is_next, pairwise(calls)))

    def _with_callees_written(self, block: Block) -> Block:
        """A copy that is free to change. Writing a callee settles what its call passes."""
        nodes: list[Node] = []
        for node in block.nodes:
            if isinstance(node, Call):
                nodes += self.write(node.module)
            elif node.blocks:
                outer = self._is_absent
                self._is_absent |= node.op == OPTIONAL and not node.attrs["is_present"]
                nodes.append(replace(node, blocks=[*map(self._with_callees_written, node.blocks)]))
                self._is_absent = outer
            else:
                nodes.append(node)
        return replace(block, nodes=nodes)

    def _classify(self, instance: Instance, key: Hashable) -> None:
        own = [*instance.constructor_sizes(), *instance.forward_sizes()]
        below = [member.child.sizes for member in instance.members() if member.child]
        instance.sizes = (*(size.value for size in own), *below)
        if key not in self.kinds:
            self.kinds[key] = Kind(reference=code(f"kind_{len(self.kinds)}"))
        instance.kind = self.kinds[key]
        instance.kind.instances.append(instance)

    def _may_loop(self, first: Instance, second: Instance) -> bool:
        """Whether a loop would read well, and the target's lists can hold both."""
        scope = first.module.scope
        items, index = self.items[scope.parent], int(scope.name)
        if len(items) <= FEW_ITEMS and not all(items.values()):
            return False
        if all(str(at) in items for at in range(len(items))):
            return self.target.dialect.mixes_types or first.kind is second.kind
        # A list with gaps is more a graph than a chain. It takes three alike to make a loop.
        around = (items.get(str(at)) for at in (index - 1, index + 2))
        kinds = [self.shared.instances[m].kind for m in around if m in self.shared.instances]
        return first.kind is second.kind and first.kind in kinds

    def _is_next(self, previous: Call, call: Call) -> bool:
        """Whether one loop can run both."""
        a, b = previous.module.scope, call.module.scope
        first, second = self.shared.instances[previous.module], self.shared.instances[call.module]
        return (
            all(scope.is_item and scope.name.isascii() for scope in (a, b))
            and a.parent == b.parent
            and int(b.name) == int(a.name) + 1
            and not (first.is_function or second.is_function)
            and first.extras == second.extras
            and self._may_loop(first, second)
            and (not a.is_pass or (first.kind, first.sizes) == (second.kind, second.sizes))
        )
