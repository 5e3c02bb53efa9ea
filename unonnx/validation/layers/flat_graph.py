"""A growing list of ONNX nodes, any part of which the reference can run."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import onnx
from onnx import helper, numpy_helper

from unonnx.codegen.frontend.ordering import names_read
from unonnx.codegen.frontend.tensors import read_array
from unonnx.validation.reference import Library, Reference
from unonnx.validation.tensors import SUPPORTED_DTYPES, Array, Tensors

# Smaller constants are settings, such as axes and exponents. Larger ones are fed like inputs,
# which spares copying them into the part, and lets their last bits be changed.
_MAX_SETTING_SIZE = 16

Rewrite = Callable[[onnx.NodeProto], list[onnx.NodeProto]]
"""Gives the nodes that take the place of one, which it may change."""


@dataclass(frozen=True)
class FlatNode:
    proto: onnx.NodeProto
    """With its values renamed to be unique over all calls and passes."""
    name: str
    output_names: tuple[str, ...]
    """As the file has them."""
    position: int


@dataclass(frozen=True)
class Part:
    """The nodes that lead from known values to wanted ones."""

    nodes: list[FlatNode]
    inputs: Tensors
    run: Callable[[Tensors], Tensors]


class FlatGraph:
    def __init__(self, model: onnx.ModelProto, folder: Path, reference: Reference) -> None:
        self._model, self._folder, self._reference = model, folder, reference
        self._known: dict[str, Callable[[], Array]] = {}
        self._constants: dict[str, onnx.TensorProto | onnx.SparseTensorProto] = {}
        self.makers: dict[str, FlatNode] = {}
        opsets = [*(o for f in model.functions for o in f.opset_import), *model.opset_import]
        self._opsets = list({opset.domain: opset for opset in opsets}.values())

    def add(self, node: onnx.NodeProto, name: str, output_names: Iterable[str]) -> FlatNode:
        flat = FlatNode(node, name, tuple(output_names), len(self.makers))
        self.makers.update((output, flat) for output in node.output if output)
        return flat

    def add_constant(self, name: str, tensor: onnx.TensorProto | onnx.SparseTensorProto) -> None:
        self._constants[name] = tensor

    def know(self, name: str, load: Callable[[], Array]) -> None:
        """From here on the value is taken as given, whatever node makes it."""
        self._known[name] = load

    def know_array(self, name: str, array: Array) -> None:
        self.know(name, partial(array.view))

    def value(self, name: str, redoing: Collection[str] = ()) -> Array:
        part = self.part([name], redoing)
        return part.run(part.inputs)[name]

    def part(
        self,
        wanted: list[str],
        redoing: Collection[str] = (),
        *,
        rewrite: Rewrite = lambda node: [node],
        library: Library | None = None,
    ) -> Part:
        """Raises ReferenceFailed, as running the part does.

        The values in `redoing` are computed even though they are known.
        """
        nodes: dict[int, FlatNode] = {}
        graph = onnx.GraphProto(name="part")
        inputs: Tensors = {}
        pending, seen = list(wanted), set()
        while pending:
            if (name := pending.pop()) in seen:
                continue
            seen.add(name)
            if name in self._known and name not in redoing:
                inputs[name] = self._known[name]()
            elif name in self._constants:
                self._include_constant(name, graph, inputs)
            elif node := self.makers.get(name):
                nodes[node.position] = node
                pending += names_read(node.proto)
        ordered = [nodes[position] for position in sorted(nodes)]
        computed = [name for name in dict.fromkeys(wanted) if name not in inputs]
        if not computed:
            return Part([], inputs, dict)
        for node in ordered:
            copy = onnx.NodeProto()
            copy.CopyFrom(node.proto)
            # A node may be needed for one output while another of them is known.
            copy.output[:] = [f"{name} again" if name in inputs else name for name in copy.output]
            copy.name = f"{node.name} ({node.position})"
            graph.node.extend(rewrite(copy))
        for name, array in inputs.items():
            # onnxruntime refuses some operators whose weights have no declared shape.
            shape = array.shape if name in self._constants else None
            dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
            graph.input.append(helper.make_tensor_value_info(name, dtype, shape))
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in computed)
        # Before version 4, every initializer had to be an input too.
        model = helper.make_model(
            graph, ir_version=max(self._model.ir_version, 4), opset_imports=self._opsets
        )
        if any(attribute.HasField("g") for node in graph.node for attribute in node.attribute):
            model.functions.extend(self._model.functions)
        session = self._reference.beside(model, library)
        return Part(ordered, inputs, lambda given: given | session.run(given))

    def _include_constant(self, name: str, graph: onnx.GraphProto, inputs: Tensors) -> None:
        stored = self._constants[name]
        if isinstance(stored, onnx.SparseTensorProto):
            graph.sparse_initializer.append(stored)
            graph.sparse_initializer[-1].values.name = name
            return
        array = read_array(stored, self._folder)
        if array.size > _MAX_SETTING_SIZE and array.dtype in SUPPORTED_DTYPES:
            inputs[name] = array
        else:
            graph.initializer.append(numpy_helper.from_array(array, name))
