"""Finds the regions of a source map in the delivered source, which may have been edited since."""

from bisect import bisect_left, insort
from dataclasses import dataclass

from unonnx.codegen.source.marks import Span
from unonnx.codegen.source.source_map import Region, SourceMap
from unonnx.codegen.source.tokens import Alignment, Language, Tokens
from unonnx.validation.layers.expressions import Expressions, neighbours

# With less of the generated source left than this, what still lines up does so by chance.
_MIN_SHARE_KEPT = 0.6
_CALLS: dict[Language, str] = {
    "python": "unonnx_probes.leave(unonnx_probes.enter({}), ",
    "rust": "crate::unonnx_probes::leave(crate::unonnx_probes::enter({}), ",
}


@dataclass(frozen=True)
class Site:
    line: int
    span: Span | None
    """None when an edit has left no expression to probe there."""


class EditedSource:
    def __init__(self, source_map: SourceMap, delivered: str) -> None:
        self._map = source_map
        self._old = Tokens(source_map.text, source_map.language)
        self._new = Tokens(delivered, source_map.language)
        self._alignment = Alignment(self._old, self._new)
        self.is_recognised = self._alignment.share_kept >= _MIN_SHARE_KEPT

    def line_of(self, region: Region) -> int:
        """Where it starts now, or else where it would."""
        first, _ = self._alignment.follow(*self._old.within((region.start, region.stop)))
        return self._new.line_of(self._new.start_of(min(first, len(self._new.stable) - 1)))

    def sites(self) -> list[Site]:
        """One for each of the map's expressions."""
        expressions, taken = Expressions(self._new, self._map.language), _NestedSpans()
        sites = []
        for region in self._map.expressions:
            first, last = self._old.within((region.start, region.stop))
            wide, narrow = self._alignment.gap(first, last), self._alignment.follow(first, last)
            # The wide ends come first, so that a factor added to an expression is part of it.
            candidates = (
                expressions.between(one, other, neighbours(self._old, first, last))
                for one in (wide[0], narrow[0])
                for other in (wide[1], narrow[1])
            )
            span = next(filter(None, candidates), None)
            if span and taken.admit(span):
                sites.append(Site(self._new.line_of(span[0]), span))
            else:
                sites.append(Site(self.line_of(region), None))
        return sites


class _NestedSpans:
    """Spans of which none lies partly inside another."""

    def __init__(self) -> None:
        # Each end of each span, with the span.
        self._ends: list[tuple[int, Span]] = []

    def admit(self, span: Span) -> bool:
        start, stop = span
        inside = self._ends[
            bisect_left(self._ends, (start + 1,)) : bisect_left(self._ends, (stop,))
        ]
        if any(other[0] < start or other[1] > stop for _, other in inside):
            return False
        for end in span:
            insort(self._ends, (end, span))
        return True


def with_probes(delivered: str, sites: list[Site], language: Language) -> str:
    """The source with a call around each site. Every line keeps its number."""
    insertions = []
    for mark, site in enumerate(sites):
        if site.span:
            start, stop = site.span
            insertions += [(start, 1, -stop, _CALLS[language].format(mark)), (stop, 0, 0, ")")]
    parts, done = [], 0
    for offset, _, _, text in sorted(insertions):
        parts += [delivered[done:offset], text]
        done = offset
    return "".join(parts) + delivered[done:]
