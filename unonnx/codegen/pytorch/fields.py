"""A class's fields, laid out so that `state_dict` has the weights' own paths as its keys."""

import keyword
import re
from collections.abc import Iterator, Set
from dataclasses import replace
from itertools import starmap
from typing import NamedTuple, TypeAlias

from unonnx.codegen.emit.fields import grouped, is_short_mix, runs_of
from unonnx.codegen.emit.mapping import defined_as
from unonnx.codegen.emit.program import Field, Form, Instance, Kind, Member
from unonnx.codegen.ir.scopes import Scope
from unonnx.codegen.pytorch.syntax import RESERVED_FIELDS
from unonnx.codegen.source.code import Size, code, text_of
from unonnx.codegen.source.names import identifier, spellings
from unonnx.codegen.structure.places import Place

_Path: TypeAlias = tuple[str, ...]

# Two leading underscores would be mangled inside a class.
_ATTRIBUTE = re.compile(r"(?!__)[A-Za-z_][A-Za-z0-9_]*")
_PRIVATE = ("_buffers", "_modules", "_parameters", "_apply", "_call_impl", "_version")
# No module can have a child of these names. A keyword needs only another way to reach it.
_TAKEN_BY_MODULES = (RESERVED_FIELDS | {*_PRIVATE}) - {*keyword.kwlist}
_TAKEN_BY_DICTS = {"clear", "items", "keys", "pop", "update", "values"}
_TENSORS = {"nn.Parameter": "parameter", "nn.Buffer": "buffer"}
OWN_SEQUENCE = "super().forward"
_FORMS: dict[str, Form] = {
    "nn.ModuleList": "list",
    "nn.Sequential": "list",
    "nn.ModuleDict": "dict",
}
_INDEXED = {"list": "[{}]", "dict": '["{}"]'}


class _Owner(NamedTuple):
    """An object that fields are set on: how code reaches it after `self`, its key, its form."""

    access: str
    key: str
    form: Form


def lay_out(members: list[Member], guests: Set[Scope]) -> list[Field]:
    """`guests` are the paths in here that the constructor of a module above will fill."""
    return _Layout(members, guests).fields


