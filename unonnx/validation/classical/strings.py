"""Models with strings or maps. The reference runs the file itself, and its results are numbered."""

import ast
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from unonnx.codegen.frontend.classical.numbering import number_strings
from unonnx.codegen.frontend.loading import read_model, save_copy
from unonnx.codegen.ir.graph import Vocabulary
from unonnx.errors import ConversionError
from unonnx.validation.running import BundleFailed
from unonnx.validation.signature import Signature

_RUST_STRING = r'"(?:[^"\\]|\\.)*"'
_MOST_SHOWN = 200


@dataclass(frozen=True)
class Numeric:
    """A file whose values are all tensors of numbers, for following the model step by step."""

    file: Path
    vocabulary: Vocabulary = field(default_factory=Vocabulary)
    original: tuple[Path, dict[str, Any]] | None = None
    """The user's file if it is another, with the numbers that stand for its strings and maps."""

    def with_words(self, signature: Signature) -> Signature:
        words = self.vocabulary
        inputs = (
            replace(each, words=words.categories) if each.name in words.inputs else each
            for each in signature.ports
        )
        return replace(signature.with_ports(inputs), classes=words.classes)

    def check_constants(self, source: Path) -> None:
        """A position means nothing unless the bundle's list is the model's. Raises BundleFailed."""
        for name, _, words in self.vocabulary.constants():
            if _constant(source, name) != list(words):
                shown = repr(list(words))
                shown = shown[:_MOST_SHOWN] + "…" * (len(shown) > _MOST_SHOWN)
                raise BundleFailed(f"{name} in {source.name} is not the model's list, {shown}.")


def numeric_form(model: Path, folder: Path) -> Numeric:
    try:
        if number_strings(light := read_model(model, leave_weights=True)).model is light:
            return Numeric(model)
        numbered = number_strings(read_model(model))
    except ConversionError:  # Reading the signature says what is wrong.
        return Numeric(model)
    folder.mkdir()
    file = save_copy(numbered.model, model, folder)
    coding = vars(numbered.vocabulary) | {"map_keys": numbered.map_keys}
    return Numeric(file, numbered.vocabulary, (model, coding))


def _constant(source: Path, name: str) -> list[str] | None:
    """Read from the text, as a list of plain literals."""
    try:
        text = source.read_text("utf-8-sig")
        return _in_python(text, name) if source.suffix == ".py" else _in_rust(text, name)
    except (OSError, SyntaxError, TypeError, ValueError):
        return None


def _in_python(text: str, name: str) -> list[str] | None:
    for statement in reversed(ast.parse(text).body):
        match statement:
            case ast.Assign([ast.Name(own)], value) | ast.AnnAssign(ast.Name(own), _, value):
                if own == name and value:
                    return list(ast.literal_eval(value))
    return None


def _in_rust(text: str, name: str) -> list[str] | None:
    found = re.search(rf"const {name}:[^=]*=\s*&?\[((?:\s*{_RUST_STRING}\s*,?)*)\s*\]", text)
    literals = re.findall(_RUST_STRING, found[1]) if found else ()
    escaped = (re.sub(r"\\u\{(\w+)\}", lambda m: rf"\U{m[1]:0>8}", each) for each in literals)
    return list(map(ast.literal_eval, escaped)) or None
