"""Where a module keeps a layer, a tensor or another module."""

import re
from dataclasses import dataclass

from unonnx.codegen.ir import ops
from unonnx.codegen.ir.graph import Node, Value
from unonnx.codegen.ir.scopes import ROOT, Scope
from unonnx.codegen.structure.modules import Module

_INDEX = re.compile(r"0|[1-9][0-9]{0,4}")
# PyTorch's newer exporter names a weight that it has rearranged after the last step.
_STEP_NAME = re.compile(
    r"(view|reshape|expand|unsqueeze|squeeze|permute|transpose|t|slice|select|cat|repeat|clone|"
    r"_to_copy|add|sub|mul|div|neg|exp|embedding|val)(_\d+)?"
)


@dataclass(frozen=True)
class Place:
    """With an `index`, `name` is a list, or empty if the module itself is the list.

    A weight's key is the places that lead to it, as the target spells them.
    """

    name: str
    index: int | None = None
    # False if the model gives no name, so that it is called after what it is.
    is_given: bool = True
    # The way to it, through modules that have no code or whose code doesn't use it.
    within: tuple[str, ...] = ()
    # It lies on a weight's path in the file, and so must keep its spelling.
    is_exact: bool = False

    @property
    def parts(self) -> tuple[str, ...]:
        index = () if self.index is None else (str(self.index),)
        return (*self.within, *filter(None, [self.name]), *index)


def exact_place(path: Scope) -> Place:
    if not _INDEX.fullmatch(path.name):
        return Place(path.name, within=path[:-1], is_exact=True)
    return Place(path.parent.name, int(path.name), within=path[:-2], is_exact=True)


def scoped_place(node: Node, holder: Module, title: str | None = None) -> Place:
    """For a layer or a call that has only its scope to go by."""
    parts = node.origin.scope.below(holder.scope).without_passes().labels()
    if parts and _INDEX.fullmatch(parts[-1]):
        return Place("_".join(parts[:-1]), int(parts[-1]))
    if parts:
        return Place("_".join(parts))
    return Place(title or ops.LAYERS.get(node.op, "block"), is_given=False)


def unnamed_place(value: Value, holder: Module, is_trainable: bool) -> Place:
    """For a tensor without a path: its name in the file, if that says anything."""
    assert value.constant
    name, path = value.constant.name, ".".join(holder.scope.without_passes())
    if path and name.startswith(f"{path}."):
        return Place(name.removeprefix(f"{path}."))
    last, is_root = name.rpartition(".")[2], holder.scope == ROOT
    is_telling = last.replace("_", "").isalpha() or (is_root and last.isidentifier())
    if is_telling and not _STEP_NAME.fullmatch(name):
        return Place(name if is_root else last)
    return Place("weight" if is_trainable else "table", is_given=False)
