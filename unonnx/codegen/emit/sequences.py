"""Run the items of a list as one call, where each only hands its result to the next.

The activations between them become items too. An index that the exporter left empty, as by folding
a batch norm, gets a module that does nothing.
"""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import NamedTuple

from unonnx.codegen.emit.dialect import Dialect
from unonnx.codegen.emit.fields import grouped
from unonnx.codegen.emit.program import Member
from unonnx.codegen.ir.graph import Node
from unonnx.codegen.ir.scopes import SEQUENTIAL, Scope
from unonnx.codegen.source.code import Code, Var, code, nested_codes, render, variables
from unonnx.codegen.source.statements import Statement, all_statements
from unonnx.codegen.structure.modules import Module
from unonnx.codegen.structure.tree import Tree

# With more empty places than this in a row, the list was hardly run from end to end.
_LONGEST_GAP = 3


class _Step(NamedTuple):
    """A statement that calls a member or an activation on one variable."""

    statement: Statement
    source: Var
    member: Member | None
    # What builds the activation as a module.
    build: str = ""

    @property
    def result(self) -> Var:
        return self.statement.targets[0]

    @property
    def node(self) -> Node | None:
        return self.result.value.producer if self.result.value else None


class Sequences:
    """For a module's statements before any is inlined, and its members before their layout."""

    def __init__(
        self,
        tree: Tree,
        module: Module,
        dialect: Dialect,
        members: list[Member],
        body: list[Statement],
    ) -> None:
        self._tree, self._module, self._dialect = tree, module, dialect
        self._members, self._body = members, body
        self._by_access = {member.access: member for member in members}
        codes = (line for statement in all_statements(body) for line in statement.codes)
        self._mentions = Counter(inner for line in codes for inner in nested_codes(line))

    def bypass(self, optional: Statement) -> None:
        """A part that is only calls needs no test: where it is absent, they do nothing."""
        *statements, _ = optional.bodies[0]
        steps = [step for step in map(self._step, statements) if step and step.member]
        if len(steps) < len(statements) or optional not in self._body:
            return
        for step in steps:
            assert step.member
            _probe_in_place(step.member, step.result)
        statements[-1].targets = optional.targets
        at = self._body.index(optional)
        self._body[at : at + 1] = statements

    def gather(self, whole: Callable[[list[Member]], Code]) -> None:
        """`whole` gives the expression for a list."""
        uses = Counter(var for each in all_statements(self._body) for var in each.reads())
        steps = [step for step in map(self._step, self._body) if step]
        runs = {step.member: step for step in steps if step.member}
        following = {step.source: step for step in steps if uses[step.source] == 1}
        for group in grouped(self._members):
            if not runs.keys() >= {*group} or not self._is_free(group):
                continue
            items = self._items(group, runs[group[0]], following)
            if items and self._is_worth_it(group, items):
                self._join(group, items, whole)

    def _step(self, statement: Statement) -> _Step | None:
        if statement.kind != "let" or len(statement.targets) != 1:
            return None
        (line,) = statement.codes
        read = list(variables(line))
        if len(read) != 1 or not read[0].value or statement.targets[0].is_mutable:
            return None
        text = render(line, lambda *_: "x")
        found = [self._by_access[part] for part in nested_codes(line) if part in self._by_access]
        if text == "self(x)" and len(found) == 1 and self._mentions[found[0].access] == 1:
            return _Step(statement, read[0], found[0])
        build = "" if found else self._dialect.as_module(text)
        return _Step(statement, read[0], None, build) if build else None

    def _is_free(self, group: list[Member]) -> bool:
        """Whether the list holds nothing but these items."""
        if group[0].place.index is None:
            return False
        path = group[0].place.parts[:-1]
        others = [member.place.parts for member in self._members if member not in group]
        guests = self._tree.ownership.guests_of(self._module)
        return not any(other[: len(path)] == path for other in (*others, *guests))

    def _items(
        self, group: list[Member], first: _Step, following: dict[Var, _Step]
    ) -> dict[int, _Step] | None:
        """The steps by their indices, if they are a chain through all of the group."""
        scope = _scope_of(group[0]).parent
        items = {_index(group[0]): first}
        for member in [*group[1:], None]:
            between: list[_Step] = []
            step = following.get(items[max(items)].result)
            while step and not step.member and (member or _lies_in(step, scope)):
                between.append(step)
                step = following.get(step.result)
            start = max(items) + 1
            indices = _own_indices(between, scope)
            stop = _index(member) if member else max(start + len(between) - 1, *indices, 0) + 1
            if len(indices) != len(between) or not all(start <= at < stop for at in indices):
                indices = range(stop - len(between), stop)  # A batch norm would have come first.
            if stop - len(between) < start or (member and not (step and step.member is member)):
                return None
            items |= zip(indices, between, strict=True)
            if step and member:
                items[stop] = step
        return items

    def _is_worth_it(self, group: list[Member], items: Collection[int]) -> bool:
        gaps = (b - a - 1 for a, b in zip((-1, *items), items, strict=False))
        is_own = not group[0].place.name
        if max(gaps) > _LONGEST_GAP or (is_own and len(items) == 1):
            return False
        if not all(member.child for member in group) or max(items) >= len(group):
            return True
        # Several modules and nothing else are a loop, or are built by the caller.
        scope = _scope_of(group[0]).parent
        return len(group) == 1 and self._tree.model.class_names.get(scope) == SEQUENTIAL

    def _join(
        self, group: list[Member], items: dict[int, _Step], whole: Callable[[list[Member]], Code]
    ) -> None:
        place, steps, members = group[0].place, list(items.values()), []
        is_optional = all(step.member and step.member.condition for step in steps)
        for index in range(max(items) + 1):
            step = items.get(index)
            member = step.member if step else None
            if not member:
                build = step.build if step else self._dialect.templates.identity
                member = Member(
                    replace(place, index=index), build.partition("(")[0], code("{}", build)
                )
                member.node = step.node if step else None
                member.condition = group[0].condition if is_optional else None
                self._members.insert(self._members.index(group[0]), member)
            if step:
                _probe_in_place(member, step.result)
            member.is_chained = True
            members.append(member)
        last = steps[-1].statement
        last.codes = [code("{}({})", whole(members), steps[0].source)]
        gone = {step.statement for step in steps[:-1]}
        self._body[:] = [statement for statement in self._body if statement not in gone]


def _probe_in_place(member: Member, result: Var) -> None:
    """No expression in `forward` stands for this step alone, so what builds the member does."""
    if result.origin:
        member.result, result.origin = replace(result), None


def _index(member: Member) -> int:
    assert member.place.index is not None
    return member.place.index


def _scope_of(member: Member) -> Scope:
    if member.child:
        return member.child.module.scope
    assert member.node
    return member.node.origin.scope


def _lies_in(activation: _Step, scope: Scope) -> bool:
    return bool(activation.node and activation.node.origin.scope.is_inside(scope))


def _own_indices(activations: list[_Step], scope: Scope) -> Collection[int]:
    """Where the exporter recorded them in the list, as far as it did so in their order."""
    scopes = (step.node.origin.scope for step in activations if step.node)
    names = (own.name for own in scopes if own.parent == scope and own.is_item)
    return sorted({int(name) for name in names if name.isascii()})