class _Layout:
    def __init__(self, members: list[Member], guests: Set[Scope]) -> None:
        exact = {*guests, *(member.place.parts for member in members if member.place.is_exact)}
        self.claimed = {path[:end] for path in exact for end in range(1, len(path) + 1)}
        # The paths with something below them that isn't an item of a list.
        self.branching = {path[:-1] for path in self.claimed if not path[-1].isdecimal()}
        self.numbered = {path[:-1] for path in self.claimed if path[-1].isdecimal()}
        self.fields: list[Field] = []
        self.owners: dict[_Path, _Owner] = {}
        self.taken: set[_Path] = set()
        self.unused: dict[str, Iterator[str]] = {}
        groups = self._named(members)
        is_only = list(groups) == [()] and not guests and bool(members[1:] or members[0].child)
        self.is_list = is_only and self._is_dense((), groups[()])
        is_dict = (() in groups or () in self.numbered) and self._may_be_dict(())
        self.owners[()] = _Owner("", "", "list" if self.is_list else "dict" if is_dict else "one")
        self.pending = dict(groups)
        for path in groups:
            self._add(path)

    def _named(self, members: list[Member]) -> dict[_Path, list[Member]]:
        """Each group by its path, in the order of use. Exact places choose first."""
        ranked = sorted(members, key=lambda member: not member.place.is_exact)
        paths = {}
        for group in grouped(ranked):
            paths[path := self._free_path(group)] = group
            self.taken.add(path)
        order = {member: at for at, member in enumerate(members)}
        return dict(sorted(paths.items(), key=lambda item: min(map(order.__getitem__, item[1]))))

    def _free_path(self, group: list[Member]) -> _Path:
        place = group[0].place
        path = place.parts if place.index is None else place.parts[:-1]
        is_squatting = any(not m.place.is_exact and m.place.parts in self.claimed for m in group)
        is_kept = any(member.place.is_exact for member in group) or not path
        if is_kept and not is_squatting and path not in self.taken:
            return path
        if is_kept and path not in self.taken and (exact := [m for m in group if m.place.is_exact]):
            return self._without_squatters(path, group, exact)
        name = identifier("_".join(path), "layer" if path else "layers")
        # Each name goes on from where it was, or many fields of one name would take quadratic time.
        names = self.unused.setdefault(name, spellings(name, RESERVED_FIELDS))
        return next((n,) for n in names if (n,) not in self.taken and (n,) not in self.claimed)

    def _without_squatters(self, path: _Path, group: list[Member], exact: list[Member]) -> _Path:
        """Items that only have a scope move to the end of a list where a weight has their index."""
        used = [int(p[-1]) for p in self.claimed if p[:-1] == path and p[-1].isdecimal()]
        last = max(*used, *(member.place.index or 0 for member in group))
        for member in group:
            if member not in exact and member.place.parts in self.claimed:
                last += 1
                member.place = Place(member.place.name, last, within=member.place.within)
        group.sort(key=lambda member: member.place.index or 0)
        return path

    def _is_dense(self, path: _Path, group: list[Member]) -> bool:
        """Whether the group is all of a list, from 0 on."""
        is_full = [member.place.index for member in group] == list(range(len(group)))
        has_more = path in self.branching or any(
            other[:-1] == path and not (other[-1].isdecimal() and int(other[-1]) < len(group))
            for other in (self.claimed if path in self.numbered else ())
        )
        tensors = {member.annotation for member in group if member.annotation in _TENSORS}
        is_mixed = bool(tensors) and (not path or {m.annotation for m in group} != {"nn.Parameter"})
        return is_full and not has_more and not is_mixed

    def _may_be_dict(self, path: _Path) -> bool:
        """A dict's methods would hide the parts of their names."""
        hidden = {(*path, name) for name in _TAKEN_BY_DICTS}
        return hidden.isdisjoint(self.claimed) and hidden.isdisjoint(self.taken)

    def _add(self, path: _Path) -> None:
        group = self.pending.pop(path, None)
        if group is None:
            return
        if group[0].place.index is None:
            self._set(path, group, "one")
        elif not path and self.is_list:
            runs = [(m, Size(1, "depth")) for m in group] if is_short_mix(group) else runs_of(group)
            self.fields.append(Field("", group, "list", runs))
            self._address(group, self.owners[()])
        elif path and self._is_dense(path, group):
            self._set(path, group, "list")
        elif path and self._may_be_dict(path) and all(m.annotation not in _TENSORS for m in group):
            self._set(path, group, "dict")
        else:
            for member in group:
                self._set((*path, str(member.place.index)), [member], "one")

    def _set(self, path: _Path, group: list[Member], form: Form) -> None:
        owner, name = self._owner(path[:-1]), path[-1]
        if name in _TAKEN_BY_MODULES:
            names = (f"{name}{'_' * count}" for count in range(1, len(self.claimed) + 2))
            name = next(n for n in names if (*path[:-1], n) not in self.claimed)
        what = _TENSORS.get(group[0].annotation, "submodule") if form == "one" else "submodule"
        step, setter = _step(owner.form, name, what)
        made = _Owner(owner.access + step, f"{owner.key}{name}.", form)
        entry = Field(made.key[:-1], group, form, runs_of(group) if form == "list" else [])
        entry.access, entry.setter = made.access, owner.access + setter
        self.fields.append(entry)
        if form == "one":
            group[0].path = entry.name
            group[0].access.become(code("{}", made.access))
            self.owners[path] = made._replace(form=_form_of(group[0]))
            self._enter(path, group[0])
        else:
            self.owners[path] = made
            self._address(group, made, path)

    def _address(self, group: list[Member], owner: _Owner, path: _Path = ()) -> None:
        for member in group:
            index = str(member.place.index)
            access = owner.access + _INDEXED[owner.form].format(index)
            member.path = owner.key + index
            member.access.become(code("{}", access))
            self.owners[*path, index] = _Owner(access, f"{member.path}.", _form_of(member))
            self._enter((*path, index), member)

    def _enter(self, path: _Path, member: Member) -> None:
        """Learn the way through a child, as far as places in here lead through it."""
        for entry in member.child.fields if member.child else ():
            outer = self.owners[path]
            inner = (*path, *filter(None, entry.name.split(".")))
            if inner not in self.claimed:
                continue
            key = f"{outer.key}{entry.name}." if entry.name else outer.key
            if entry.form != "one":
                self.owners[inner] = _Owner(outer.access + entry.access, key, entry.form)
            for item in entry.members:
                below = (*path, *item.path.split("."))
                if below in self.claimed:
                    access = outer.access + text_of(item.access)
                    self.owners[below] = _Owner(access, f"{outer.key}{item.path}.", _form_of(item))
                    self._enter(below, item)

    def _owner(self, path: _Path) -> _Owner:
        """What is at `path`. If nothing is, an empty module is put there."""
        for end in range(len(path) + 1):
            self._add(path[:end])
        if path not in self.owners:
            is_dict = path in self.numbered and self._may_be_dict(path)
            kind = "nn.ModuleDict" if is_dict else "nn.Module"
            self._set(path, [Member(Place(path[-1]), kind, code(f"{kind}()"))], "one")
        return self.owners[path]


