"""Write a part that only some instances of a class have."""

from collections.abc import Callable

from unonnx.codegen.emit.writer import Writer
from unonnx.codegen.ir.graph import Block, Node
from unonnx.codegen.source.code import Code, Flag, Size, code
from unonnx.codegen.source.names import snake_case
from unonnx.codegen.source.statements import Statement


def write_optional(w: Writer, node: Node, write: Callable[[Block], None]) -> None:
    """Where it is absent, the code is that of a twin's part. It never runs, and has no tensors."""
    (block,), is_present = node.blocks, node.attrs["is_present"]
    source, known = w.vars[node.operands[0]], len(w.members)

    def flag() -> Size:
        name = snake_case(f"has_{node.attrs['name']}", "part")
        return Size(Flag.of(is_present, w.templates.flags), name)

    with w.nested() as then:
        w.bind(block.inputs[0], source)
        write(block)
        then.append(Statement("result", codes=[w.use(block.outputs[0])]))
    members = w.members[known:]
    for member in members:
        member.condition = flag()
    test, result = Code(), w.new_var(node.output, "shortcut")
    result.role, result.stays = "", False
    otherwise = [Statement("result", codes=[code("{}", source)])]
    statement = Statement("if", [result], [test], [then, otherwise], is_idle=not is_present)
    w.statements.append(statement)
    w.optional_parts.append(statement)
    w.after_layout.append(lambda _: test.become(w.shared.dialect.presence(flag(), members, then)))
    w.bind(node.output, result)
