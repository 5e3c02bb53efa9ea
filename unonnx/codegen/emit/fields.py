"""What a module's constructor builds, and how that is grouped into fields."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Hashable
from dataclasses import dataclass, field
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

from unonnx.codegen.ir.graph import Node, Value
from unonnx.codegen.source.code import Code, Size, walk
from unonnx.codegen.source.names import spellings

if TYPE_CHECKING:
    from unonnx.codegen.emit.instances import Instance


class Stored(NamedTuple):
    """A tensor of the weights file."""

    value: Value
    is_transposed: bool = False


def stored_size(weight: Value, axis: int, hint: str, times: int = 1) -> Size:
    """A size of a weight, as an argument of its layer."""
    size = weight.shape[axis]
    assert isinstance(size, int)
    return Size(size * times, hint)


@dataclass(eq=False)
class Member:
    """A layer, a tensor or another module. With an `index`, it is an item of the list `name`."""

    name: str
    index: int | None
    annotation: str
    build: Code
    # By what follows the member's own path in the weights file.
    tensors: dict[str, Stored] = field(default_factory=dict)
    child: Instance | None = None
    # For a layer, the first node that runs it.
    node: Node | None = None
    # How the module's code reaches it, and where the file has it. Both are set by the layout.
    access: Code = field(default_factory=Code)
    path: str = ""
    # Its list is called as a whole.
    is_chained: bool = False

    @property
    def type(self) -> Hashable:
        return self.child.kind if self.child else self.annotation

    def recipe(self) -> Hashable:
        """Equal for members that one expression builds."""
        if self.child:
            return self.child.kind, self.child.sizes
        return tuple(leaf.value if isinstance(leaf, Size) else leaf for leaf in walk(self.build))


@dataclass(eq=False)
class Field:
    name: str
    members: list[Member]
    # "one"; "list", indexed from 0; or "dict", keyed by the members' own indices.
    form: str
    # The list's items as (first of several alike, how many).
    runs: list[tuple[Member, Size]] = field(default_factory=list)


def lay_out(members: list[Member], reserved: Container[str], mixes_types: bool) -> list[Field]:
    """`mixes_types` says whether one list of the target can hold different types."""
    groups: dict[Hashable, list[Member]] = {}
    seen: Counter[Hashable] = Counter()
    for member in members:
        # Each branch of an `if` may bring a list of the same name.
        seen[member.name, member.index] += 1
        key = member if member.index is None else (member.name, seen[member.name, member.index])
        groups.setdefault(key, []).append(member)
    fields: list[Field] = []
    for group in groups.values():
        group.sort(key=lambda member: member.index or 0)
        if group[0].index is None:
            fields.append(Field(group[0].name, group, "one"))
        elif mixes_types:
            is_dense = [member.index for member in group] == list(range(len(group)))
            fields.append(Field(group[0].name, group, "list" if is_dense else "dict"))
        else:
            fields += _split_by_type(group)
    taken: set[str] = set()
    # Each name goes on from where it was, or many fields of one name would take quadratic time.
    unused = {entry.name: spellings(entry.name, reserved) for entry in fields}
    for entry in fields:
        entry.name = next(name for name in unused[entry.name] if name not in taken)
        taken.add(entry.name)
        entry.runs = _runs(entry.members, Member.recipe) if entry.form == "list" else []
    return fields


def _split_by_type(members: list[Member]) -> list[Field]:
    def key(item: tuple[int, Member]) -> Hashable:
        return item[1].type, (item[1].index or 0) - item[0]

    segments = [[m for _, m in items] for _, items in groupby(enumerate(members), key)]
    is_only = sum(len(segment) > 1 for segment in segments) == 1
    fields = []
    for segment in segments:
        name, index = segment[0].name, segment[0].index
        if len(segment) == 1:
            fields.append(Field(f"{name}_{index}", segment, "one"))
        else:
            fields.append(Field(name if is_only else f"{name}_from_{index}", segment, "list"))
    return fields


def _runs(members: list[Member], key: Callable[[Member], Hashable]) -> list[tuple[Member, Size]]:
    runs = [list(items) for _, items in groupby(members, key)]
    return [(run[0], Size(len(run), "depth")) for run in runs]
