"""Marks that a printer puts around parts of its text, to learn where they end up."""

import re
from typing import TypeAlias

# Of characters: the first, and the one after the last.
Span: TypeAlias = tuple[int, int]

# No source holds these characters, since a model's text reaches it only escaped.
_MARK = re.compile(r"\x01([^\x02]*)\x02|\x03")


def marked(label: str, text: str) -> str:
    """Marks may nest. An empty label leaves the text as it is."""
    return f"\x01{label}\x02{text}\x03" if label else text


def unmarked(text: str) -> str:
    return _MARK.sub("", text)


def marked_spans(text: str) -> dict[str, Span]:
    """Where each label's text lies once the marks are gone."""
    spans, opened, removed = {}, [], 0
    for found in _MARK.finditer(text):
        if found[1]:
            opened.append((found[1], found.start() - removed))
        else:
            label, start = opened.pop()
            spans[label] = start, found.start() - removed
        removed += len(found[0])
    return spans
