"""Python or Rust source as the tokens that a formatter leaves alone, and two texts lined up."""

import re
from bisect import bisect_left
from difflib import SequenceMatcher
from itertools import accumulate
from typing import Literal

from unonnx.codegen.source.marks import Span

Language = Literal["python", "rust"]

_STRING = r'"(?:\\.|[^"\\])*"'
_PATTERNS: dict[Language, re.Pattern[str]] = {
    "python": re.compile(
        rf'''(?P<skipped>\#[^\n]*)|""".*?"""|{_STRING}|'(?:\\.|[^'\\\n])*'|\w+|\S''', re.DOTALL
    ),
    # rustfmt sorts imports. Type arguments are one token, so that their commas mean nothing.
    "rust": re.compile(
        r"(?P<skipped>//[^\n]*|/\*.*?\*/|^use [^;]*;)"
        rf"|{_STRING}|::<[^()=;]*?>(?=\(|::)|::|=>|\w+|\S",
        re.DOTALL | re.MULTILINE,
    ),
}
_BEFORE_CALL = re.compile(r"[\w)\]>!]")
DEPTHS = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}
# An exact comparison takes quadratic time.
_MAX_EXACT_TOKENS = 4000


class Tokens:
    """Methods count the stable tokens, which `stable` lists. `all` has the others too."""

    def __init__(self, text: str, language: Language) -> None:
        found = [m for m in _PATTERNS[language].finditer(text) if not m.lastgroup]
        self.text, self.all = text, [match[0] for match in found]
        self._offsets = [match.start() for match in found]
        self._positions = self._stable_positions()
        self.stable = [self.all[at] for at in self._positions]
        self._newlines = [match.start() for match in re.finditer("\n", text)]

    def _stable_positions(self) -> list[int]:
        """Formatters add and drop commas, a closure's braces, and parentheses but for a call's."""
        positions, opened = [], []
        for at, token in enumerate(self.all):
            if token == "(":
                offset = self._offsets[at]
                opened.append(is_stable := bool(_BEFORE_CALL.match(self.text[offset - 1 : offset])))
            elif token == "{":
                opened.append(is_stable := self.all[at - 1] != "|")
            elif token in (")", "}"):
                is_stable = opened.pop() if opened else True
            else:
                is_stable = token != ","
            if is_stable:
                positions.append(at)
        return positions

    def within(self, span: Span) -> tuple[int, int]:
        """The first and the last token that start among these characters."""
        start, stop = (bisect_left(self._positions, bisect_left(self._offsets, at)) for at in span)
        return start, stop - 1

    def start_of(self, token: int) -> int:
        return self._offsets[self._positions[token]]

    def line_of(self, offset: int) -> int:
        return bisect_left(self._newlines, offset) + 1

    def bracketed(self, first: int, last: int) -> range:
        """These tokens among `all`, with the parentheses beside them that they leave unpaired."""
        start, stop = self._positions[first], self._positions[last] + 1
        depths = list(accumulate(DEPTHS.get(token, 0) for token in self.all[start:stop]))
        depth, unopened = depths[-1], -min(depths)
        while unopened > 0 and start and self.all[start - 1] == "(":
            start, depth, unopened = start - 1, depth + 1, unopened - 1
        while depth > 0 and stop < len(self.all) and self.all[stop] in (",", ")"):
            depth -= self.all[stop] == ")"
            stop += 1
        return range(start, stop)

    def characters(self, among_all: range) -> Span:
        last = among_all[-1]
        return self._offsets[among_all[0]], self._offsets[last] + len(self.all[last])


class Alignment:
    """Where the tokens of a text are after it has been formatted or edited."""

    def __init__(self, old: Tokens, new: Tokens) -> None:
        self._kept = _kept_tokens(old.stable, new.stable)
        self._anchors, self._count = sorted(self._kept), len(new.stable)
        self.share_kept = len(self._kept) / max(len(old.stable), 1)

    def gap(self, first: int, last: int) -> tuple[int, int]:
        """The new tokens between the nearest ones that survive around these old ones."""
        anchors = self._anchors
        before, after = bisect_left(anchors, first) - 1, bisect_left(anchors, last + 1)
        return (
            self._kept[anchors[before]] + 1 if before >= 0 else 0,
            self._kept[anchors[after]] - 1 if after < len(anchors) else self._count - 1,
        )

    def follow(self, first: int, last: int) -> tuple[int, int]:
        """Where these old tokens went. An end that is gone is taken from the `gap`."""
        wide_first, wide_last = self.gap(first, last)
        return self._kept.get(first, wide_first), self._kept.get(last, wide_last)


def _kept_tokens(old: list[str], new: list[str]) -> dict[int, int]:
    """For each old token that survives, its new position."""
    head = _common_start(old, new)
    tail = _common_start(old[head:][::-1], new[head:][::-1])
    middles = old[head : len(old) - tail], new[head : len(new) - tail]
    matcher = SequenceMatcher(None, *middles, autojunk=len(middles[0]) > _MAX_EXACT_TOKENS)
    blocks = [(head + a, head + b, size) for a, b, size in matcher.get_matching_blocks()]
    blocks += [(0, 0, head), (len(old) - tail, len(new) - tail, tail)]
    return {a + step: b + step for a, b, size in blocks for step in range(size)}


def _common_start(one: list[str], other: list[str]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((at for at, (a, b) in pairs if a != b), min(len(one), len(other)))
