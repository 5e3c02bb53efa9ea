"""Which stretches of a source are expressions that a call can be put around."""

import ast
from itertools import accumulate, chain

from unonnx.codegen.source.marks import Span
from unonnx.codegen.source.tokens import DEPTHS, Language, Tokens

_BEFORE_EXPRESSION = frozenset({"=", "(", "[", "{", "}", ",", ";", "=>", "return"})
_AFTER_EXPRESSION = frozenset(")]},;")
_OPERATORS = frozenset("+-*/%&|^<>!") | {"as"}


class Expressions:
    def __init__(self, tokens: Tokens, language: Language) -> None:
        self._tokens = tokens
        self._python_spans = _python_expressions(tokens.text) if language == "python" else None

    def between(self, first: int, last: int, written_between: tuple[str, str]) -> Span | None:
        """The characters from one stable token to another, if they are an expression.

        `written_between` are the neighbours that the compiler gave the expression.
        """
        if not 0 <= first <= last < len(self._tokens.stable):
            return None
        extent = self._tokens.bracketed(first, last)
        span = self._tokens.characters(extent)
        if self._python_spans is not None:
            return span if span in self._python_spans else None
        has_same_neighbours = written_between == neighbours(self._tokens, first, last)
        return span if _is_rust_operand(self._tokens.all, extent, has_same_neighbours) else None


def neighbours(tokens: Tokens, first: int, last: int) -> tuple[str, str]:
    before, after = tokens.stable[max(first - 1, 0) : first], tokens.stable[last + 1 : last + 2]
    return "".join(before), "".join(after)


def _is_rust_operand(tokens: list[str], extent: range, has_same_neighbours: bool) -> bool:
    texts = tokens[extent.start : extent.stop]
    depths = list(accumulate(DEPTHS.get(text, 0) for text in texts))
    if depths[-1] or min(depths) < 0 or extent.start == 0 or extent.stop == len(tokens):
        return False
    outermost = {text for text, depth in zip(texts, depths, strict=True) if depth == 0}
    if (
        outermost & {";", ",", "let", "return"}
        or texts[0] in (".", "::")
        or texts[-1] in _OPERATORS
    ):
        return False
    before, after = tokens[extent.start - 1], tokens[extent.stop]
    if not outermost & _OPERATORS:
        return before not in (".", "::") and after not in ("(", "::")
    # Part of a longer formula is safe to wrap only where the compiler put it.
    is_whole = before in _BEFORE_EXPRESSION and after in _AFTER_EXPRESSION
    return is_whole or (has_same_neighbours and after != ".")


def _python_expressions(text: str) -> set[Span]:
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError):
        return set()
    lines = text.split("\n")
    starts = list(accumulate(chain([0], (len(line) + 1 for line in lines))))

    def offset(line: int, column: int) -> int:
        return starts[line - 1] + len(lines[line - 1].encode()[:column].decode())

    return {
        (offset(node.lineno, node.col_offset), offset(node.end_lineno, node.end_col_offset))
        for node in ast.walk(tree)
        if isinstance(node, ast.expr) and not isinstance(node, ast.Starred | ast.Slice)
        if not isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)
        if node.end_lineno and node.end_col_offset is not None
    }
