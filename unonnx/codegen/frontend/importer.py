"""Walk an ONNX graph, translating each node into core operators and collecting every blocker."""

import re
from collections import ChainMap, Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path as FilePath
from typing import Any

import onnx
from onnx import AttributeProto

from unonnx.codegen.frontend import operators  # noqa: F401  (fills the registry)
from unonnx.codegen.frontend.functions import attributes_of, standard_body
from unonnx.codegen.frontend.loading import domain_of, model_nodes, opsets_of
from unonnx.codegen.frontend.ordering import node_name, running_order
from unonnx.codegen.frontend.registry import OPERATORS, Item, Operator
from unonnx.codegen.frontend.scopes import scope_of
from unonnx.codegen.frontend.tensors import dense_tensor, dtype_of, is_parameter_name, stored_value
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.builder import building, cursor
from unonnx.codegen.ir.graph import Block, Invalid, Model, Origin, Path, Unsupported, Value
from unonnx.errors import Blocker, ConversionError

MAX_DEPTH = 64
# What exporters write for an axis that they know nothing about.
_NO_NAME = re.compile(r"\?|-1|None|unk|N/A|")


class Blocked(Exception):
    """Stands for a value that can't be made, for a reason that is reported elsewhere."""


@dataclass
class Frame:
    """What the nodes of one graph or function body can see."""

    values: ChainMap[str, Item | Unsupported | Blocked]
    opsets: dict[str, int]
    scope: Path = ()
    attributes: dict[str, AttributeProto] = field(default_factory=dict)
    # The body of a standard operator is not in the user's file, so its nodes are not named.
    is_standard: bool = False
    depth: int = 0


@dataclass
class _Subgraph:
    importer: "Importer"
    proto: onnx.GraphProto
    frame: Frame

    def __call__(self, *inputs: Item) -> list[Item]:
        if len(inputs) != len(self.proto.input):
            raise Invalid(f"its subgraph takes {len(self.proto.input)} inputs, not {len(inputs)}")
        frame = replace(self.frame, values=self.frame.values.new_child())
        self.importer.add_initializers(self.proto, frame)
        frame.values.update(zip((entry.name for entry in self.proto.input), inputs, strict=True))
        return self.importer.run(self.proto.node, [out.name for out in self.proto.output], frame)


