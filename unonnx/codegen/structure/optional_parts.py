"""Find modules that differ only in a part that some have, such as a projection on the shortcut."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from itertools import groupby
from typing import NamedTuple

from unonnx.codegen.ir import ops
from unonnx.codegen.ir.graph import Block, Node, Origin, Value, node_formulas
from unonnx.codegen.structure.modules import Call, Module, within
from unonnx.codegen.structure.titles import ACTIVATIONS
from unonnx.codegen.structure.tree import Tree
from unonnx.codegen.structure.weights import weights_of

# The node that runs its block on its operand if `is_present`, and otherwise passes that on.
OPTIONAL = "optional"
_LONGEST = 48


class Part(NamedTuple):
    """Steps from one value to another of its type. `block` has the nodes of a module with them."""

    name: str
    block: Block


class Slot(NamedTuple):
    """Where a module has a part, or would have it: on `value`, just before the node `before`."""

    part: Part
    is_present: bool
    value: Value
    before: Node | None


class _Outline(NamedTuple):
    key: Hashable
    nodes: list[Node]
    values: list[Value]


def optional_parts(tree: Tree) -> dict[Module, Slot]:
    families: dict[str, list[Module]] = defaultdict(list)
    for module in tree.root.walk():
        is_plain = not (module.scope.is_function or module.scope.in_later_pass)
        if module is not tree.root and is_plain and len(module.body.nodes) <= _LONGEST:
            families[_family(tree, module)].append(module)
    slots: dict[Module, Slot] = {}
    for modules in families.values():
        outlines = {module: _outline(module) for module in modules}
        by_key: dict[Hashable, list[Module]] = defaultdict(list)
        for module, outline in outlines.items():
            by_key[outline.key].append(module)
        for module in modules if len(by_key) > 1 else ():
            for part in _parts(tree, module):
                rest = _outline(module, part)
                at = _position(rest.nodes, part, module)
                if module in slots or at is None or rest.key not in by_key:
                    continue
                number = rest.values.index(part.block.inputs[0])
                for other in (module, *by_key[rest.key]):
                    own = rest if other is module else outlines[other]
                    before = [*own.nodes, None][at]
                    slots.setdefault(other, Slot(part, other is module, own.values[number], before))
    return slots


def with_slot(body: Block, slot: Slot) -> Block:
    """Where the part is absent, the node gives a value anew that later nodes go on reading."""
    block = slot.part.block
    nodes = [node for node in body.nodes if node not in block.nodes]
    attrs = {"name": slot.part.name, "is_present": slot.is_present}
    results = [*block.outputs] if slot.is_present else [slot.value]
    at = nodes.index(slot.before) if slot.before else len(nodes)
    nodes.insert(at, Node(OPTIONAL, [slot.value], results, attrs, Origin(), [block]))
    return Block(body.inputs, nodes, body.outputs)


def _family(tree: Tree, module: Module) -> str:
    words = [part.rstrip("_0123456789") for part in module.scope.labels()]
    return tree.model.class_names.get(module.scope) or next(filter(None, reversed(words)), "")


def _outline(module: Module, without: Part | None = None) -> _Outline:
    """A run of a list's items counts as its first, since its length may be an argument."""
    values, nodes, steps = [*module.body.inputs], list[Node](), []
    same = {without.block.outputs[0]: without.block.inputs[0]} if without else {}

    def numbers(read: list[Value]) -> tuple[int, ...]:
        known = (same.get(value, value) for value in read)
        return tuple(values.index(value) for value in known if value in values)

    for node in module.body.nodes:
        if without and node in without.block.nodes:
            continue
        if nodes and _continues(nodes[-1], node):
            same |= zip(node.outputs, nodes[-1].outputs, strict=True)
            continue
        steps.append((node.op, node.origin.scope.below(module.scope), numbers(node.reads())))
        nodes.append(node)
        values += node.outputs
    return _Outline((len(module.body.inputs), *steps, numbers(module.body.outputs)), nodes, values)


def _continues(first: Node, node: Node) -> bool:
    scopes = first.origin.scope, node.origin.scope
    are_items = all(isinstance(n, Call) and n.origin.scope.is_item for n in (first, node))
    is_alike = len(first.outputs) == len(node.outputs)
    return are_items and is_alike and scopes[0].parent == scopes[1].parent


def _position(rest: list[Node], part: Part, module: Module) -> int | None:
    """Just before the part's result is needed. None unless its input is of no use from there on."""
    (source,), (result,) = part.block.inputs, part.block.outputs
    at = next((at for at, node in enumerate(rest) if result in node.reads()), len(rest))
    others = [node for node in module.body.nodes if node not in part.block.nodes]
    split = others.index(rest[at]) if at < len(rest) else len(others)
    is_early = any(result in node.reads() for node in others[:split])
    later = [*(value for node in others[split:] for value in node.reads()), *module.body.outputs]
    has_source = source in module.body.inputs or any(source in n.outputs for n in rest[:at])
    has_fields = any(weights_of(inner) for node in rest for inner in within(node))
    return at if has_source and has_fields and not is_early and source not in later else None


def _parts(tree: Tree, module: Module) -> Iterator[Part]:
    """All that one field does, one layer of a list, or an unnamed layer whose result is added."""
    body, runs = module.body, list[tuple[str, list[Node]]]()
    for path, run in groupby(body.nodes, lambda node: node.origin.scope.below(module.scope)[:1]):
        nodes = list(run)
        layers = [node for node in nodes if node in tree.ownership.layers]
        if not path:
            added = {x for node in body.nodes if node.op == "add" for x in node.operands}
            runs += [("shortcut", [node]) for node in layers if node.output in added]
        elif not path[0].isdecimal():
            runs.append((path[0], nodes))
            runs += [(ops.LAYERS[node.op], [node]) for node in layers if len(nodes) > 1]
    for name, nodes in runs:
        has_field = any(isinstance(node, Call) or node in tree.ownership.layers for node in nodes)
        is_plain = has_field and all(_can_be_optional(tree, node) for node in nodes)
        if is_plain and (block := _chain(nodes, body)):
            yield Part(name, block)


def _can_be_optional(tree: Tree, node: Node) -> bool:
    """It is also written where it is absent, and so may need nothing but its operand."""
    is_module = isinstance(node, Call) and not node.origin.scope.is_item
    is_step = node in tree.ownership.layers or node.op in (*ACTIVATIONS, "transpose")
    if isinstance(node, Call) and (node.module.size_outputs or node.origin.scope.is_function):
        return False
    inner = list(within(node))
    is_tied = any(tree.ownership.is_tied(x) for each in inner for x in each.operands)
    has_sizes = any(True for each in inner for _ in node_formulas(each))
    return (is_module or is_step) and not is_tied and not has_sizes


def _chain(nodes: list[Node], body: Block) -> Block | None:
    """The nodes as a block, if each hands one value to the next and to nothing else."""
    reads = [[value for value in node.operands if not value.is_stored] for node in nodes]
    if any(len(each) != 1 for each in (*reads, *(node.outputs for node in nodes))):
        return None
    inner = [node.output for node in nodes[:-1]]
    others = {value for node in body.nodes if node not in nodes for value in node.reads()}
    if [value for (value,) in reads[1:]] != inner or not {*others, *body.outputs}.isdisjoint(inner):
        return None
    (source,), result = reads[0], nodes[-1].output
    is_alike = len({(x.dtype, x.rank, x.is_list) for x in (source, result)}) == 1
    return Block([source], nodes, [result]) if is_alike and not source.is_free else None
