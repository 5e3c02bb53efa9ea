"""The statements that a function is made of, in either language."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from unonnx.codegen.ir.graph import Origin
from unonnx.codegen.source.code import Code, Var, plain_var, variables


@dataclass(eq=False)
class Statement:
    """Runs `codes`, then `bodies`, and then has set `targets`.

    | kind | codes | bodies |
    | --- | --- | --- |
    | let | the value, unpacked if there are several targets | |
    | sizes | a tensor, with one target for each axis | |
    | assign | one new value for each target, which a `let` declared | |
    | do | a call that is run for its effect | |
    | if | the condition | two, each ending in a `result` that sets the targets |
    | for | what to run through; the targets are set for each step | one |
    | break | the condition to leave the loop on | |
    | require | the condition and the message | |
    | result, return | one value for each output | |
    """

    kind: str
    targets: list[Var] = field(default_factory=list)
    codes: list[Code] = field(default_factory=list)
    bodies: list[list[Statement]] = field(default_factory=list)
    # For a branch, a loop or a requirement of the ONNX graph: its node.
    origin: Origin | None = None
    # For an `if` on an optional part: this instance of the class doesn't have it.
    is_idle: bool = False
    # The label that a requirement is marked with in the text.
    mark: str = ""
    # The variables that are read later. See `mark_lifetimes`.
    live_after: frozenset[Var] = frozenset()
    live_after_codes: frozenset[Var] = frozenset()

    def reads(self) -> list[Var]:
        return [var for code in self.codes for var in variables(code)]


def all_statements(body: list[Statement]) -> Iterator[Statement]:
    for statement in body:
        yield statement
        for inner in statement.bodies:
            yield from all_statements(inner)


def mark_lifetimes(
    body: list[Statement],
    live: frozenset[Var] = frozenset(),
    on_break: frozenset[Var] = frozenset(),
) -> frozenset[Var]:
    """Fill in what is live after each statement, and return what is live before the first."""
    for statement in reversed(body):
        statement.live_after = live
        targets = frozenset(statement.targets)
        if statement.kind == "for":
            # What a step reads from outside, the next step reads too.
            again = live | (mark_lifetimes(statement.bodies[0], live, live) - targets)
            mark_lifetimes(statement.bodies[0], again, live)
            live = again
        elif statement.kind == "if":
            ends = [mark_lifetimes(inner, live - targets, on_break) for inner in statement.bodies]
            live = ends[0] | ends[1]
        else:
            live = (live | on_break if statement.kind == "break" else live) - targets
        statement.live_after_codes = live
        live = live.union(statement.reads())
    return live


def ends_by_passing_on(body: list[Statement]) -> bool:
    """Whether a body's results are just what its last step has set."""
    if len(body) < 2 or body[-1].kind not in ("return", "result") or not body[-1].codes:
        return False
    passed = [plain_var(code) for code in body[-1].codes]
    return body[-2].kind in ("let", "if") and passed == body[-2].targets


def is_else_if(body: list[Statement]) -> bool:
    """Whether a branch is nothing but another `if`, whose results it passes on."""
    if [statement.kind for statement in body] != ["if", "result"]:
        return False
    return ends_by_passing_on(body) or not (body[0].targets or body[1].codes)
