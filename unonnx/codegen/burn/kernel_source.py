"""The part of `kernels/` that a model uses, as one file."""

import re
from collections.abc import Iterator, Set
from functools import cache
from importlib import resources
from typing import NamedTuple

_FOLDER = resources.files("unonnx.codegen.burn") / "kernels"
_CPU_MODULE = '#[cfg(feature = "kernels")]\nmod cpu {\n    include!("cpu.rs");\n}'
_FEATURE_TEST = re.compile(r'^ *#\[cfg\(feature = "kernels"\)]\n', re.MULTILINE)
_DEFINITION = re.compile(
    r"^(?:pub )?(?:fn|struct|const|type|trait|impl(?: \w+ for)?) (\w+)", re.MULTILINE
)


class _File(NamedTuple):
    comment: str
    imports: list[tuple[str, list[str]]]
    # Each with its name. An `impl` goes by the name of its type.
    items: list[tuple[str, str]]


def used_kernels(source: str) -> set[str]:
    return set(re.findall(r"\bkernels::(\w+)", _code_of(source)))


def without_kernels(function: str) -> str:
    """A support function without its opening attempt at a kernel."""
    return re.sub(r" *if let Some\(y\) = kernels::.*\n *return y;\n *}\n", "", function)


def kernel_source(names: Set[str], has_feature: bool = True) -> str:
    """Without `has_feature`, for a host whose features aren't known, the kernels are always on."""
    entries = _reachable(_parsed("kernels.rs"), names)
    cpu = _reachable(_parsed("cpu.rs"), set(re.findall(r"\bcpu::(\w+)", entries)))
    text = f"{entries}\n\n" + _CPU_MODULE.replace('    include!("cpu.rs");', cpu) + "\n"
    return text if has_feature else _FEATURE_TEST.sub("", text)


@cache
def _parsed(name: str) -> _File:
    file = _File("", [], [])
    for block in _blocks(name):
        if definition := _DEFINITION.search(block):
            file.items.append((definition[1], block))
        elif block.startswith("use "):
            for module, names in re.findall(r"use ([\w:]+)::\{?([\w, ]+)}?;", block):
                file.imports.append((module, names.split(", ")))
        elif block != _CPU_MODULE:
            file = file._replace(comment=block)
    return file


def _blocks(name: str) -> Iterator[str]:
    """What blank lines separate at the top level of a file, and of those that it includes."""
    for block in re.split(r"\n\n(?=\S)", (_FOLDER / name).read_text("utf-8").strip()):
        included = re.fullmatch(r'include!\("(.*)"\);', block)
        yield from _blocks(included[1]) if included else [block]


def _reachable(file: _File, roots: Set[str]) -> str:
    words, kept = set(roots), list[str]()
    while (found := [text for name, text in file.items if name in words]) != kept:
        kept = found
        words |= set(re.findall(r"(?<![\w:])(?<![^.]\.)\w+", _code_of("\n".join(kept))))
    groups: dict[bool, list[str]] = {True: [], False: []}
    for module, names in file.imports:
        if used := [name for name in names if name in words]:
            listed = used[0] if len(used) == 1 else f"{{{', '.join(used)}}}"
            groups[module.startswith("std")].append(f"use {module}::{listed};")
    return "\n\n".join(filter(None, [file.comment, *map("\n".join, groups.values()), *kept]))


def _code_of(source: str) -> str:
    return re.sub(r'//.*|"[^"\n]*"', "", source)
