"""How a constant's data follows from the tensors of the file."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from unonnx.codegen.ir.dtypes import Array

Loader: TypeAlias = Callable[[], Array]

# The step that reads a tensor of the file.
READ = "read"
# Steps that only move or convert elements, so that each can be traced back, with their attributes.
TRACEABLE = {
    READ: ("name", "attribute", "occurrence", "reader", "dtype", "shape"),
    "reshape": ("shape",),
    "transpose": ("perm",),
    "slice": ("axis", "start", "stop", "step"),
    "index": ("axis", "position"),
    "blocks": ("count", "picked"),
    "concat": ("axis",),
    "flip": ("axis",),
    "cast": ("dtype",),
}


@dataclass(frozen=True, eq=False, slots=True)
class Derived:
    """A loader that says what it does: a core operator, applied to what other loaders give.

    It is the loader itself, so that code which replaces a constant's data can't keep its history.
    """

    load: Loader
    op: str
    attrs: Mapping[str, Any]
    operands: tuple[Loader, ...] = ()
    # If some step of it can't be traced back: makes the value again, as nodes.
    redo: Callable[[], Any] | None = None
    is_traceable: bool = field(init=False)

    def __post_init__(self) -> None:
        is_whole = self.op in TRACEABLE and all(map(is_traceable, self.operands))
        object.__setattr__(self, "is_traceable", is_whole)

    def __call__(self) -> Array:
        return self.load()


def is_traceable(load: Loader) -> bool:
    """Whether each element is one of the file's, so that a new value for it has a place there."""
    return isinstance(load, Derived) and load.is_traceable
