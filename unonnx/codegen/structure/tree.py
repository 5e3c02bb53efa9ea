"""The model as a tree of modules: all that is decided before a target writes any code."""

from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property

from unonnx.codegen.ir import dims
from unonnx.codegen.ir.dtypes import FLOATS, DType
from unonnx.codegen.ir.graph import Model, Value
from unonnx.codegen.structure.modules import Call, Module
from unonnx.codegen.structure.ownership import Ownership
from unonnx.codegen.structure.places import Place, unnamed_place
from unonnx.codegen.structure.roles import Role
from unonnx.codegen.structure.usage import Usage


def working_dtypes(trainable: Set[Value], inputs: Sequence[Value]) -> set[DType]:
    """The float type that follows the model when it is cast as a whole: that of most weights."""
    elements = Counter[DType]()
    for weight in trainable:
        elements[weight.dtype] += dims.bounds(weight.size)[0]
    if elements:
        return {max(elements, key=lambda dtype: (elements[dtype], dtype.name))}
    floats = {value.dtype for value in inputs if value.dtype in FLOATS}
    return floats if len(floats) == 1 else set()


@dataclass(frozen=True)
class Tree:
    # Its body is that of the root.
    model: Model
    root: Module
    ownership: Ownership
    trainable: set[Value]
    roles: dict[Value, Role]
    usage: Usage

    def place_of(self, tensor: Value, reader: Module) -> Place:
        """Where a stored tensor is kept if no layer has it."""
        holding = self.ownership.holdings.get(tensor)
        place = (
            holding.place if holding else unnamed_place(tensor, reader, tensor in self.trainable)
        )
        if not place.is_given and tensor in self.roles:
            return replace(place, name=self.roles[tensor].name)
        return place

    @cached_property
    def port_names(self) -> set[str]:
        return {port.name for port in (*self.model.inputs, *self.model.outputs)}

    @cached_property
    def working_dtypes(self) -> set[DType]:
        return working_dtypes(self.trainable, self.root.body.inputs)

    @cached_property
    def has_mixed_parameters(self) -> bool:
        return len({value.dtype for value in self.trainable}) > 1

    @cached_property
    def with_parameters(self) -> set[Module]:
        """The modules that are sure to have a parameter, in them or below."""
        holdings, lineages = self.ownership.holdings, self.ownership.lineages
        holders = {holdings[value].module for value in self.trainable & holdings.keys()}
        found = {module for holder in holders for module in lineages[holder]}
        return found | {self.root} if self.trainable else found

    @cached_property
    def conditional(self) -> set[Module]:
        """The modules that run inside a branch or an ONNX loop."""
        nested = (b for m in self.root.walk() for node in m.body.nodes for b in node.blocks)
        calls = (node for block in nested for node in block.walk() if isinstance(node, Call))
        return {module for call in calls for module in call.module.walk()}
