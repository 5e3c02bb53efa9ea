"""Group what a module's constructor builds into fields."""

from collections import Counter
from collections.abc import Callable, Container, Hashable
from itertools import groupby

from unonnx.codegen.emit.program import Field, Member
from unonnx.codegen.source.code import Size, code
from unonnx.codegen.source.names import spellings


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
        _address(entry)
    return fields


def _address(entry: Field) -> None:
    """Tell the members how the weights file and the code reach them."""
    template = {"one": "{}", "list": "{}[{}]", "dict": '{}["{}"]'}[entry.form]
    for position, member in enumerate(entry.members):
        key = position if entry.form == "list" else member.index
        member.path = entry.name if entry.form == "one" else f"{entry.name}.{key}"
        member.access.become(code(template, entry.name, key or 0))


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
