"""Write the nodes of a block, with the branches and loops among them."""

from dataclasses import replace
from functools import partial
from typing import Any

from unonnx.codegen.emit.calls import result_hint, write_call, write_repeat
from unonnx.codegen.emit.emitters import Emitters
from unonnx.codegen.emit.lockstep import write_lockstep
from unonnx.codegen.emit.optional_parts import write_optional
from unonnx.codegen.emit.writer import Writer
from unonnx.codegen.ir.dims import Dim
from unonnx.codegen.ir.graph import Block, Node, Value
from unonnx.codegen.source.code import Code, Flag, Size, Var, borrow, bracketed, code, joined
from unonnx.codegen.source.names import snake_case
from unonnx.codegen.source.statements import Statement, all_statements
from unonnx.codegen.structure.lockstep import Lockstep
from unonnx.codegen.structure.loops import Repeat
from unonnx.codegen.structure.modules import Call

# The operators that are written here, and so need no emitter.
STATEMENT_OPS = ("if", "loop", "require")


def write_block(w: Writer, block: Block, emitters: Emitters[Any]) -> None:
    for node in block.nodes:
        match node:
            case Call():
                write_call(w, node)
            case Repeat():
                write_repeat(w, node)
            case Lockstep():
                write_lockstep(w, node, partial(write_block, w, emitters=emitters))
            case Node(op="shortcut"):
                _shortcut(w, node)
            case Node(op="optional"):
                write_optional(w, node, partial(write_block, w, emitters=emitters))
            case Node(op="if"):
                _if(w, node, emitters)
            case Node(op="loop"):
                _loop(w, node, emitters)
            case Node(op="require", inputs=[Value(is_list=True)]):
                _require_of_each(w, node)
            case Node(op="require"):
                _require(w, node)
            case Node(op="list_length"):
                _list_length(w, node, emitters.write(w, node))
            case _:
                expression = emitters.write(w, node)
                w.define(node, expression, _layer_hint(w, node), node.attrs.get("defines", ()))


def _layer_hint(w: Writer, node: Node) -> str:
    """A layer's result may be called after it."""
    place = w.tree.ownership.layers.get(node)
    if place is None or node.origin.scope == w.module.scope:
        return ""
    return "normed" if node.op.endswith("_norm") else result_hint(place.name)


def _shortcut(w: Writer, node: Node) -> None:
    flag = Size(Flag.of(node.attrs["is_taken"], w.templates.flags), "residual")
    x, result = map(w.use, node.operands)
    # Only one of the two uses of the result runs, so neither has to clone it.
    w.define(node, code(w.templates.shortcut, flag, x, borrow(result), result))


def _outline(block: Block) -> list[object]:
    """Equal for two blocks that do the same."""
    own = {value: at for at, value in enumerate(v for node in block.nodes for v in node.outputs)}

    def key(value: Value | None) -> object:
        if value is None or value.scalar is None:
            return value and own.get(value, value)
        return value.dtype, value.rank, repr(value.scalar)

    def step(node: Node) -> object:
        if isinstance(node, Call | Repeat):  # No two calls run the same module.
            return node
        return node.op, node.attrs, node.blocks, *map(key, node.inputs)

    return [*map(step, block.nodes), *map(key, block.outputs), *((v.dtype, v.rank) for v in own)]


def _if(w: Writer, node: Node, emitters: Emitters[Any]) -> None:
    then, otherwise = node.blocks
    if len(then.nodes) == len(otherwise.nodes) and _outline(then) == _outline(otherwise):
        write_block(w, then, emitters)
        for value, result in zip(node.outputs, then.outputs, strict=True):
            var = w.new_var(value)
            w.statements.append(Statement("let", [var], [w.use(result)]))
            w.bind(value, var)
        return
    # The branch that only passes its values on comes last, where Python can leave it out.
    holds = bool(then.nodes) or not otherwise.nodes or any(x.is_free for x in then.outputs)
    if node.inputs:
        template = w.templates.is_true if holds else w.templates.is_false
        condition = code(template, w.use(node.operands[0]))
    else:
        condition = w.ints.condition(node.attrs["condition"], holds)
    bodies = []
    for block in (then, otherwise) if holds else (otherwise, then):
        with w.nested() as body:
            write_block(w, block, emitters)
            results = [w.use(value) for value in block.outputs]
            body.append(Statement("result", codes=results))
        bodies.append(body)
    targets = [w.new_var(value) for value in node.outputs]
    w.statements.append(Statement("if", targets, [condition], bodies, node.origin))
    for value, var in zip(node.outputs, targets, strict=True):
        w.bind(value, var)


