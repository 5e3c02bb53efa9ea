"""A program as data: its classes, their fields and statements, and its tensors."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from unonnx.codegen.emit.tensors import Stored
from unonnx.codegen.ir.dims import Dim
from unonnx.codegen.ir.graph import Block, Node, Value
from unonnx.codegen.source.code import Code, Flag, Size, Var, walk
from unonnx.codegen.source.source_map import Probe
from unonnx.codegen.source.statements import Statement, all_statements
from unonnx.codegen.structure.modules import Module
from unonnx.codegen.structure.places import Place
from unonnx.codegen.structure.tree import Tree
from unonnx.options import Options

# What a module needs from its caller besides its inputs: a size, a tied weight, "device", "dtype".
Extra: TypeAlias = Dim | Value | str
Form: TypeAlias = Literal["one", "list", "dict"]


@dataclass(eq=False)
class Member:
    """A layer, a tensor or another module."""

    place: Place
    annotation: str
    build: Code
    # By what follows the member's own path in the weights file.
    tensors: dict[str, Stored] = field(default_factory=dict)
    child: Instance | None = None
    # For a layer, the first node that runs it.
    node: Node | None = None
    # What follows `self` to reach it, and where the file has it. Both are set by the layout.
    access: Code = field(default_factory=Code)
    path: str = ""
    # Its list is called as a whole.
    is_chained: bool = False
    # A loop runs through its list, even if it is the only item.
    is_looped: bool = False
    # For an optional part, the flag that says whether this instance has it.
    condition: Size | None = None
    # Its result, if `build` is to stand for that in the source map.
    result: Var | None = None

    @property
    def is_absent(self) -> bool:
        return self.condition is not None and not self.condition.value

    @property
    def type(self) -> Hashable:
        return self.child.kind if self.child else self.annotation

    def recipe(self) -> Hashable:
        """Equal for members that one expression builds."""
        if self.condition or (self.is_chained and not self.child):
            return self
        if self.child:
            return self.child.kind, self.child.sizes
        return tuple(leaf.value if isinstance(leaf, Size) else leaf for leaf in walk(self.build))


@dataclass(eq=False)
class Field:
    # Its path from the module. Empty if the module itself is the list.
    name: str
    members: list[Member]
    # "one"; "list", indexed from 0; or "dict", keyed by the members' own indices.
    form: Form
    # The list's items as (first of several alike, how many).
    runs: list[tuple[Member, Size]] = field(default_factory=list)
    # What follows `self` to read it, and in Python to set it to `{}`.
    access: str = ""
    setter: str = ""


@dataclass(eq=False)
class Parameter:
    """An argument of a constructor, with its value for each instance of the class."""

    name: str
    hint: str
    values: tuple[int, ...]

    @property
    def is_flag(self) -> bool:
        return isinstance(self.values[0], Flag)


@dataclass(eq=False)
class Kind:
    """A class, or a plain function if it has no fields. Its first instance is the one printed."""

    instances: list[Instance] = field(default_factory=list)
    name: str = ""
    parameters: list[Parameter] = field(default_factory=list)
    # The sizes that `forward` uses, which the constructor has to keep: name and value.
    kept_sizes: dict[str, Code] = field(default_factory=dict)
    # Its name, for code that is written before it has one. Until then, a unique placeholder.
    reference: Code = field(default_factory=Code)


@dataclass(eq=False)
class Instance:
    """The code of one module."""

    module: Module
    # The nodes that were written: the module's, with its loops rolled.
    block: Block
    parameters: list[Var]
    extras: list[Extra]
    body: list[Statement]
    results: list[str]
    fields: list[Field]
    # How its code reaches the tied weights that it or a module below holds, after `self`.
    holdings: dict[Value, Code]
    kind: Kind = field(default_factory=Kind)
    sizes: tuple[Hashable, ...] = ()
    # It only runs its items in turn, so its caller builds it and it needs no class.
    is_sequence: bool = False
    # It is written for an optional part that its caller doesn't have.
    is_absent: bool = False
    # The sizes that its constructor is called with.
    arguments: Code = field(default_factory=Code)

    @property
    def is_function(self) -> bool:
        return not self.fields

    def members(self) -> Iterator[Member]:
        """Those that this instance has."""
        return (member for entry in self.fields for member in entry.members if not member.is_absent)

    def constructor_sizes(self) -> Iterator[Size]:
        for entry in self.fields:
            for member in [member for member, _ in entry.runs] or entry.members:
                yield from (leaf for leaf in walk(member.build) if isinstance(leaf, Size))
                yield from [member.condition] if member.condition else []
            yield from (count for _, count in entry.runs)

    def forward_sizes(self) -> Iterator[Size]:
        codes = (code for statement in all_statements(self.body) for code in statement.codes)
        return (leaf for code in codes for leaf in walk(code) if isinstance(leaf, Size))

    def variables(self) -> list[Var]:
        return self.parameters + [var for s in all_statements(self.body) for var in s.targets]

    def tensors(self, prefix: str = "") -> Iterator[tuple[str, Stored]]:
        for member in self.members():
            path = prefix + member.path
            yield from ((path + suffix, stored) for suffix, stored in member.tensors.items())
            if member.child:
                yield from member.child.tensors(f"{path}.")


@dataclass(frozen=True)
class Stub:
    """A function for the user to fill in."""

    name: str
    # The model's own text, so it is for the report and never for source code.
    operator: str
    # Each with its type in the target. Tensors come first, then the node's attributes.
    parameters: tuple[tuple[str, str], ...]
    results: tuple[str, ...]
    doc: tuple[str, ...]


@dataclass(frozen=True)
class Sites:
    """The code that the source map is to have, by the labels that it is marked with."""

    expressions: dict[str, list[Probe]] = field(default_factory=dict)
    checks: dict[str, list[Probe]] = field(default_factory=dict)


@dataclass(frozen=True)
class Program:
    tree: Tree
    options: Options
    # Each after those that it uses. The last is the model.
    kinds: list[Kind]
    stubs: list[Stub]
    # By their keys in the weights file.
    tensors: dict[str, Stored]
    sites: Sites

    @property
    def top(self) -> Instance:
        return self.kinds[-1].instances[0]

    @property
    def halved(self) -> set[Value]:
        return {stored.value for stored in self.tensors.values() if stored.is_halved}
