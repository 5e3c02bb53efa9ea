"""The README of a bundle."""

import json
from importlib import resources
from string import Template

from unonnx.codegen.emit.describe import signature
from unonnx.codegen.emit.program import Program
from unonnx.codegen.ir.graph import Port


def _code_span(name: str) -> str:
    """A model's own name for something, as text that Markdown and HTML leave alone."""
    text = json.dumps(name)[1:-1]
    for character in "`|<>&":
        text = text.replace(character, f"\\u{ord(character):04x}")
    return f"`{text}`"


def _table(entries: list[tuple[str, str]], ports: list[Port]) -> str:
    rows = [
        f"| `{name}` | {_code_span(port.name)} | `{text}` |"
        for (name, text), port in zip(entries, ports, strict=True)
    ]
    return (
        "\n".join(["| Name | ONNX name | Type |", "| --- | --- | --- |", *rows])
        if rows
        else "None."
    )


def readme(program: Program, package: str, **fields: str) -> str:
    """Fill in the `template/README.md` of a back end's package."""
    inputs, outputs = signature(program)
    template = Template((resources.files(package) / "template" / "README.md").read_text("utf-8"))
    arguments = ", ".join(name for name, _ in inputs)
    stubs = "".join(f"- `{stub.name}`, for {_code_span(stub.operator)}\n" for stub in program.stubs)
    return template.substitute(
        fields,
        stubs=stubs and f"\n## Functions to fill in\n\nThe model won't run without:\n\n{stubs}",
        inputs=_table(inputs, program.tree.model.inputs),
        outputs=_table(outputs, program.tree.model.outputs),
        arguments=arguments if len(arguments) < 70 else "...",
    )
