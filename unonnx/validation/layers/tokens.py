"""Python or Rust source as the tokens that a formatter leaves alone."""

import ast
import re
from dataclasses import dataclass
from itertools import accumulate, chain

from unonnx.options import Target

Span = tuple[int, int]

_STRING = r'"(?:\\.|[^"\\])*"'
_PATTERNS: dict[Target, re.Pattern[str]] = {
    "pytorch": re.compile(
        rf'''(?P<comment>\#[^\n]*)|""".*?"""|{_STRING}|'(?:\\.|[^'\\\n])*'|\w+|\S''', re.DOTALL
    ),
    # Type arguments are one token, so that their commas and angle brackets mean nothing.
    "burn": re.compile(
        rf"(?P<comment>//[^\n]*|/\*.*?\*/)|{_STRING}|::<[^()=;]*?>(?=\(|::)|::|=>|\w+|\S", re.DOTALL
    ),
}
_DEPTHS = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}
_BEFORE_EXPRESSION = frozenset({"=", "(", "[", "{", "}", ",", ";", "=>", "return"})
_AFTER_EXPRESSION = frozenset(")]},;")
_OPERATORS = frozenset("+-*/%&|^<>!") | {"as"}


@dataclass(frozen=True)
class Token:
    text: str
    start: int
    stop: int


class Source:
    def __init__(self, text: str, target: Target) -> None:
        self.text = text
        found = (m for m in _PATTERNS[target].finditer(text) if not m["comment"])
        self._all = [Token(m[0], m.start(), m.end()) for m in found]
        self._positions = list(self._stable_positions())
        self.tokens = [self._all[at] for at in self._positions]
        self._python_spans = _python_expressions(text) if target == "pytorch" else None

    def _stable_positions(self) -> list[int]:
        """Formatters add and drop commas, and parentheses other than those of a call."""
        positions, is_call = [], []
        for at, token in enumerate(self._all):
            if token.text == "(":
                before = self.text[token.start - 1 : token.start]
                is_call.append(bool(re.fullmatch(r"[\w)\]>!]", before)))
                is_stable = is_call[-1]
            elif token.text == ")":
                is_stable = is_call.pop() if is_call else True
            else:
                is_stable = token.text != ","
            if is_stable:
                positions.append(at)
        return positions

    def line_of(self, offset: int) -> int:
        return self.text.count("\n", 0, offset) + 1

    def expression(self, first: int, last: int, neighbours: tuple[str, str]) -> Span | None:
        """The characters of these stable tokens, if a call can be put around them.

        `neighbours` are the tokens between which the compiler wrote the expression.
        """
        if not 0 <= first <= last < len(self.tokens):
            return None
        start, stop = self._positions[first], self._positions[last] + 1
        depths = list(accumulate(_DEPTHS.get(token.text, 0) for token in self._all[start:stop]))
        missing = max(0, -min(depths))
        if missing > start or any(t.text != "(" for t in self._all[start - missing : start]):
            return None
        depth = depths[-1] + missing
        while depth and stop < len(self._all) and self._all[stop].text in ",)":
            depth -= self._all[stop].text == ")"
            stop += 1
        start -= missing
        span = self._all[start].start, self._all[stop - 1].stop
        if self._python_spans is not None:
            return span if span in self._python_spans else None
        has_same_neighbours = neighbours == self.neighbours(first, last)
        return (
            span if not depth and self._is_rust_operand(start, stop, has_same_neighbours) else None
        )

    def neighbours(self, first: int, last: int) -> tuple[str, str]:
        before, after = self.tokens[max(first - 1, 0) : first], self.tokens[last + 1 : last + 2]
        return "".join(t.text for t in before), "".join(t.text for t in after)

    def _is_rust_operand(self, start: int, stop: int, has_same_neighbours: bool) -> bool:
        texts = [token.text for token in self._all[start:stop]]
        depths = accumulate(_DEPTHS.get(text, 0) for text in texts)
        outermost = {text for text, depth in zip(texts, depths, strict=True) if depth == 0}
        if outermost & {";", ",", "let", "return"} or start == 0 or stop == len(self._all):
            return False
        if texts[0] in (".", "::") or texts[-1] in _OPERATORS:
            return False
        before, after = self._all[start - 1].text, self._all[stop].text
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
