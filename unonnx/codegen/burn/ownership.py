"""Rust moves what it passes. Clone a tensor while a later use remains, and move it at the last."""

from collections import Counter

from unonnx.codegen.emit.code import Var, render
from unonnx.codegen.emit.statements import Statement


def render_owned(statement: Statement) -> list[str]:
    """The statement's expressions as text."""
    remaining = Counter(statement.reads())

    def use(var: Var, only_borrows: bool) -> str:
        remaining[var] -= 1
        is_needed = remaining[var] > 0 or var in statement.live_after_codes
        return f"{var.name}.clone()" if var.value and is_needed and not only_borrows else var.name

    return [render(expression, use) for expression in statement.codes]
