"""Rust moves what it passes. Clone a tensor while a later use remains, and move it at the last."""

from collections import Counter

from unonnx.codegen.source.code import Var, render, walk
from unonnx.codegen.source.statements import Statement, all_statements


def render_owned(statement: Statement) -> list[str]:
    """The statement's expressions as text."""
    remaining = Counter(statement.reads())

    def use(var: Var, only_borrows: bool) -> str:
        remaining[var] -= 1
        is_needed = remaining[var] > 0 or var in statement.live_after_codes
        return f"{var.name}.clone()" if var.value and is_needed and not only_borrows else var.name

    return [render(expression, use) for expression in statement.codes]


def never_moved(body: list[Statement]) -> set[Var]:
    """The variables that are never changed, moved or cloned whole."""
    statements = list(all_statements(body))
    leaves = (leaf for statement in statements for code in statement.codes for leaf in walk(code))
    declared = {var for statement in statements for var in statement.targets if not var.is_mutable}
    return declared - {leaf for leaf in leaves if isinstance(leaf, Var)}
