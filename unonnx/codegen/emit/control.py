"""Write branches and loops."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from unonnx.codegen.ir.graph import Block, Node, Value
from unonnx.codegen.source.code import Code, Var, borrow, code
from unonnx.codegen.source.statements import Statement, all_statements

if TYPE_CHECKING:
    from unonnx.codegen.emit.writer import Writer

_MOST_IN_A_LINE = 8


def mutable(w: Writer, like: Value, first: Code) -> Var:
    var = w.new_var(like)
    var.is_mutable = True
    w.statements.append(Statement("let", [var], [first]))
    return var


def empty_list(w: Writer, items: Value) -> Var:
    return mutable(w, items, code(w.templates["empty_list"]))


def append(w: Writer, items: Var, item: Code) -> None:
    w.statements.append(Statement("do", codes=[code(w.templates["append"], borrow(items), item)]))


def _outline(block: Block) -> list[object]:
    """Equal for two blocks that do the same."""
    own = {value: at for at, value in enumerate(v for node in block.nodes for v in node.outputs)}

    def key(value: Value | None) -> object:
        if value is None or value.scalar is None:
            return value and own.get(value, value)
        return value.dtype, value.rank, repr(value.scalar)

    steps = [(node.op, node.attrs, node.blocks, *map(key, node.inputs)) for node in block.nodes]
    return [*steps, *map(key, block.outputs), *((v.dtype, v.rank) for v in own)]


def _may_become_one_line(body: list[Statement]) -> bool:
    lets = [statement for statement in body[:-1] if statement.kind != "sizes"]
    return len(lets) <= _MOST_IN_A_LINE and all(statement.kind == "let" for statement in lets)


def _if(w: Writer, node: Node) -> None:
    then, otherwise = node.blocks
    if len(then.nodes) == len(otherwise.nodes) and _outline(then) == _outline(otherwise):
        w.write_nodes(then)
        for value, result in zip(node.outputs, then.outputs, strict=True):
            var = w.new_var(value)
            w.statements.append(Statement("let", [var], [w.use(result)]))
            w.bind(value, var)
        return
    if node.inputs:
        condition = code(w.templates["is_true"], w.use(node.operands[0]))
    else:
        condition = w.ints.condition(node.attrs["condition"])
    bodies = []
    for block in node.blocks:
        with w.nested() as body:
            w.write_nodes(block)
            results = [w.use(value) for value in block.outputs]
            body.append(Statement("result", codes=results))
        bodies.append(body)
    targets = [w.new_var(value) for value in node.outputs]
    names = [node.origin.name]
    if all(map(_may_become_one_line, bodies)):
        # A line mark inside would keep rustfmt from putting the whole `if` on one line.
        for statement in all_statements([*bodies[0], *bodies[1]]):
            names += statement.nodes
            statement.nodes = []
    w.statements.append(Statement("if", targets, [condition], bodies, names))
    for value, var in zip(node.outputs, targets, strict=True):
        w.bind(value, var)


def _loop(w: Writer, node: Node) -> None:
    (block,), count = node.blocks, node.attrs["count"]
    steps = None if count is None else w.size(count, "steps")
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
    # Rust can't call a method on a counter whose type only a literal gives.
    is_counted = any(step in statement.reads() for statement in all_statements(body))
    template = w.templates["steps" if is_counted and isinstance(count, int) else "range"]
    header = code(w.templates["forever"]) if steps is None else code(template, steps)
    w.statements.append(Statement("for", [step], [header], [body], [node.origin.name]))
    for value, var in zip(node.outputs, carried + lists, strict=True):
        w.bind(value, var)


def _list_length(w: Writer, node: Node) -> None:
    """It keeps a name of its own, since clippy objects to comparing a `len()` with zero."""
    length = Var("length", stays=True)
    w.statements.append(Statement("let", [length], [w.expression(node)]))
    w.ints.offer(node.attrs["defines"][0], length)


def _require(w: Writer, node: Node) -> None:
    # Rust asserts the condition, and Python raises on its opposite.
    condition = w.ints.condition(node.attrs["condition"], holds=w.templates["require"] == "holds")
    message = code('"{}"', Code([(node.attrs["message"], 0)]))
    w.statements.append(Statement("require", codes=[condition, message], nodes=[node.origin.name]))


WRITERS: dict[str, Callable[[Writer, Node], None]] = {
    "if": _if,
    "list_length": _list_length,
    "loop": _loop,
    "require": _require,
}
