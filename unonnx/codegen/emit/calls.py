"""Write the calls of other modules, single or in a loop."""

from unonnx.codegen.emit.program import Extra, Field, Instance, Member
from unonnx.codegen.emit.writer import Writer
from unonnx.codegen.ir.graph import Value
from unonnx.codegen.ir.scopes import SEQUENTIAL
from unonnx.codegen.source.code import Code, Var, bracketed, code, joined
from unonnx.codegen.source.names import without_number
from unonnx.codegen.source.statements import Statement
from unonnx.codegen.structure.loops import Feed, Repeat, Result
from unonnx.codegen.structure.modules import Call


def _extra(w: Writer, extra: Extra) -> Code:
    if isinstance(extra, Value):
        return w.use(extra)
    return w.pass_extra(extra) if isinstance(extra, str) else w.ints.natural(extra)


def _construction(w: Writer, child: Instance) -> Code:
    if not child.is_sequence:
        return code(w.templates.construct, child.kind.reference, child.arguments)
    runs = (
        code(w.templates.several, member.build, count) if count.value > 1 else member.build
        for member, count in child.fields[0].runs
    )
    return code(w.templates.sequence, joined(runs))


def _member(w: Writer, child: Instance) -> Member:
    scope, place = child.module.scope, w.tree.ownership.children[child.module]
    for member in w.members if scope.is_pass else ():
        is_same = member.child and member.child.module.scope.parent == scope.parent
        if is_same and member.recipe() == (child.kind, child.sizes):
            return member
    member = w.add(Member(place, "", _construction(w, child), child=child))
    for value, access in child.holdings.items():
        if w.tree.ownership.is_tied(value):
            w.hold(value, code("{}{}", member.access, access))
    return member


def write_call(w: Writer, node: Call) -> None:
    child = w.shared.instances[node.module]
    arguments = joined([*map(w.use, node.operands), *(_extra(w, e) for e in child.extras)])
    if child.is_function:
        w.define(
            node, code("{}({})", child.kind.reference, arguments), "", child.module.size_outputs
        )
        return
    member = _member(w, child)
    expression = code(w.templates.call, code("self{}", member.access), arguments)
    hint = result_hint(member.place.name) if member.place.index is None else ""
    w.define(node, expression, hint, child.module.size_outputs)


def result_hint(field: str) -> str:
    """A result may be called after the field that made it, if that is a word."""
    is_word = (
        len(field) > 2 and field not in ("self", "quantizer") and field.replace("_", "").isalpha()
    )
    return field if is_word else "hidden"


def write_repeat(w: Writer, repeat: Repeat) -> None:
    children = [w.shared.instances[call.module] for call in repeat.calls]
    members = [_member(w, child) for child in children]
    if _is_sequential(w, repeat, children):
        for member in members:
            member.is_chained = True
        w.define(repeat, code("{}({})", _list_of(w, members), w.use(repeat.operands[0])))
        return
    extras = [_extra(w, extra) for extra in children[0].extras]
    index, item = Var("index"), Var(_singular(members[0].place.name))
    is_one_module = len(members) > 1 and members[0] is members[1]
    members[0].is_looped = True
    pairs = list(zip(repeat.outputs, repeat.results, strict=True))
    lists = {
        at: w.mutable(value, w.use(repeat.start)) if repeat.start else w.empty_list(value)
        for value, (at, is_list) in pairs
        if is_list
    }
    arguments, carried = [], []
    for value, link in zip(repeat.operands, repeat.wiring, strict=True):
        if isinstance(link, int):
            carried.append((w.mutable(repeat.calls[0].outputs[link], w.use(value)), link))
            arguments.append(code("{}", carried[-1][0]))
        elif link is Feed.SHARED:
            arguments.append(w.use(value))
        else:
            arguments.append(code(w.templates.item, w.look(value), index))
    finals = {link: var for var, link in carried}
    step = [w.new_var(value) for value in repeat.calls[0].outputs]
    for position, var in enumerate(step):
        var.stays = False
        var.role = var.role if position in lists else ""
        if var.role and not repeat.start and not lists[position].role:
            lists[position].role = f"{without_number(var.role).removesuffix('s')}s"
    with w.nested() as body:
        callee = code("self{}", members[0].access) if is_one_module else item
        call = code(w.templates.call, callee, joined([*arguments, *extras]))
        body.append(Statement("let", step, [call]))
        for position in sorted(lists.keys() - finals.keys()):
            w.append(lists[position], code("{}", step[position]))
        updates = [code("{}", step[link]) for _, link in carried]
        body.append(Statement("assign", [var for var, _ in carried], updates))
        for position in sorted(lists.keys() & finals.keys()):
            w.append(lists[position], code("{}", finals[position]))
    if is_one_module:
        targets, header = [index], code(w.templates.range, w.size(len(members), "passes"))
    else:
        is_indexed = Feed.EACH in repeat.wiring
        targets = [index, item] if is_indexed else [item]
        header = code(
            w.templates.enumerate if is_indexed else w.templates.iterate, _list_of(w, members)
        )
    w.statements.append(Statement("for", targets, [header], [body]))
    for value, (at, is_list) in pairs:
        w.bind(value, lists[at] if is_list else finals[at])


def _is_sequential(w: Writer, repeat: Repeat, children: list[Instance]) -> bool:
    """Unlike modules that the original ran as an nn.Sequential, and that are all it holds."""
    scope = repeat.calls[0].origin.scope
    if w.tree.model.class_names.get(scope.parent) != SEQUENTIAL or scope.name != "0":
        return False
    if scope.parent == w.module.scope or w.tree.ownership.guests.get(scope.parent):
        return False
    is_plain = (
        repeat.wiring == [0] and repeat.results == [Result(0, False)] and not children[0].extras
    )
    is_mixed = len({child.kind for child in children}) > 1
    calls = [n for n in w.block.walk() if n.origin.scope.is_inside(scope.parent)]
    has_others = any(isinstance(n, Call) or w.owns(n) for n in calls)
    loops = [node for node in w.block.walk() if isinstance(node, Repeat)]
    is_only = sum(other.calls[0].origin.scope.parent == scope.parent for other in loops) == 1
    return is_plain and is_mixed and is_only and not has_others and len(children[0].results) == 1


def _singular(name: str) -> str:
    name = name.rstrip("_0123456789")
    is_plural = len(name) > 2 and name.endswith("s") and not name.endswith("ss")
    return name[:-1] if is_plural else name if name in ("block", "conv", "stage") else "layer"


def _list_of(w: Writer, members: list[Member]) -> Code:
    """The members as one list. What to write for that is known once the fields are laid out."""
    whole = Code()
    w.after_layout.append(lambda fields: whole.become(_span(w, fields, members)))
    return whole


def _span(w: Writer, fields: list[Field], members: list[Member]) -> Code:
    entry = next(entry for entry in fields if members[0] in entry.members)
    if entry.form != "list":  # A dict, or the module itself with other fields beside the items.
        return bracketed(code("self{}", member.access) for member in members)
    start, stop = entry.members.index(members[0]), entry.members.index(members[-1]) + 1
    whole = code("self{}", entry.access)
    if (start, stop) == (0, len(entry.members)):
        return whole
    # Slicing a class of one's own would call its constructor.
    whole = whole if entry.name else code("list(self)")
    return code(w.templates.span, whole, start or "", stop if stop < len(entry.members) else "")