def _loop(w: Writer, node: Node, emitters: Emitters[Any]) -> None:
    (block,), count = node.blocks, node.attrs["count"]
    steps = None if count is None else w.size(count, "steps")
    carried = [
        w.mutable(out, w.use(v)) for out, v in zip(node.outputs, node.operands, strict=False)
    ]
    lists = [w.empty_list(value) for value in node.outputs[len(carried) :]]
    step = Var("step")
    with w.nested() as body:
        w.ints.offer(node.attrs["defines"][0], step)
        if node.attrs["conditional"]:
            body.append(Statement("break", codes=[code(w.templates.is_false, carried[0])]))
        for value, var in zip(block.inputs, carried, strict=True):
            w.bind(value, var)
        write_block(w, block, emitters)
        results = [w.use(value) for value in block.outputs]
        for items, result in zip(lists, results[len(carried) :], strict=True):
            w.append(items, result)
        changed = [at for at, value in enumerate(block.inputs) if block.outputs[at] is not value]
        for at, var in enumerate(carried):
            var.is_mutable = at in changed
        if changed:
            targets = [carried[at] for at in changed]
            body.append(Statement("assign", targets, [results[at] for at in changed]))
    # Rust can't call a method on a counter whose type only a literal gives.
    is_counted = any(step in statement.reads() for statement in all_statements(body))
    template = w.templates.steps if is_counted and isinstance(count, int) else w.templates.range
    header = code(w.templates.forever) if steps is None else code(template, steps)
    w.statements.append(Statement("for", [step], [header], [body], node.origin))
    for value, var in zip(node.outputs, carried + lists, strict=True):
        w.bind(value, var)


def _list_length(w: Writer, node: Node, expression: Code) -> None:
    """It keeps a name of its own, since clippy objects to comparing a `len()` with zero."""
    (items,) = node.operands
    length = Var(
        f"has_{snake_case(items.name, 'input')}" if items.optional else "length", stays=True
    )
    w.statements.append(Statement("let", [length], [expression]))
    w.ints.offer(node.attrs["defines"][0], length)


def _require_of_each(w: Writer, node: Node) -> None:
    (items,) = node.operands
    item = Value(items.dtype, items.shape)
    var = w.vars[item] = Var("tensor", "tensor")
    with w.nested() as body:
        _require(w, replace(node, inputs=[item]))
    w.statements.append(Statement("for", [var], [code(w.templates.iterate, w.look(items))], [body]))


def _require(w: Writer, node: Node) -> None:
    if len(node.inputs) > 1:
        item, each = Var("tensor"), replace(node.operands[0])
        w.vars[each] = item
        with w.nested() as body:
            _require(w, replace(node, inputs=[each]))
        header = bracketed(map(w.use, node.operands))
        w.statements.append(Statement("for", [item], [header], [body]))
        return
    if node.inputs:
        condition = _size_tests(w, node.operands[0], dict(node.attrs["sizes"]))
    else:
        condition = w.ints.condition(node.attrs["condition"], holds=w.shared.dialect.asserts)
    message = code('"{}"', Code([(node.attrs["message"], 0)]))
    w.statements.append(Statement("require", codes=[condition, message], origin=node.origin))


def _size_tests(w: Writer, x: Value, sizes: dict[int, Dim]) -> Code:
    texts = {axis: w.ints.size(size) for axis, size in sizes.items()}
    first = x.rank
    while first - 1 in sizes:
        first -= 1
    last = [texts.pop(axis) for axis in range(first, x.rank)] if first < x.rank - 1 else []
    tests = [code(w.templates.size_test, w.look(x), axis, text) for axis, text in texts.items()]
    if last:
        span = code(w.templates.size_span, first) if first else ""
        tests.append(code(w.templates.sizes_test, w.look(x), span, joined(last)))
    return joined(tests, w.templates.size_tests)
