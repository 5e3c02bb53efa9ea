"""Python or Rust source as the tokens that a formatter leaves alone, and two texts lined up."""

import re
import sys
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from difflib import Match, SequenceMatcher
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
        self.text = text
        # A large model has a million tokens, so they are kept compactly.
        self.all: list[str] = []
        self._offsets = array("q")
        for match in _PATTERNS[language].finditer(text):
            if not match.lastgroup:
                self.all.append(sys.intern(match[0]))
                self._offsets.append(match.start())
        self._positions = array("q", self._stable_positions())
        self.stable = [self.all[at] for at in self._positions]
        self._newlines = [match.start() for match in re.finditer("\n", text)]

    def _stable_positions(self) -> Iterator[int]:
        """Formatters add and drop commas, a closure's braces, and parentheses but for a call's."""
        opened = []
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
                yield at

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
        self._runs, self._count = _kept_runs(old.stable, new.stable), len(new.stable)
        self._starts = [run.a for run in self._runs]
        self.share_kept = sum(run.size for run in self._runs) / max(len(old.stable), 1)

    def gap(self, first: int, last: int) -> tuple[int, int]:
        """The new tokens between the nearest ones that survive around these old ones."""
        return self._up_to(first - 1)[1] + 1, self._from(last + 1)[1] - 1

    def follow(self, first: int, last: int) -> tuple[int, int]:
        """Where these old tokens went. An end that is gone is taken from the `gap`."""
        (old_first, new_first), (old_last, new_last) = self._up_to(first), self._from(last)
        return new_first + (old_first != first), new_last - (old_last != last)

    def _up_to(self, token: int) -> tuple[int | None, int]:
        """The last survivor up to an old token: its old and its new position."""
        if (at := bisect_right(self._starts, token) - 1) < 0:
            return None, -1
        old, new, size = self._runs[at]
        step = min(token - old, size - 1)
        return old + step, new + step

    def _from(self, token: int) -> tuple[int | None, int]:
        """The first survivor from an old token on."""
        if (found := self._up_to(token))[0] == token:
            return found
        at = bisect_right(self._starts, token)
        return self._runs[at][:2] if at < len(self._runs) else (None, self._count)


def _kept_runs(old: list[str], new: list[str]) -> list[Match]:
    """The stretches that both have, in order: where each starts in either, and its length."""
    head = _common_start(old, new)
    tail = _common_start(old[head:][::-1], new[head:][::-1])
    middles = old[head : len(old) - tail], new[head : len(new) - tail]
    matcher = SequenceMatcher(None, *middles, autojunk=len(middles[0]) > _MAX_EXACT_TOKENS)
    runs = [Match(head + a, head + b, size) for a, b, size in matcher.get_matching_blocks()]
    runs = [Match(0, 0, head), *runs, Match(len(old) - tail, len(new) - tail, tail)]
    return [run for run in runs if run.size]


def _common_start(one: list[str], other: list[str]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((at for at, (a, b) in pairs if a != b), min(len(one), len(other)))