def _step(form: str, name: str, what: str) -> tuple[str, str]:
    """What follows an object to read its part `name`, and to set that to `{}`."""
    if _ATTRIBUTE.fullmatch(name) and not keyword.iskeyword(name):
        return f".{name}", f".{name} = {{}}"
    if form == "dict" and what == "submodule":
        return f'["{name}"]', f'["{name}"] = {{}}'
    method = "add_module" if what == "submodule" else f"register_{what}"
    return f'.get_{what}("{name}")', f'.{method}("{name}", {{}})'


def _form_of(member: Member) -> Form:
    base = base_class(member.child) if member.child else member.annotation
    return _FORMS.get(base, "one")


def base_class(instance: Instance) -> str:
    """A module whose parts have numbers for names is itself a container."""
    if any(not entry.name for entry in instance.fields):
        return "nn.Sequential" if instance.fields[0].members[0].is_chained else "nn.ModuleList"
    is_dict = any(entry.access.startswith("[") for entry in instance.fields)
    return "nn.ModuleDict" if is_dict else "nn.Module"


def constructor_lines(kind: Kind) -> Iterator[str]:
    instance = kind.instances[0]
    is_sequential = base_class(instance) == "nn.Sequential"
    if is_sequential:
        items = ", ".join(starmap(_run, instance.fields[0].runs))
        yield f"{defined_as('super', f'{kind.name}.')}().__init__({items})"
    else:
        yield "super().__init__()"
    yield from (f"self.{name} = {text_of(size)}" for name, size in kind.kept_sizes.items())
    for entry in () if is_sequential else instance.fields:
        before, after = entry.setter.split("{}") if entry.name else (".extend(", ")")
        yield f"{defined_as('self', f'{kind.name}.{entry.name}')}{before}{_build(entry)}{after}"


def inherits_forward(instance: Instance) -> bool:
    """Whether it does nothing but what `nn.Sequential` does."""
    lines = [text_of(line) for statement in instance.body for line in statement.codes]
    return lines == [f"{OWN_SEQUENCE}({', '.join(var.name for var in instance.parameters)})"]


def _build(entry: Field) -> str:
    first = entry.members[0]
    if entry.form == "one":
        return _item(first)
    if entry.name and first.condition and all(member.condition for member in entry.members):
        runs = [(replace(member, condition=None), count) for member, count in entry.runs]
        members = [replace(member, condition=None) for member in entry.members]
        return _unless_absent(_build(replace(entry, members=members, runs=runs)), first)
    if entry.form == "dict":
        items = (f'"{member.place.index}": {_item(member)}' for member in entry.members)
        return f"nn.ModuleDict({{{', '.join(items)}}})"
    return _list(entry)


def _list(entry: Field) -> str:
    runs = [_run(member, count) for member, count in entry.runs]
    if entry.members[0].is_chained:
        return f"nn.Sequential({', '.join(runs)})"
    is_generator = len(runs) == 1 and runs[0].startswith("*")
    listed = runs[0][2:-1] if is_generator else f"[{', '.join(runs)}]"
    if not entry.name:
        return listed
    is_tensor = entry.members[0].annotation in _TENSORS
    return f"nn.{'Parameter' if is_tensor else 'Module'}List({listed})"


def _run(member: Member, count: Size) -> str:
    if count.value == 1 and not count.code:
        return _item(member)
    return f"*({_item(member)} for _ in range({text_of(count)}))"


def _item(member: Member) -> str:
    return _unless_absent(text_of(member.build), member)


def _unless_absent(build: str, member: Member) -> str:
    if not member.condition:
        return build
    return f"{build} if {text_of(member.condition)} else nn.Identity()"
