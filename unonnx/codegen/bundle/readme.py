"""The README of a bundle."""

import json
import re
from importlib import resources
from itertools import islice
from string import Template

from unonnx.codegen.bundle.folded_norms import keys_with_folded_norm
from unonnx.codegen.emit.describe import signature
from unonnx.codegen.emit.program import Program
from unonnx.codegen.ir.graph import Metadata, Port

_LICENCE = re.compile("licen[cs]e", re.IGNORECASE)
_LONGEST_TEXT = 2000
_MOST_ENTRIES = 100
_CATEGORIES = "Pass each string's position in `CATEGORIES`, or -1 if it isn't there."
_CLASSES = "Here they are positions in `CLASSES`."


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


def _strings(names: tuple[str, ...], advice: str) -> str:
    listed = ", ".join(map(_code_span, names))
    return listed and f"\n\nThe ONNX file has strings in {listed}.\n{advice}"


def _text_span(text: str) -> str:
    """As `_code_span`, for text that people read: any script stays legible, on one line."""
    line = " ".join(text.split())
    shown = "".join(
        sign if sign.isprintable() and sign not in "`<>" else f"\\u{ord(sign):04x}"
        for sign in line[:_LONGEST_TEXT]
    )
    return f"`{shown or ' '}`" + " and more" * (len(line) > _LONGEST_TEXT)


def _licence(metadata: Metadata) -> str:
    texts = [text for key, text in metadata.metadata_props.items() if _LICENCE.search(key)]
    return f"\nLicence, as the ONNX file has it: {', '.join(map(_text_span, texts))}\n" * any(texts)


def _metadata(metadata: Metadata) -> str:
    fields = {
        "Producer": f"{metadata.producer_name} {metadata.producer_version}".strip(),
        "Description": metadata.doc_string or metadata.graph_doc_string,
    }
    lines = [f"- {title}: {_text_span(text)}\n" for title, text in fields.items() if text]
    for key, text in islice(metadata.metadata_props.items(), _MOST_ENTRIES):
        lines.append(f"- {_text_span(key)}: {_text_span(text)}\n")
    head = "\n## What the ONNX file says\n\n`metadata.json` has all of it.\n\n"
    return head + "".join(lines) if lines else ""


def _folded_norms(program: Program) -> str:
    keys = ", ".join(map(_code_span, keys_with_folded_norm(program)))
    return keys and (
        "\n## Folded batch norms\n\nThe exporter seems to have folded a batch norm into each of "
        f"these, so they don't hold the\noriginal's values: {keys}.\n"
    )


def template(package: str, name: str) -> Template:
    return Template((resources.files(package) / "template" / name).read_text("utf-8"))


def readme(program: Program, package: str, **fields: str) -> str:
    """Fill in the `template/README.md` of a back end's package."""
    model, (inputs, outputs) = program.tree.model, signature(program)
    stubs = "".join(f"- `{stub.name}`, for {_code_span(stub.operator)}\n" for stub in program.stubs)
    return template(package, "README.md").substitute(
        fields,
        name=program.options.name,
        licence=_licence(model.metadata),
        stubs=stubs and f"\n## Functions to fill in\n\nThe model won't run without:\n\n{stubs}",
        inputs=_table(inputs, model.inputs) + _strings(model.vocabulary.inputs, _CATEGORIES),
        outputs=_table(outputs, model.outputs) + _strings(model.vocabulary.outputs, _CLASSES),
        folded_norms=_folded_norms(program),
        metadata=_metadata(model.metadata),
    )
