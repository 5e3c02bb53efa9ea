"""The module that a node ran in, as a path from the model's root."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import takewhile

# The class of a list that the original called as a whole.
SEQUENTIAL = "Sequential"


class FunctionName(str):
    """A part that is a call of a named function, and so is kept although it holds no weights.

    It reads "name#7": the number keeps two calls in one module apart.
    """


class Pass(str):
    """A part that numbers the calls of the module above it, which all have the same weights."""


class Scope(tuple[str, ...]):
    """Such as ("encoder", "layers", "3"). The model's own is empty."""

    __slots__ = ()

    @classmethod
    def of_path(cls, dotted: str) -> Scope:
        return cls(part for part in dotted.split(".") if part)

    @classmethod
    def common(cls, scopes: Iterable[Scope]) -> Scope:
        """The innermost scope around all of them."""
        levels = takewhile(lambda parts: len(set(parts)) == 1, zip(*scopes, strict=False))
        return cls(parts[0] for parts in levels)

    @property
    def name(self) -> str:
        return self[-1] if self else ""

    @property
    def parent(self) -> Scope:
        return Scope(self[:-1])

    def child(self, *parts: str) -> Scope:
        return Scope((*self, *parts))

    def prefix(self, length: int) -> Scope:
        return Scope(self[:length])

    def lineage(self) -> Iterator[Scope]:
        """From the outermost scope below the root to this one."""
        return (Scope(self[:end]) for end in range(1, len(self) + 1))

    def is_inside(self, outer: Scope) -> bool:
        return self[: len(outer)] == outer

    def below(self, outer: Scope) -> Scope:
        """The way here from `outer`. Empty if this isn't inside it."""
        return Scope(self[len(outer) :] if self.is_inside(outer) else ())

    @property
    def is_item(self) -> bool:
        """Whether it is an item of a list."""
        return self.name.isdecimal()

    @property
    def is_function(self) -> bool:
        return isinstance(self.name, FunctionName)

    @property
    def is_pass(self) -> bool:
        return isinstance(self.name, Pass)

    @property
    def in_later_pass(self) -> bool:
        return any(isinstance(part, Pass) and part != "0" for part in self)

    def without_passes(self) -> Scope:
        return Scope(part for part in self if not isinstance(part, Pass))

    def without_functions(self) -> Scope:
        """Up to the first named function."""
        return Scope(takewhile(lambda part: not isinstance(part, FunctionName), self))

    def labels(self) -> list[str]:
        """The parts as a reader knows them: functions without the numbers of their calls."""
        return [p.partition("#")[0] if isinstance(p, FunctionName) else p for p in self]


ROOT = Scope()
