"""The inputs and outputs in words, for doc comments and the bundle's README."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Sequence

from unonnx.codegen.emit.gathering import cache_spans
from unonnx.codegen.emit.program import Program
from unonnx.codegen.ir import dims
from unonnx.codegen.ir.dims import Dim
from unonnx.codegen.ir.graph import Value
from unonnx.codegen.source.names import identifier, snake_case

_LONGEST_FORMULA = 50


def _label(text: str) -> str:
    """A file may name an axis by a formula, such as `past + sequence`."""
    parts = re.split(r"\s*(\+|\*|//?|(?<=\s)-|-(?=\s*\d+$))\s*", text.strip())
    if len(text) > _LONGEST_FORMULA or not all(re.fullmatch(r"\w+", p) for p in parts[::2]):
        return identifier(text, "n")
    is_name = [len(parts) == 1 or re.fullmatch(r"[0-9+*/-]+", part) is None for part in parts]
    return " ".join(identifier(p, "n") if n else p for p, n in zip(parts, is_name, strict=True))


def _size(size: Dim, label: str = "") -> str:
    if isinstance(size, int):
        return str(size)
    if not all(atom.label and atom.kind in ("input", "broadcast") for atom in dims.atoms(size)):
        return identifier(label, "n") if label.replace("_", "").isalpha() else "?"
    if " " in _label(label):
        return _label(label)
    products = (
        [str(factor)] * (factor != 1 or not atoms) + [_label(a.label) for a in atoms]
        for atoms, factor in dims.terms(size)
    )
    text = " + ".join(" * ".join(product) for product in products).replace("+ -", "- ")
    return text if len(text) < 50 else "?"


def type_text(value: Value, labels: Sequence[str] = ()) -> str:
    own = (atom.label if (atom := dims.as_atom(size)) else "" for size in value.shape)
    labels = labels or (list(own) if value.is_list else [""] * value.rank)
    tensor = f"{value.dtype} [{', '.join(map(_size, value.shape, labels))}]"
    return "optional " * bool(value.optional) + "list of " * value.list_depth + tensor


def signature(program: Program) -> tuple[list[tuple[str, str]], list[tuple[str, str]]]:
    """The name and type of each input of `forward`, and of each output."""
    inputs = [(var.name, type_text(var.value)) for var in program.top.parameters if var.value]
    cache, _ = cache_spans(model := program.tree.model)
    if model.decoder:
        cached = list(model.input_values())[cache]
        entries = [(snake_case(port.name, "past"), type_text(value)) for port, value in cached]
        inputs[cache.start : cache.start + 1] = entries
    return inputs, [
        (snake_case(port.name, "output"), type_text(value, port.axis_names))
        for port, value in model.output_values()
    ]


def _as_ranges(entries: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """`past_0_key`, `past_1_key` and `past_2_key` of one type are `past_{0..2}_key`."""
    families: dict[tuple[str, ...], list[int]] = defaultdict(list)
    keys: list[tuple[str, ...]] = []
    for name, text in entries:
        parts = re.fullmatch(r"(\D+_)(0|[1-9]\d{0,5})(_\D+)?", name)
        keys.append((parts[1], parts[3] or "", text) if parts else ())
        families[keys[-1]] += [int(parts[2])] if parts else []
    short: dict[tuple[str, str], None] = {}
    for key, entry in zip(keys, entries, strict=True):
        numbers = families[key]
        if len(numbers) > 2 and numbers == list(range(numbers[0], numbers[0] + len(numbers))):
            entry = f"{key[0]}{{{numbers[0]}..{numbers[-1]}}}{key[1]}", key[2]
        short[entry] = None
    return list(short)


def doc_lines(entries: list[tuple[str, str]], template: str, indent: str, width: int) -> list[str]:
    """Neighbours of one type share a line."""
    groups: list[tuple[list[str], str]] = []
    for name, text in _as_ranges(entries):
        if groups and groups[-1][1] == text:
            groups[-1][0].append(name)
        else:
            groups.append(([name], text))
    # The stand-in keeps a type on one line.
    lines = (template.format(", ".join(names), text.replace(" ", "\0")) for names, text in groups)
    wrapped = (textwrap.wrap(line, width, subsequent_indent=indent) for line in lines)
    return [piece.replace("\0", " ") for pieces in wrapped for piece in pieces]
