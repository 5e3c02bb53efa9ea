"""What both targets need to group the things that a constructor builds into fields."""

from collections import Counter
from collections.abc import Hashable, Iterable
from itertools import groupby

from unonnx.codegen.emit.program import Member
from unonnx.codegen.source.code import Size

FEW_ITEMS = 4


def grouped(members: Iterable[Member]) -> list[list[Member]]:
    """The items of each list together and in order, and every other member alone."""
    groups: dict[Hashable, list[Member]] = {}
    seen: Counter[Hashable] = Counter()
    for member in members:
        # Each branch of an `if` may bring a list of the same name.
        place = member.place
        seen[place.parts] += 1
        key = member if place.index is None else (place.parts[:-1], seen[place.parts])
        groups.setdefault(key, []).append(member)
    return [sorted(group, key=lambda member: member.place.index or 0) for group in groups.values()]


def is_short_mix(items: list[Member]) -> bool:
    """A few numbered parts, with layers among them, read best part by part."""
    is_mixed = not items[0].place.name or len({member.type for member in items}) > 1
    is_short = len(items) <= FEW_ITEMS and not all(member.child for member in items)
    return (is_mixed and is_short) or any(member.condition for member in items)


def runs_of(members: list[Member]) -> list[tuple[Member, Size]]:
    runs = [list(items) for _, items in groupby(members, Member.recipe)]
    return [(run[0], Size(len(run), "depth")) for run in runs]
