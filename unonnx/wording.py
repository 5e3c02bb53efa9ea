"""Phrases that messages of every layer share."""

from collections.abc import Iterable


def some_of(items: Iterable[str], most: int, separator: str = ", ") -> str:
    """The first few, and how many more there are."""
    listed = list(items)
    more = f" and {len(listed) - most} more" if len(listed) > most else ""
    return separator.join(listed[:most]) + more
