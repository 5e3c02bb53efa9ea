"""Write the nodes that are more than an expression: calls, branches and loops."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from unonnx.codegen.emit.code import Code, Var, borrow, code, joined
from unonnx.codegen.emit.fields import Field, Member
from unonnx.codegen.emit.instances import Extra, Instance
from unonnx.codegen.emit.statements import Statement
from unonnx.codegen.ir.graph import Node, Value
from unonnx.codegen.structure.loops import EACH, SHARED, Repeat

if TYPE_CHECKING:
    from unonnx.codegen.emit.writer import Writer


def _extra(w: Writer, extra: Extra) -> Code:
    if isinstance(extra, Value):
        return w.use(extra)
    return w.pass_extra(extra) if isinstance(extra, str) else w.ints.natural(extra)


def _member(w: Writer, call: Node, child: Instance) -> Member:
    build = code(w.templates["construct"], child.kind.reference, child.arguments)
    member = w.add(Member(*w.place(call, "block"), "", build, child=child))
    for value, access in child.holdings.items():
        if w.program.is_tied(value):
            w.hold(value, code("{}.{}", member.access, access))
    return member


def _call(w: Writer, node: Node) -> None:
    child = w.program.instances[node.attrs["module"]]
    arguments = joined([*map(w.use, node.operands), *(_extra(w, e) for e in child.extras)])
    if child.is_function:
        w.define(
            node, code("{}({})", child.kind.reference, arguments), "", child.module.size_outputs
        )
        return
    member = _member(w, node, child)
    expression = code(w.templates["call"], code("self.{}", member.access), arguments)
    w.define(
        node, expression, member.name if member.index is None else "", child.module.size_outputs
    )


def _mutable(w: Writer, like: Value, first: Code) -> Var:
    var = w.new_var(like)
    var.is_mutable = True
    w.statements.append(Statement("let", [var], [first]))
    return var


def _empty_list(w: Writer, items: Value) -> Var:
    return _mutable(w, items, code(w.templates["empty_list"]))


def _append(w: Writer, items: Var, item: Code) -> None:
    w.statements.append(Statement("do", codes=[code(w.templates["append"], borrow(items), item)]))


def _repeat(w: Writer, node: Node) -> None:
    repeat: Repeat = node.attrs["repeat"]
    children = [w.program.instances[call.attrs["module"]] for call in repeat.calls]
    members = [_member(w, call, child) for call, child in zip(repeat.calls, children, strict=True)]
    extras = [_extra(w, extra) for extra in children[0].extras]
    index, item = Var("index"), Var(_singular(members[0].name))
    arguments, carried = [], []
    for value, link in zip(node.operands, repeat.wiring, strict=True):
        if isinstance(link, int):
            carried.append((_mutable(w, repeat.calls[0].outputs[link], w.use(value)), link))
            arguments.append(code("{}", carried[-1][0]))
        elif link == SHARED:
            arguments.append(w.use(value))
        else:
            arguments.append(code(w.templates["item"], w.look(value), index))
    pairs = list(zip(node.outputs, repeat.results, strict=True))
    lists = {at: _empty_list(w, value) for value, (at, is_list) in pairs if is_list}
    step = [w.new_var(value) for value in repeat.calls[0].outputs]
    for var in step:
        var.role = (
            var.role and _singular(lists[step.index(var)].role) if step.index(var) in lists else ""
        )
    with w.nested() as body:
        call = code(w.templates["call"], item, joined([*arguments, *extras]))
        body.append(Statement("let", step, [call]))
        for position, items in lists.items():
            _append(w, items, code("{}", step[position]))
        updates = [code("{}", step[link]) for _, link in carried]
        body.append(Statement("assign", [var for var, _ in carried], updates))
    items_code, is_indexed = Code(), EACH in repeat.wiring
    w.after_layout.append(lambda fields: items_code.become(_span(w, fields, members)))
    header = code(w.templates["enumerate" if is_indexed else "iterate"], items_code)
    w.statements.append(Statement("for", [index, item] if is_indexed else [item], [header], [body]))
    finals = {link: var for var, link in carried}
    for value, (at, is_list) in pairs:
        w.bind(value, lists[at] if is_list else finals[at])


def _singular(name: str) -> str:
    name = name.rstrip("_0123456789")
    return name.removesuffix("s") if len(name) > 2 and not name.endswith("ss") else "layer"


def _span(w: Writer, fields: list[Field], members: list[Member]) -> Code:
    entry = next(entry for entry in fields if members[0] in entry.members)
    start, stop = entry.members.index(members[0]), entry.members.index(members[-1]) + 1
    whole = code("self.{}", entry.name)
    if entry.form == "dict":
        whole = code("list({}.values())", whole)
    if (start, stop) == (0, len(entry.members)):
        return whole
    return code(w.templates["span"], whole, start or "", stop if stop < len(entry.members) else "")


def _if(w: Writer, node: Node) -> None:
    condition = w.ints.condition(node.attrs["condition"])
    bodies = []
    for block in node.blocks:
        with w.nested() as body:
            w.write_nodes(block)
            results = [w.use(value) for value in block.outputs]
            body.append(Statement("result", codes=results))
        bodies.append(body)
    targets = [w.new_var(value) for value in node.outputs]
    w.statements.append(Statement("if", targets, [condition], bodies, [node.origin.name]))
    for value, var in zip(node.outputs, targets, strict=True):
        w.bind(value, var)


def _loop(w: Writer, node: Node) -> None:
    (block,), count = node.blocks, node.attrs["count"]
    header = (
        code(w.templates["forever"])
        if count is None
        else code(w.templates["range"], w.size(count, "steps"))
    )
    carried = [
        _mutable(w, out, w.use(v)) for out, v in zip(node.outputs, node.operands, strict=False)
    ]
    lists = [_empty_list(w, value) for value in node.outputs[len(carried) :]]
    step = Var("step")
    with w.nested() as body:
        w.ints.offer(node.attrs["defines"][0], step)
        if node.attrs["conditional"]:
            body.append(Statement("break", codes=[code(w.templates["is_false"], carried[0])]))
        for value, var in zip(block.inputs, carried, strict=True):
            w.bind(value, var)
        w.write_nodes(block)
        results = [w.use(value) for value in block.outputs]
        for items, result in zip(lists, results[len(carried) :], strict=True):
            _append(w, items, result)
        changed = [at for at, value in enumerate(block.inputs) if block.outputs[at] is not value]
        for at, var in enumerate(carried):
            var.is_mutable = at in changed
        if changed:
            targets = [carried[at] for at in changed]
            body.append(Statement("assign", targets, [results[at] for at in changed]))
    w.statements.append(Statement("for", [step], [header], [body], [node.origin.name]))
    for value, var in zip(node.outputs, carried + lists, strict=True):
        w.bind(value, var)


def _require(w: Writer, node: Node) -> None:
    # Rust asserts the condition, and Python raises on its opposite.
    condition = w.ints.condition(node.attrs["condition"], holds=w.templates["require"] == "holds")
    message = code('"{}"', Code([(node.attrs["message"], 0)]))
    w.statements.append(Statement("require", codes=[condition, message], nodes=[node.origin.name]))


WRITERS: dict[str, Callable[[Writer, Node], None]] = {
    "call": _call,
    "repeat": _repeat,
    "if": _if,
    "loop": _loop,
    "require": _require,
}