class Importer:
    def __init__(self, proto: onnx.ModelProto, folder: FilePath, simplify: bool) -> None:
        self.proto, self.folder, self.simplify = proto, folder, simplify
        self.functions = {(f.domain, f.name, f.overload): f for f in proto.functions}
        self.uses = Counter(name for node in model_nodes(proto) for name in node.input)
        self.blockers: dict[Blocker, None] = {}
        self.class_names: dict[Path, str] = {}
        self.calls: Counter[Path] = Counter()
        self.declared: dict[str, onnx.TypeProto] | None = None

    def import_model(self) -> Model:
        graph, body = self.proto.graph, Block()
        frame = Frame(ChainMap(), opsets_of(self.proto))
        self.add_initializers(graph, frame)
        inputs = [entry for entry in graph.input if entry.name not in frame.values]
        for entry in inputs:
            try:
                body.inputs.append(declared_value(entry.name, entry.type))
                frame.values[entry.name] = body.inputs[-1]
            except Unsupported as error:
                self.blockers[Blocker(f"The input {entry.name!r} is refused: {error}.")] = None
                frame.values[entry.name] = Blocked()
        names = [entry.name for entry in graph.output]
        with building(body):
            try:
                results = self.run(graph.node, names, frame)
            except Unsupported as error:
                self.blockers[Blocker(f"An output is refused: {error}.")] = None
                results = []
            except Blocked:
                results = []
        for name, result in zip(names, results, strict=False):
            if isinstance(result, Value) and not result.is_list:
                body.outputs.append(result)
            else:
                self.blockers[Blocker(f"The output {name!r} is not a tensor.")] = None
        if self.blockers:
            raise ConversionError(self.blockers)
        labels = [[axis.dim_param for axis in o.type.tensor_type.shape.dim] for o in graph.output]
        return Model(body, [entry.name for entry in inputs], names, labels, self.class_names)

    def add_initializers(self, graph: onnx.GraphProto, frame: Frame) -> None:
        sparse = [dense_tensor(tensor, self.folder) for tensor in graph.sparse_initializer]
        from_torch = self.proto.producer_name == "pytorch"
        for tensor in (*graph.initializer, *sparse):
            try:
                value = stored_value(tensor, self.folder, tensor.name, may_be_weight=True)
                assert value.constant
                value.constant.is_from_module = from_torch and is_parameter_name(tensor.name)
                self._bind(frame, tensor.name, value)
            except Unsupported as error:
                frame.values[tensor.name] = error  # It blocks the nodes that read it.

    def run(self, nodes: Sequence[onnx.NodeProto], outputs: list[str], frame: Frame) -> list[Item]:
        at = cursor()
        outer = at.origin
        try:
            for node in running_order(nodes, outputs):
                if not frame.is_standard:
                    scope = frame.scope + scope_of(node, self.class_names)
                    at.origin = Origin(node_name(node), node.op_type, scope or outer.scope)
                self._run_node(node, frame)
        finally:
            at.origin = outer
        return [self._look_up(name, frame) for name in outputs]

    def _run_node(self, node: onnx.NodeProto, frame: Frame) -> None:
        try:
            results = self._translate(node, frame)
            if any(node.output[len(results) :]):
                raise Unsupported(f"only its first {len(results)} outputs are supported")
            for name, result in zip(node.output, results, strict=False):
                self._bind(frame, name, result)
            return
        except Blocked:
            pass
        except Unsupported as error:
            if frame.is_standard:
                raise
            # After a blocker, shapes are guesses, and a fault in them may not be the model's.
            if not (self.declared is not None and isinstance(error, Invalid)):
                self.blockers[Blocker(str(error), node_name(node), node.op_type)] = None
        for name in node.output:
            frame.values[name] = self._stand_in(name)

    def _bind(self, frame: Frame, name: str, item: Item) -> None:
        if isinstance(item, Value) and name and not frame.is_standard:
            item.name = item.name or name
            if item.constant and self.uses[name] > 1:
                item.constant.is_shared = True
        frame.values[name] = item

    def _look_up(self, name: str, frame: Frame) -> Item:
        if not name:
            return None
        if name not in frame.values:
            raise Unsupported(f"nothing in the graph defines the value {name!r}")
        item = frame.values[name]
        if isinstance(item, Exception):
            raise item
        return _copy_of_weight(item, "") if _is_merged_weight(item) else item

    def _stand_in(self, name: str) -> Value | Blocked:
        """A value of the declared type, so that the nodes after a blocker are checked too."""
        if self.declared is None:
            graph = self.proto.graph
            self.declared = {entry.name: entry.type for entry in (*graph.value_info, *graph.output)}
        try:
            return declared_value(name, self.declared[name])
        except (KeyError, Unsupported):
            return Blocked()

    def _translate(self, node: onnx.NodeProto, frame: Frame) -> Sequence[Item]:
        domain = domain_of(node.domain)
        attributes = attributes_of(node, frame.attributes)
        if function := self.functions.get((node.domain, node.op_type, node.overload)):
            return self._call_local(function, node, attributes, frame)
        if domain not in frame.opsets:
            raise Unsupported(f"the model imports no opset for its domain {node.domain!r}")
        if (domain, node.op_type) in OPERATORS:
            return self._call_operator(OPERATORS[domain, node.op_type], node, attributes, frame)
        build = standard_body(node, attributes, domain, frame.opsets[domain])
        inputs = [self._look_up(name, frame) for name in node.input]
        body, attributes = build(inputs)
        inner = Frame(ChainMap(), frame.opsets | opsets_of(body), (), attributes, True, frame.depth)
        if len(body.node) < 8:
            return self._call(body, inputs, node, inner)
        with ops.function(node.op_type):
            return self._call(body, inputs, node, inner)

    def _call_local(
        self,
        function: onnx.FunctionProto,
        node: onnx.NodeProto,
        attributes: dict[str, AttributeProto],
        frame: Frame,
    ) -> list[Item]:
        defaults = {attribute.name: attribute for attribute in function.attribute_proto}
        scope = cursor().origin.scope
        if scope == frame.scope:  # The node's name gives the call no module of its own.
            self.calls[(*scope, function.name)] += 1
            number = self.calls[(*scope, function.name)]
            scope = (*scope, function.name + (f"_{number}" if number > 1 else ""))
        self.class_names.setdefault(scope, function.name)
        opsets = frame.opsets | opsets_of(function)
        inner = Frame(ChainMap(), opsets, scope, defaults | attributes, depth=frame.depth)
        inputs = [self._look_up(name, frame) for name in node.input]
        return self._call(function, inputs, node, inner)

    def _call(
        self, function: onnx.FunctionProto, inputs: list[Item], node: onnx.NodeProto, frame: Frame
    ) -> list[Item]:
        frame.depth += 1
        if frame.depth > MAX_DEPTH:
            raise Unsupported(f"functions call each other more than {MAX_DEPTH} deep")
        frame.values.update(dict.fromkeys(function.input))
        frame.values.update(zip(function.input, inputs, strict=False))
        wanted = [own and name for name, own in zip(function.output, node.output, strict=False)]
        return self.run(function.node, wanted, frame)

    def _call_operator(
        self,
        operator: Operator,
        node: onnx.NodeProto,
        attributes: dict[str, AttributeProto],
        frame: Frame,
    ) -> Sequence[Item]:
        if unknown := sorted(attributes.keys() - (operator.keywords - {"opset", "outputs"})):
            raise Unsupported(f"the attribute {unknown[0]!r} is not supported")
        keywords = {key: self._attribute(a, node, frame) for key, a in attributes.items()}
        if "opset" in operator.keywords:
            keywords["opset"] = frame.opsets[domain_of(node.domain)]
        if "outputs" in operator.keywords:
            keywords["outputs"] = [bool(name) for name in node.output]
        try:
            inputs = [self._look_up(name, frame) for name in node.input]
        except Blocked:
            for subgraph in keywords.values():
                if isinstance(subgraph, _Subgraph):
                    self._check_blindly(subgraph)
            raise
        try:
            operator.signature.bind(*inputs, **keywords)
        except TypeError as error:
            raise Invalid(f"its inputs and attributes don't fit the operator: {error}") from error
        if node.op_type == "Identity" and _is_copied_weight(inputs[0], node.output[0]):
            return [_copy_of_weight(inputs[0], node.output[0])]
        stored = [isinstance(item, Value) and item.constant for item in inputs if item is not None]
        cursor().folds = self.simplify or not (stored and all(stored))
        try:
            result = operator.translate(*inputs, **keywords)
        except (AttributeError, IndexError, TypeError, ValueError, ZeroDivisionError) as error:
            # Operands of a rank, count or kind that the operator's definition rules out.
            raise Invalid(f"its inputs and attributes don't fit the operator: {error}") from error
        finally:
            cursor().folds = True
        return result if isinstance(result, tuple) else [result]

    def _check_blindly(self, subgraph: _Subgraph) -> None:
        """Report the operators in a subgraph whose inputs are blocked."""
        blocked: list[Any] = [Blocked()] * len(subgraph.proto.input)
        with building(Block()):
            try:
                subgraph(*blocked)
            except (Blocked, Unsupported):
                return

    def _attribute(self, attribute: AttributeProto, node: onnx.NodeProto, frame: Frame) -> Any:
        match attribute.type:
            case AttributeProto.GRAPH:
                return _Subgraph(self, attribute.g, frame)
            case AttributeProto.TENSOR | AttributeProto.SPARSE_TENSOR:
                tensor = attribute.t
                if attribute.HasField("sparse_tensor"):
                    tensor = dense_tensor(attribute.sparse_tensor, self.folder)
                # Exporters that use initializers keep constant nodes for what isn't trained.
                may_be_weight = not self.proto.graph.initializer and not frame.is_standard
                return stored_value(tensor, self.folder, node.output[0], may_be_weight)
            case AttributeProto.STRING:
                return attribute.s.decode(errors="replace")
            case AttributeProto.STRINGS:
                return [text.decode(errors="replace") for text in attribute.strings]
        return onnx.helper.get_attribute_value(attribute)


