"""Write the loop over several lists at once."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial

from unonnx.codegen.emit.program import Field, Member
from unonnx.codegen.emit.writer import Shared, Writer
from unonnx.codegen.ir.graph import Block, Node
from unonnx.codegen.source.code import Code, Size, Var, code
from unonnx.codegen.source.statements import Statement
from unonnx.codegen.structure.lockstep import Item, Lockstep
from unonnx.codegen.structure.modules import Call, Module
from unonnx.codegen.structure.places import Place
from unonnx.codegen.structure.weights import weights_of

# Layers whose call reads the same whatever their sizes and options are.
_PLAIN_LAYERS = ("conv", "conv_transpose", "linear", "layer_norm", "rms_norm", "batch_norm")


def list_items(shared: Shared, module: Module, block: Block) -> dict[Node, Item]:
    """The nodes that run the items of lists which are whole and of one type in either target."""
    ownership = shared.tree.ownership
    lists: dict[tuple[str, ...], list[tuple[Node, Place, object]]] = defaultdict(list)
    for node in block.walk():
        if isinstance(node, Call):
            child, place = shared.instances[node.module], ownership.children[node.module]
            is_plain = not (child.is_function or child.module.size_outputs or child.is_sequence)
            is_tied = any(map(ownership.is_tied, child.holdings))
            kind: object = (child.kind, *child.extras) if is_plain and not is_tied else None
        elif node in ownership.layers:
            place, is_tied = ownership.layers[node], any(map(ownership.is_tied, weights_of(node)))
            is_plain = node.op in _PLAIN_LAYERS and not is_tied
            kind = (node.op, node.output.rank) if is_plain else None
        else:
            continue
        lists[place.parts[:1]].append((node, place, kind))
    others = {guest[:1] for guest in ownership.guests_of(module)}
    others |= {
        ownership.holdings[value].place.parts[:1]
        for node in block.walk()
        if node not in ownership.layers
        for value in node.operands
        if value in ownership.holdings
    }
    return {
        node: Item((name, kind), place.index or 0)
        for name, found in lists.items()
        if name not in others and len({kind for _, _, kind in found}) == 1
        if [(place.within, place.index) for _, place, _ in found]
        == [((), at) for at in range(len(found))]
        for node, place, kind in found
        if kind and place.name
    }


def write_lockstep(w: Writer, loop: Lockstep, write: Callable[[Block], None]) -> None:
    """Every step is written, for its members. The first step's code stands for them all."""
    outer = {value: w.vars[value] for value in loop.starts}
    carried = [
        w.mutable(last, w.use(v)) for v, last in zip(loop.starts, loop.carried[-1], strict=True)
    ]
    lists = [w.empty_list(value) for value in loop.outputs[len(carried) :]]
    index, known = Var("index"), len(w.members)
    with w.nested() as body:
        for value, var in zip(loop.starts, carried, strict=True):
            w.bind(value, var)
        write(Block(nodes=loop.steps[0]))
        for items, value in zip(lists, loop.collected, strict=True):
            w.append(items, w.use(value))
        body.append(Statement("assign", carried, [w.use(value) for value in loop.carried[0]]))
    for member in w.members[known:]:
        w.after_layout.append(partial(_index, member.access, member, index))
        member.access = Code()
    for step in loop.steps[1:]:
        with w.nested():
            write(Block(nodes=step))
        for model, node in zip(loop.steps[0], step, strict=True):
            for value, later in zip(model.outputs, node.outputs, strict=True):
                w.vars[value].later.append(w.vars[later])
    header = code(w.templates.range, Size(len(loop.steps), "depth"))
    w.statements.append(Statement("for", [index], [header], [body]))
    w.vars |= outer
    for value, var in zip(loop.outputs, carried + lists, strict=True):
        w.bind(value, var)


def _index(access: Code, member: Member, index: Var, fields: list[Field]) -> None:
    entry = next(entry for entry in fields if member is entry.members[0])
    assert entry.form == "list"
    access.become(code("{}[{}]", entry.access, index))
