"""Which values of a graph are strings, and whether they come from inputs or go to outputs."""

from collections.abc import Iterator
from typing import Literal

import onnx
from onnx import TensorProto

from unonnx.codegen.frontend.classical.operands import DOMAIN
from unonnx.codegen.frontend.loading import domain_of
from unonnx.codegen.frontend.ordering import names_read, node_name, running_order
from unonnx.errors import Blocker

Role = Literal["categories", "classes", "inner"]

CLASSIFIERS = ("LinearClassifier", "SVMClassifier", "TreeEnsembleClassifier")
ENCODERS = ("CategoryMapper", "LabelEncoder")
# They only move the elements of their operands, to all of their results.
_MOVING = frozenset(
    {"ArrayFeatureExtractor", "Compress", "Concat", "Expand", "Flatten", "Gather"}
    | {"GatherElements", "GatherND", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Tile"}
    | {"Transpose", "Unsqueeze", "Where"}
)
_TEXT = "Tensors hold no text, so export the model without the steps that work on text"


class StringFlow:
    """Strings that meet in a node are in one group, since they need the same numbers."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.nodes = running_order(graph.node, [entry.name for entry in graph.output])
        self.blockers: list[Blocker] = []
        stored = {tensor.name: tensor for tensor in graph.initializer}
        self.inputs = [e.name for e in graph.input if _is_string(e) and e.name not in stored]
        fixed = [name for name, tensor in stored.items() if tensor.data_type == TensorProto.STRING]
        self._groups = {name: {name} for name in (*self.inputs, *fixed)}
        # Those that may hold strings which the file doesn't have.
        self._open = set(self.inputs)
        for node in self.nodes:
            self._follow(node)
        self.outputs = [entry.name for entry in graph.output if entry.name in self]
        self.blockers += (
            Blocker(f"The output {name!r} repeats strings of the inputs. {_TEXT}.")
            for name in self.outputs
            if self.role(name) == "categories"
        )

    def __contains__(self, name: str) -> bool:
        return name in self._groups

    def __iter__(self) -> Iterator[str]:
        return iter(self._groups)

    def role(self, name: str) -> Role:
        group = self._groups[name]
        if not group.isdisjoint(self.inputs):
            return "categories"
        return "inner" if group.isdisjoint(self.outputs) else "classes"

    def _follow(self, node: onnx.NodeProto) -> None:
        operator = node.op_type if domain_of(node.domain) in ("", DOMAIN) else ""
        read = [name for name in names_read(node) if name in self]
        is_to_string = any(a.name == "to" and a.i == TensorProto.STRING for a in node.attribute)
        if read and (operator in _MOVING or (operator == "Cast" and is_to_string)):
            self._join([*read, *node.output])
            self._open.update(node.output if self._open.intersection(read) else ())
        elif read and operator == "Equal" and not self._open.issuperset(read):
            self._join(read)
        elif _makes_strings(node, takes_strings=bool(read)):
            self._join([node.output[0]])
        elif read and operator not in (*ENCODERS, "OneHotEncoder", "Shape", "Size"):
            reason = f"it works on the text of strings, and not on a fixed list of them. {_TEXT}"
            self.blockers.append(Blocker(reason, node_name(node), node.op_type))

    def _join(self, names: list[str]) -> None:
        groups = [self._groups.setdefault(name, {name}) for name in names]
        largest = max(groups, key=len)
        for group in groups:
            if group is not largest:
                largest |= group
                self._groups.update(dict.fromkeys(group, largest))


def _is_string(entry: onnx.ValueInfoProto) -> bool:
    return entry.type.tensor_type.elem_type == TensorProto.STRING


def _makes_strings(node: onnx.NodeProto, takes_strings: bool) -> bool:
    strings = {a.name for a in node.attribute if a.strings or a.t.data_type == TensorProto.STRING}
    if node.op_type == "Constant":
        return bool(strings) or any(a.name == "value_string" for a in node.attribute)
    if node.domain != DOMAIN or not node.output:
        return False
    if node.op_type in CLASSIFIERS:
        return "classlabels_strings" in strings
    if node.op_type in ENCODERS and strings & {"cats_strings", "classes_strings"}:
        return not takes_strings
    return node.op_type == "LabelEncoder" and bool(strings & {"values_strings", "values_tensor"})
