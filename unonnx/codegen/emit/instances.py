"""The code of one module, and the class that it shares with those that have the same code."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

from unonnx.codegen.emit.fields import Field, Member, Stored
from unonnx.codegen.ir.dims import Dim
from unonnx.codegen.ir.graph import Value
from unonnx.codegen.source.code import Code, Size, Var, render, walk
from unonnx.codegen.source.statements import Statement, all_statements
from unonnx.codegen.structure.modules import Module

# What a module needs from its caller besides its inputs: a size, a tied weight, "device", "dtype".
Extra: TypeAlias = Dim | Value | str


@dataclass(eq=False)
class Parameter:
    """An argument of a constructor, with its value for each instance of the class."""

    name: str
    hint: str
    values: tuple[int, ...]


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
    module: Module
    parameters: list[Var]
    extras: list[Extra]
    body: list[Statement]
    results: list[str]
    fields: list[Field]
    # How its code reaches the tied weights that it or a module below holds, after `self.`.
    holdings: dict[Value, Code]
    kind: Kind = field(default_factory=Kind)
    sizes: tuple[Hashable, ...] = ()
    # The sizes that its constructor is called with.
    arguments: Code = field(default_factory=Code)

    @property
    def is_function(self) -> bool:
        return not self.fields

    def members(self) -> Iterator[Member]:
        return (member for entry in self.fields for member in entry.members)

    def constructor_sizes(self) -> Iterator[Size]:
        for entry in self.fields:
            for member in [member for member, _ in entry.runs] or entry.members:
                yield from (leaf for leaf in walk(member.build) if isinstance(leaf, Size))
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

    def skeleton(self, counts_vary: bool) -> Hashable:
        """The code without its names and sizes. Equal skeletons can be one class.

        `counts_vary` says whether the target can build a mixed list from counts.
        """
        numbers = {var: at for at, var in enumerate(dict.fromkeys(self.variables()))}

        def text(code: Code) -> Hashable:
            # A function has no constructor to take sizes.
            sizes = [
                leaf.value for leaf in walk(code) if isinstance(leaf, Size) and self.is_function
            ]
            return render(code, lambda var, borrows: f"<{numbers[var]} {borrows}>", "#"), *sizes

        def lines(body: list[Statement]) -> Hashable:
            return tuple(
                (s.kind, *map(numbers.get, s.targets), *map(text, s.codes), *map(lines, s.bodies))
                for s in body
            )

        def entry(item: Field) -> Hashable:
            is_counted = item.runs and (counts_vary or len(item.runs) == 1)
            counts = () if is_counted else tuple(count.value for _, count in item.runs)
            members = [member for member, _ in item.runs] or item.members
            keys = [m.index for m in members] if item.form == "dict" else []
            return (
                item.name,
                item.form,
                *keys,
                counts,
                *((m.type, m.is_chained, text(m.build)) for m in members),
            )

        signature = (*(var.annotation for var in self.parameters), "->", *self.results)
        return signature, tuple(map(entry, self.fields)), lines(self.body)
