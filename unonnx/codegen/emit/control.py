"""Write branches and loops."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from unonnx.codegen.emit.code import Code, Var, borrow, code
from unonnx.codegen.emit.statements import Statement
from unonnx.codegen.ir.graph import Node, Value

if TYPE_CHECKING:
    from unonnx.codegen.emit.writer import Writer


def mutable(w: Writer, like: Value, first: Code) -> Var:
    var = w.new_var(like)
    var.is_mutable = True
    w.statements.append(Statement("let", [var], [first]))
    return var


def empty_list(w: Writer, items: Value) -> Var:
    return mutable(w, items, code(w.templates["empty_list"]))


def append(w: Writer, items: Var, item: Code) -> None:
    w.statements.append(Statement("do", codes=[code(w.templates["append"], borrow(items), item)]))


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
        mutable(w, out, w.use(v)) for out, v in zip(node.outputs, node.operands, strict=False)
    ]
    lists = [empty_list(w, value) for value in node.outputs[len(carried) :]]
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
            append(w, items, result)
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
    "if": _if,
    "loop": _loop,
    "require": _require,
}
