"""Which side of each `If` a run of the reference takes."""

import itertools
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx
import onnx.inliner
from onnx import helper, numpy_helper

from unonnx.report import Branch
from unonnx.validation.errors import OutOfTime
from unonnx.validation.reference import Reference, ReferenceFailed
from unonnx.validation.tensors import Tensors

_SIDES: tuple[Literal["then", "else"], ...] = ("then", "else")


class Branches:
    """Runs a copy of the model that also counts the passes through each branch.

    Making one raises ReferenceFailed if the copy can't be made or loaded.
    """

    def __init__(self, model: Path, reference: Reference) -> None:
        proto = onnx.load(model, format="protobuf", load_external_data=False)
        if proto.functions:
            try:
                proto = onnx.inliner.inline_local_functions(proto)
            except (RuntimeError, onnx.checker.ValidationError) as error:
                raise ReferenceFailed(str(error)) from None
        self._names = (f"unonnx count {number}" for number in itertools.count())
        self.all: list[Branch] = []
        self._parents: dict[int, int | None] = {}
        self._counters = self._count_in(proto.graph)
        proto.graph.output.extend(map(_float_value, self._counters.values()))
        self._counting = reference.beside(proto)

    def taken(self, inputs: Tensors, seconds: float | None = None) -> set[int]:
        """As positions in `all`."""
        try:
            counts = self._counting.run(inputs, seconds)
        except (ReferenceFailed, OutOfTime):  # Random draws may lead elsewhere this time.
            return set()
        return {branch for branch, name in self._counters.items() if counts[name].any()}

    def untaken(self, taken: set[int]) -> list[Branch]:
        """Without those inside them, which go without saying."""
        reached = (at for at, parent in self._parents.items() if parent is None or parent in taken)
        return [self.all[at] for at in reached if at not in taken]

    def _count_in(self, graph: onnx.GraphProto, parent: int | None = None) -> dict[int, str]:
        """Adds counters, and returns their names in this graph by branch."""
        counters: dict[int, str] = {}
        for node in list(graph.node):
            graphs = {each.name: each.g for each in node.attribute if each.HasField("g")}
            if node.op_type == "If":
                counters |= self._count_sides(node, graphs, parent)
            elif node.op_type in ("Loop", "Scan"):
                for branch, name in self._count_in(graphs["body"], parent).items():
                    graphs["body"].output.append(_float_value(name))
                    node.output.append(per_pass := next(self._names))
                    for setting in node.attribute:
                        if setting.name in ("scan_output_axes", "scan_output_directions"):
                            setting.ints.append(0)
                    counters[branch] = self._add(graph, "ReduceSum", [per_pass], keepdims=0)
        return counters

    def _count_sides(
        self, node: onnx.NodeProto, graphs: dict[str, onnx.GraphProto], parent: int | None
    ) -> dict[int, str]:
        first = len(self.all)
        self.all += (Branch(node=node.name or node.output[0], side=side) for side in _SIDES)
        self._parents |= {first: parent, first + 1: parent}
        bodies = [graphs[f"{side}_branch"] for side in _SIDES]
        inside = [
            self._count_in(body, branch) | {branch: self._constant(body, 1)}
            for branch, body in enumerate(bodies, first)
        ]
        counters = {branch: next(self._names) for branch in inside[0] | inside[1]}
        for body, own in zip(bodies, inside, strict=True):
            names = (own.get(branch) or self._constant(body, 0) for branch in counters)
            body.output.extend(map(_float_value, names))
        node.output.extend(counters.values())
        return counters

    def _constant(self, graph: onnx.GraphProto, number: int) -> str:
        value = numpy_helper.from_array(np.array(number, np.float32))
        return self._add(graph, "Constant", [], value=value)

    def _add(self, graph: onnx.GraphProto, operator: str, inputs: list[str], **given: Any) -> str:
        name = next(self._names)
        graph.node.append(helper.make_node(operator, inputs, [name], **given))
        return name


def _float_value(name: str) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
