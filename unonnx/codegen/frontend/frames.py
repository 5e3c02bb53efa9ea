"""What the nodes of one graph can see while they are translated."""

from collections import ChainMap
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from onnx import AttributeProto

from unonnx.codegen.frontend.registry import Item
from unonnx.codegen.ir.graph import Unsupported
from unonnx.codegen.ir.scopes import ROOT, Scope

# What is still to be done with a graph's outputs.
Finish: TypeAlias = Callable[[list[Item]], list[Item]]


class Blocked(Exception):
    """Stands for a value that can't be made, for a reason that is reported elsewhere."""


@dataclass
class Frame:
    """What the nodes of one graph or function body can see."""

    values: ChainMap[str, Item | Unsupported | Blocked]
    opsets: dict[str, int]
    scope: Scope = ROOT
    attributes: dict[str, AttributeProto] = field(default_factory=dict)
    # The body of a standard operator is not in the user's file, so its nodes are not named.
    is_standard: bool = False

    def child(self) -> "Frame":
        return replace(self, values=self.values.new_child())
