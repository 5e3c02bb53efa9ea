"""Finds the compiler's marks in the delivered source, which may have been edited since."""

import re
from bisect import bisect_left
from dataclasses import dataclass
from difflib import SequenceMatcher

from unonnx.codegen.emit.tracing import CLOSE, MIDDLE, OPEN
from unonnx.options import Target
from unonnx.validation.layers.tokens import Source, Span

# With less of the generated source left than this, what still lines up does so by chance.
_MIN_SHARE_KEPT = 0.6
# An exact comparison takes quadratic time.
_MAX_EXACT_TOKENS = 4000
_CALLS: dict[Target, str] = {
    "pytorch": "unonnx_probes.leave(unonnx_probes.enter({}), ",
    "burn": "crate::unonnx_probes::leave(crate::unonnx_probes::enter({}), ",
}


@dataclass(frozen=True)
class Site:
    line: int
    span: Span | None
    """None when an edit has left no expression to probe there."""


def find_sites(marked: str, delivered: str, target: Target) -> dict[int, Site]:
    text, spans = _without_marks(marked)
    old, new = Source(text, target), Source(delivered, target)
    kept = _kept_tokens([t.text for t in old.tokens], [t.text for t in new.tokens])
    if len(kept) < _MIN_SHARE_KEPT * len(old.tokens):
        return {}
    starts, anchors = [token.start for token in old.tokens], sorted(kept)
    sites: dict[int, Site] = {}
    for mark, (start, stop) in spans.items():
        first, last = bisect_left(starts, start), bisect_left(starts, stop) - 1
        # Whatever now lies between the nearest surviving tokens outside the expression.
        before, after = bisect_left(anchors, first) - 1, bisect_left(anchors, last + 1)
        wide_first = kept[anchors[before]] + 1 if before >= 0 else 0
        wide_last = kept[anchors[after]] - 1 if after < len(anchors) else len(new.tokens) - 1
        # The wide ends come first, so that a factor added to an expression counts as part of it.
        candidates = (
            new.expression(one, other, old.neighbours(first, last))
            for one in (wide_first, kept.get(first, wide_first))
            for other in (wide_last, kept.get(last, wide_last))
        )
        span = next(filter(None, candidates), None)
        if span and not _is_nested_properly(span, sites):
            span = None
        nearest = new.tokens[min(kept.get(first, wide_first), len(new.tokens) - 1)]
        sites[mark] = Site(new.line_of(span[0] if span else nearest.start), span)
    return sites


def with_probes(delivered: str, sites: dict[int, Site], target: Target) -> str:
    """The source with a call around each site. Every line keeps its number."""
    insertions = []
    for mark, site in sites.items():
        if site.span:
            start, stop = site.span
            insertions += [(start, 1, -stop, _CALLS[target].format(mark)), (stop, 0, 0, ")")]
    parts, done = [], 0
    for offset, _, _, text in sorted(insertions):
        parts += [delivered[done:offset], text]
        done = offset
    return "".join(parts) + delivered[done:]


def _without_marks(marked: str) -> tuple[str, dict[int, Span]]:
    """The spans come with inner ones first."""
    pattern = re.compile(rf"{OPEN}(\d+){MIDDLE}|{CLOSE}")
    spans, opened, removed = {}, [], 0
    for found in pattern.finditer(marked):
        if found[1]:
            opened.append((int(found[1]), found.start() - removed))
        else:
            mark, start = opened.pop()
            spans[mark] = start, found.start() - removed
        removed += len(found[0])
    return pattern.sub("", marked), spans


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


def _is_nested_properly(span: Span, sites: dict[int, Site]) -> bool:
    others = (site.span for site in sites.values() if site.span)
    return not any(a < span[0] < b < span[1] or span[0] < a < span[1] < b for a, b in others)
