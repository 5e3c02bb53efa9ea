"""The source again, with a mark around every expression that computes a value of the ONNX graph.

Validation uses the marks to look inside a bundle.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from unonnx.codegen.emit.instances import Instance, Kind
from unonnx.codegen.source.code import (
    Alike,
    Borrow,
    Code,
    Part,
    Unless,
    Var,
    code,
    level_of,
    plain_var,
)
from unonnx.codegen.source.statements import Statement

# A marked expression reads OPEN, its number, MIDDLE, the expression, CLOSE.
OPEN, MIDDLE, CLOSE = "\x01", "\x02", "\x03"


@dataclass(frozen=True)
class Probe:
    """What a marked expression computes in one instance of its class."""

    # The ONNX values, one for each result. Empty for a result that the graph has no name for.
    values: tuple[str, ...]
    node: str
    operator: str
    # The module's path, such as ("encoder", "layer", "3").
    scope: tuple[str, ...]
    # The fusions that had a hand in it.
    fusions: tuple[str, ...]
    # Whether it is inside a branch or an ONNX loop, and so may run never or many times.
    is_conditional: bool


@dataclass(frozen=True)
class Trace:
    """`source` has the tokens of the delivered file, but not its line breaks and their commas."""

    source: str
    # For each mark, the instances in the order in which they run.
    probes: list[list[Probe]]


def unmarked(source: str) -> str:
    return re.sub(rf"{OPEN}\d+{MIDDLE}|{CLOSE}", "", source)


def mark_values(kinds: list[Kind], conditional: set[Instance]) -> list[list[Probe]]:
    """Put the marks into the code that is printed for each class."""
    probes: list[list[Probe]] = []
    for kind in kinds:
        found = [list(_sites(i.body, i in conditional)) for i in kind.instances]
        if len({len(sites) for sites in found}) > 1:
            continue  # The same text, but reached in different steps.
        for twins in zip(*found, strict=True):
            pairs = zip(twins, kind.instances, strict=True)
            described = [
                _probe(targets, inside, instance) for (_, targets, inside), instance in pairs
            ]
            if any(name for probe in described for name in probe.values):
                expression = twins[0][0]
                inner = Code(expression.parts, expression.level)
                marked = code(f"{OPEN}{len(probes)}{MIDDLE}{{}}{CLOSE}", inner)
                marked.parts = [(part, 0) for part, _ in marked.parts]
                marked.level = level_of(inner)
                expression.become(marked)
                probes.append(described)
    return probes


def _probe(targets: list[Var], is_conditional: bool, instance: Instance) -> Probe:
    origin = targets[0].origin
    assert origin
    names = tuple(v.value.name if v.value and not v.value.is_list else "" for v in targets)
    scope = tuple((origin.scope or instance.module.scope).labels())
    return Probe(names, origin.name, origin.operator, scope, origin.fusions, is_conditional)


def _sites(body: list[Statement], is_conditional: bool) -> Iterator[tuple[Code, list[Var], bool]]:
    """The expressions of operators, inner ones first. Calls have their callee's own marks."""
    for statement in body:
        for expression in statement.codes:
            for var in _inlined(expression):
                if var.origin and var.inlined:
                    yield var.inlined, [var], is_conditional
        if statement.kind == "let" and statement.targets[0].origin:
            yield statement.codes[0], statement.targets, is_conditional
        for inner in statement.bodies:
            yield from _sites(inner, is_conditional or bool(statement.nodes))


def _inlined(part: Part) -> Iterator[Var]:
    if isinstance(part, Code):
        for inner, _ in part.parts:
            yield from _inlined(inner)
    elif isinstance(part, Borrow | Unless | Alike):
        yield from _inlined(part.code)
    elif isinstance(part, Var) and part.inlined and not plain_var(part):
        yield from _inlined(part.inlined)
        yield part
