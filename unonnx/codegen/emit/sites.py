"""Mark the code that stands for a node of the ONNX graph, so that the source map can have it."""

from collections.abc import Iterator, Set
from typing import NamedTuple

from unonnx.codegen.emit.program import Instance, Kind, Sites
from unonnx.codegen.ir.graph import Origin
from unonnx.codegen.source.code import Alike, Borrow, Code, Part, Unless, Var, plain_var
from unonnx.codegen.source.source_map import Probe
from unonnx.codegen.source.statements import Statement
from unonnx.codegen.structure.modules import Module


class _Site(NamedTuple):
    """An operator's expression with the variables that it sets, or a requirement."""

    code: Code | Statement
    origin: Origin
    targets: list[Var]
    is_conditional: bool
    # It lies in an optional part that the instance doesn't have.
    is_idle: bool = False


def mark_sites(kinds: list[Kind], conditional: Set[Module]) -> Sites:
    """The marks go into the first instance of each class, which is the one that is printed."""
    sites = Sites()
    for kind in kinds:
        found = [list(_all_sites(i, i.module in conditional)) for i in kind.instances]
        if len(set(map(len, found))) > 1:
            continue  # The same text, but reached in different steps.
        for twins in zip(*found, strict=True):
            code, pairs = twins[0].code, zip(twins, kind.instances, strict=True)
            run = [(site, i) for site, i in pairs if not (site.is_idle or i.is_absent)]
            probes = [_probe(step, instance) for site, instance in run for step in _steps(site)]
            if isinstance(code, Statement) and probes:
                code.mark = f"check {len(sites.checks)}"
                sites.checks[code.mark] = probes
            elif isinstance(code, Code) and any(name for probe in probes for name in probe.values):
                code.mark = f"expression {len(sites.expressions)}"
                sites.expressions[code.mark] = probes
    return sites


def _steps(site: _Site) -> Iterator[_Site]:
    """The site once for each node that it stands for."""
    yield site
    for targets in zip(*(var.later for var in site.targets), strict=True):
        yield site._replace(origin=targets[0].origin or site.origin, targets=[*targets])


def _probe(site: _Site, instance: Instance) -> Probe:
    origin, values = site.origin, (var.value for var in site.targets)
    return Probe(
        node=origin.name,
        operator=origin.operator,
        values=tuple(value.name if value and not value.is_list else "" for value in values),
        module=".".join((origin.scope or instance.module.scope).labels()),
        fusions=origin.fusions,
        is_conditional=site.is_conditional,
    )


def _all_sites(instance: Instance, is_conditional: bool) -> Iterator[_Site]:
    """A layer that `forward` doesn't call by itself has its site in the constructor."""
    for member in (member for entry in instance.fields for member in entry.members):
        if (result := member.result) and result.origin:
            yield _Site(member.build, result.origin, [result], is_conditional, member.is_absent)
    yield from _sites(instance.body, is_conditional)


def _sites(body: list[Statement], is_conditional: bool) -> Iterator[_Site]:
    """Inner expressions come first. A call has none, since its callee has its own."""
    for statement in body:
        for expression in statement.codes:
            for var in _inlined(expression):
                if var.origin and var.inlined:
                    yield _Site(var.inlined, var.origin, [var], is_conditional)
        if statement.kind == "let" and (origin := statement.targets[0].origin):
            yield _Site(statement.codes[0], origin, statement.targets, is_conditional)
        elif statement.kind == "require" and statement.origin:
            yield _Site(statement, statement.origin, [], is_conditional)
        for inner in statement.bodies:
            for site in _sites(inner, is_conditional or statement.origin is not None):
                yield site._replace(is_idle=True) if statement.is_idle else site


def _inlined(part: Part) -> Iterator[Var]:
    if isinstance(part, Code):
        for inner, _ in part.parts:
            yield from _inlined(inner)
    elif isinstance(part, Borrow | Unless | Alike):
        yield from _inlined(part.code)
    elif isinstance(part, Var) and part.inlined and not plain_var(part):
        yield from _inlined(part.inlined)
        yield part
