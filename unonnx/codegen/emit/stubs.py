"""The functions that a user fills in, one for each operator that has no translation."""

from collections.abc import Mapping

from unonnx.codegen.emit.program import Stub
from unonnx.codegen.emit.writer import Writer
from unonnx.codegen.ir.graph import Node, Value
from unonnx.codegen.source.names import snake_case, unique


def attribute_kind(value: object) -> str:
    """Such as "int", or "[float]" for a list."""
    return f"[{attribute_kind(value[0])}]" if isinstance(value, tuple) else type(value).__name__


def stub_for(w: Writer, node: Node, types: Mapping[str, str], reserved: frozenset[str]) -> Stub:
    """Nodes of one operator share a function if the target gives them the same signature."""
    hints = [*node.attrs["input_names"], *(name for name, _ in node.attrs["arguments"])]
    names: list[str] = []
    for hint in hints:
        names.append(unique(snake_case(hint, "argument"), reserved, names))
    annotations = [
        *map(w.annotation, node.operands),
        *(types[attribute_kind(value)] for _, value in node.attrs["arguments"]),
    ]
    operator = node.attrs["operator"]
    parameters = tuple(zip(names, annotations, strict=True))
    results = tuple(map(w.annotation, node.outputs))
    stubs = w.shared.stubs
    for stub in stubs:
        if (stub.operator, stub.parameters, stub.results) == (operator, parameters, results):
            return stub
    name = f"custom_{snake_case(operator.rpartition('.')[2], 'operator')}"
    name = unique(name, (), [stub.name for stub in stubs])
    stubs.append(Stub(name, operator, parameters, results, _doc(node, names)))
    return stubs[-1]


def _doc(node: Node, names: list[str]) -> tuple[str, ...]:
    def described(value: Value) -> str:
        sizes = (str(size) if isinstance(size, int) else "?" for size in value.shape)
        return f"`{value.dtype} [{', '.join(sizes)}]`"

    lines = [
        "To fill in: an operator that ONNX doesn't define. Its first call has these types.",
        "",
    ]
    lines += (f"- {name}: {described(v)}" for name, v in zip(names, node.operands, strict=False))
    lines += (f"- result: {described(value)}" for value in node.outputs)
    if node.attrs["is_guessed"]:
        lines += [
            "",
            "The model leaves a result's type open, so it was taken from the first input.",
        ]
    return tuple(lines)
