"""Make a function shorter: drop what is unused, and write what is used once in its place."""

from collections import Counter
from itertools import accumulate

from unonnx.codegen.source.code import Code, Size, Var, code, plain_var, walk
from unonnx.codegen.source.statements import (
    Statement,
    all_statements,
    ends_by_passing_on,
    mark_lifetimes,
)

_WIDTH = 76
_DEPTH = 3
_LAYERS_PER_LINE = 2
_NAME_WIDTH = 7
_SIZE_WIDTH = 3


def drop_unused(body: list[Statement]) -> None:
    _drop_unused(body, _uses(body))


def _uses(body: list[Statement]) -> Counter[Var]:
    return Counter(var for statement in all_statements(body) for var in statement.reads())


def tidy(parameters: list[Var], body: list[Statement]) -> None:
    """For a body without unused statements."""
    _inline(body, _uses(body))
    mark_lifetimes(body)
    _reuse_for_loops(body, set(parameters))
    mark_lifetimes(body)


def return_last_call(body: list[Statement]) -> None:
    """Several results of another module need no names only to be passed on."""
    if not ends_by_passing_on(body) or (last := body[-2]).kind != "let":
        return
    if not last.codes[0].gives_array and not any(var.origin for var in last.targets):
        body[-2:] = [Statement("return", codes=last.codes)]


def _drop_unused(body: list[Statement], uses: Counter[Var]) -> None:
    kept = []
    for statement in reversed(body):
        for inner in statement.bodies:
            _drop_unused(inner, uses)
        is_unused = not any(uses[var] or var.is_mutable for var in statement.targets)
        if statement.kind in ("let", "sizes") and is_unused:
            uses.subtract(statement.reads())
        else:
            kept.append(statement)
    body[:] = reversed(kept)


def _stand_in(leaf: object) -> str:
    if isinstance(leaf, str):
        return leaf
    return "x" * (_SIZE_WIDTH if isinstance(leaf, Size) else _NAME_WIDTH)


def _is_readable(line: Code) -> bool:
    """Judged without names and sizes, so that all instances of a class get the same lines."""
    leaves = list(walk(line))
    text = "".join(map(_stand_in, leaves))
    depth = max(accumulate((c == "(") - (c == ")") for c in text), default=0)
    return (
        len(text) <= _WIDTH
        and depth <= _DEPTH
        and text.count("self.") + text.count("self[") <= _LAYERS_PER_LINE
    )


def _inline(body: list[Statement], uses: Counter[Var]) -> None:
    open_lets: dict[Var, Statement] = {}
    gone: set[Statement] = set()
    previous: Statement | None = None
    for statement in body:
        for inner in statement.bodies:
            _inline(inner, uses)
        for line in statement.codes if statement.kind != "sizes" else ():
            reads = [var for var in Statement("do", codes=[line]).reads() if var in open_lets]
            for var in reversed(reads):
                source = open_lets[var]
                is_whole = plain_var(line) is var and len(statement.codes) == 1
                is_named = var.stays and not (is_whole and source is previous)
                # A device or dtype is read from a tensor, which moving it down would keep alive.
                if is_named or (var.hint in ("device", "dtype") and source is not previous):
                    continue
                var.inlined = source.codes[0]
                if is_whole or (_is_readable(line) and _is_readable(_whole(statement))):
                    gone.add(source)
                else:
                    var.inlined = None
        if statement.kind == "let" and len(statement.targets) == 1:
            (var,) = statement.targets
            if plain_var(statement.codes[0]) and not var.is_mutable:  # A mere second name.
                var.inlined = statement.codes[0]
                alias = plain_var(var)
                assert alias
                uses[alias] += uses[var] - 1
                open_lets.pop(alias, None)
                gone.add(statement)
                continue
            if uses[var] == 1 and not var.is_mutable:
                open_lets[var] = statement
        previous = statement
    body[:] = [statement for statement in body if statement not in gone]


def _whole(statement: Statement) -> Code:
    """Many results go on lines of their own; a few share one."""
    codes = statement.codes if len(statement.codes) <= 3 else []
    return code("{}" * len(codes), *codes) if codes else Code()


def _reuse_for_loops(body: list[Statement], own: set[Var]) -> None:
    """A loop may change the variable that it starts from, if nothing reads that one later."""
    kept = []
    for statement in body:
        for inner in statement.bodies:
            _reuse_for_loops(inner, set())
        source = plain_var(statement.codes[0]) if statement.kind == "let" else None
        if source in own and source and source not in statement.live_after:
            (var,) = statement.targets
            source.is_mutable, var.inlined = True, code("{}", source)
            continue
        if statement.kind in ("let", "if"):
            own = own.union(statement.targets)
        kept.append(statement)
    body[:] = kept
    for statement in all_statements(body):
        if statement.kind == "assign":
            statement.targets = [plain_var(var) or var for var in statement.targets]