def _is_copied_weight(item: Item, name: str) -> bool:
    """PyTorch stores parameters that happen to be equal once, and names the rest by Identity."""
    is_weight = isinstance(item, Value) and item.is_weight
    return is_weight and (is_parameter_name(name) or name.startswith("onnx::"))


def _is_merged_weight(item: Item) -> bool:
    """Untrained norms and biases are all ones or zeros, so exporters store them once, untied."""
    if not isinstance(item, Value) or not item.constant or item.rank != 1:
        return False
    stored = item.constant
    return stored.is_from_module and stored.is_shared and len(set(stored.load().tolist())) == 1


def _copy_of_weight(item: Item, name: str) -> Value:
    assert isinstance(item, Value) and item.constant
    return replace(item, constant=replace(item.constant, name=name, is_shared=False), name="")


def declared_value(name: str, declared: onnx.TypeProto) -> Value:
    if not declared.HasField("tensor_type"):
        raise Unsupported("it is not a tensor")
    tensor = declared.tensor_type
    dtype = dtype_of(tensor.elem_type)
    if not tensor.HasField("shape"):
        raise Unsupported("the file doesn't give its rank")
    shape = tuple(
        axis.dim_value
        if axis.HasField("dim_value") and axis.dim_value >= 0
        else dims.axis_size("" if _NO_NAME.fullmatch(axis.dim_param) else axis.dim_param)
        for axis in tensor.shape.dim
    )
    return Value(dtype, shape, name=name)
