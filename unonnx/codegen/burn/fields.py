"""A struct's fields. They are flat, and a Vec holds one type."""

from collections.abc import Hashable, Set
from itertools import groupby

from unonnx.codegen.burn.syntax import RESERVED_FIELDS
from unonnx.codegen.emit.fields import grouped, is_short_mix, runs_of
from unonnx.codegen.emit.program import Field, Member
from unonnx.codegen.ir.scopes import Scope
from unonnx.codegen.source.code import code
from unonnx.codegen.source.names import snake_case, spellings


def lay_out(members: list[Member], _guests: Set[Scope]) -> list[Field]:
    fields: list[Field] = []
    for group in grouped(members):
        place = group[0].place
        name = snake_case(
            "_".join([*place.within, place.name]), "layer" if place.name else "layers"
        )
        fields += (
            [Field(name, group, "one")] if place.index is None else _split_by_type(name, group)
        )
    taken: set[str] = set()
    # Each name goes on from where it was, or many fields of one name would take quadratic time.
    unused = {entry.name: spellings(entry.name, RESERVED_FIELDS) for entry in fields}
    for entry in sorted(fields, key=lambda entry: not entry.members[0].place.is_exact):
        entry.name = next(name for name in unused[entry.name] if name not in taken)
        taken.add(entry.name)
        entry.access, is_list = f".{entry.name}", entry.form == "list"
        entry.runs = runs_of(entry.members) if is_list else []
        for position, member in enumerate(entry.members):
            member.path = f"{entry.name}.{position}" if is_list else entry.name
            member.access.become(code("{}", entry.access + f"[{position}]" * is_list))
    return fields


def _split_by_type(name: str, members: list[Member]) -> list[Field]:
    def key(item: tuple[int, Member]) -> Hashable:
        return item[1].type, (item[1].place.index or 0) - item[0]

    segments = [[m for _, m in items] for _, items in groupby(enumerate(members), key)]
    if is_short_mix(members):
        segments = [[member] for member in members]
    is_only = sum(len(segment) > 1 or segment[0].is_looped for segment in segments) == 1
    fields = []
    for segment in segments:
        index = segment[0].place.index
        if len(segment) == 1 and not segment[0].is_looped:
            fields.append(Field(f"{name}_{index}", segment, "one"))
        else:
            fields.append(Field(name if is_only else f"{name}_from_{index}", segment, "list"))
    return fields
