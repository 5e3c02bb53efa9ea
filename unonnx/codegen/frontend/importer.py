"""Walk an ONNX graph, translating each node into core operators and collecting every blocker."""

from collections import ChainMap, Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import onnx
from onnx import AttributeProto

from unonnx.codegen.frontend import items
from unonnx.codegen.frontend.branching import Diverges
from unonnx.codegen.frontend.custom import call_stub, is_custom
from unonnx.codegen.frontend.forking import Fork
from unonnx.codegen.frontend.frames import Blocked, Finish, Frame
from unonnx.codegen.frontend.functions import attributes_of, standard_body
from unonnx.codegen.frontend.inputs import declared_rank, declared_value, port_of, settle_ranks
from unonnx.codegen.frontend.loading import domain_of, model_nodes, opsets_of
from unonnx.codegen.frontend.operators import OPERATORS
from unonnx.codegen.frontend.ordering import node_name, running_order
from unonnx.codegen.frontend.registry import Item, Operator
from unonnx.codegen.frontend.scopes import scope_of
from unonnx.codegen.frontend.survey import check_names, unsupported_nodes
from unonnx.codegen.frontend.tensors import dense_tensor, stored_value
from unonnx.codegen.ir import ops
from unonnx.codegen.ir.builder import building, cursor
from unonnx.codegen.ir.graph import Block, Invalid, Model, Origin, Unsupported, Value
from unonnx.codegen.ir.naming import is_parameter_name
from unonnx.codegen.ir.scopes import ROOT, Scope
from unonnx.errors import Blocker, ConversionError
from unonnx.options import Options

# Each fork doubles the work that follows it, so both their nesting and their number are capped.
_DEEPEST_FORK = 12
_MOST_FORKS = 2000
# So does each level of loops whose shapes grow, since their bodies are translated again.
_MOST_BODIES = 100_000


@dataclass
class Body:
    """A `Subgraph`. Its `Invalid` nodes go to the caller, which may have another path to take."""

    importer: "Importer"
    proto: onnx.GraphProto
    frame: Frame

    def __call__(self, *inputs: Item, finish: Finish | None = None) -> list[Item]:
        if len(inputs) != len(self.proto.input):
            raise Invalid(f"its subgraph takes {len(self.proto.input)} inputs, not {len(inputs)}")
        frame, outputs = self.frame.child(), [entry.name for entry in self.proto.output]
        self.importer.add_initializers(self.proto, frame)
        frame.values.update(zip((entry.name for entry in self.proto.input), inputs, strict=True))
        self.importer.bodies += 1
        if self.importer.bodies > _MOST_BODIES:
            raise Unsupported("its nested loops take too long to settle their shapes")
        self.importer.nesting += 1
        try:
            return self.importer.run(self.proto.node, outputs, frame, finish)
        finally:
            self.importer.nesting -= 1


class Importer:
    def __init__(self, proto: onnx.ModelProto, folder: Path, options: Options) -> None:
        self.proto, self.folder, self.options = proto, folder, options
        self.functions = {(f.domain, f.name, f.overload): f for f in proto.functions}
        self.uses = Counter(name for node in model_nodes(proto) for name in node.input)
        graph = proto.graph
        typed = (entry for entry in (*graph.value_info, *graph.output) if entry.type.ByteSize())
        self.declared = {entry.name: entry.type for entry in typed}
        stored = {
            t.name for t in (*graph.initializer, *(s.values for s in graph.sparse_initializer))
        }
        self.inputs = {entry.name: entry.type for entry in graph.input if entry.name not in stored}
        self.blockers: dict[Blocker, None] = {}
        # The innermost node that an error came from.
        self.culprits: dict[Unsupported, Blocker] = {}
        self.class_names: dict[Scope, str] = {}
        # The calls of each function from each scope, by the names of their results.
        self.calls: dict[Scope, dict[tuple[str, ...], int]] = defaultdict(dict)
        # How many subgraphs and forks are open, and how many there have been.
        self.nesting = self.open_forks = self.bodies = self.forks = 0

    def import_model(self) -> Model:
        graph, values = self.proto.graph, self._input_values()
        body = Block([value for value in values.values() if isinstance(value, Value)])
        results: list[Item] = []
        with building(body):
            try:
                results = self._run_graph(values)
            except Unsupported as error:
                fallback = Blocker(f"An output is refused: {error}.")
                self.blockers[self.culprits.get(error, fallback)] = None
            except Blocked:
                pass
        names = [entry.name for entry in graph.output]
        for name, result in zip(names, results, strict=False):
            if isinstance(result, Value) and not result.is_list:
                body.outputs.append(result)
            else:
                self.blockers[Blocker(f"The output {name!r} is not a tensor.")] = None
        if self.blockers:
            others = unsupported_nodes(self.proto, self.options.allow_custom_ops)
            raise ConversionError(self.blockers | dict.fromkeys(others))
        inputs = [*map(port_of, self.inputs, self.inputs.values(), body.inputs)]
        outputs = [
            port_of(o.name, o.type, v) for o, v in zip(graph.output, body.outputs, strict=True)
        ]
        return Model(body, inputs, outputs, self.class_names)

    def _input_values(self) -> dict[str, Value | Blocked]:
        unranked = [name for name, kind in self.inputs.items() if declared_rank(kind) is None]
        ranks = settle_ranks(unranked, self._fits)
        values: dict[str, Value | Blocked] = {}
        for name, kind in self.inputs.items():
            try:
                values[name] = declared_value(name, kind, ranks.get(name))
            except Unsupported as error:
                self.blockers[Blocker(f"The input {name!r} is refused: {error}.")] = None
                values[name] = Blocked()
        return values

    def _fits(self, ranks: dict[str, int]) -> bool:
        """Whether the graph can run on inputs of these ranks, and gives the ranks it declares."""
        trial = Importer(self.proto, self.folder, self.options)
        trial.nesting = 1
        values: dict[str, Value | Blocked] = dict.fromkeys(self.inputs, Blocked())
        for name, kind in self.inputs.items():
            with suppress(Unsupported):
                values[name] = declared_value(name, kind, ranks.get(name))
        try:
            with building(Block()), suppress(Blocked):
                trial._run_graph(values, is_strict=True)
        except Unsupported:
            return False
        return True

    def _run_graph(self, inputs: dict[str, Value | Blocked], is_strict: bool = False) -> list[Item]:
        graph, frame = self.proto.graph, Frame(ChainMap({**inputs}), opsets_of(self.proto))
        self.add_initializers(graph, frame)

        def check_ranks(results: list[Item]) -> list[Item]:
            """Declared ranks are often stale, so they count only to choose between guesses."""
            for entry, result in zip(graph.output, results, strict=True):
                rank = result.rank if isinstance(result, Value) else None
                if (is_strict or self.open_forks) and declared_rank(entry.type) not in (None, rank):
                    raise Invalid(f"the output {entry.name!r} doesn't have its declared rank")
            return results

        return self.run(graph.node, [entry.name for entry in graph.output], frame, check_ranks)

    def add_initializers(self, graph: onnx.GraphProto, frame: Frame) -> None:
        sparse = [dense_tensor(entry, self.folder) for entry in graph.sparse_initializer]
        from_torch = self.proto.producer_name == "pytorch"
        for tensor in (*graph.initializer, *sparse):
            try:
                value = stored_value(tensor, self.folder, tensor.name, may_be_weight=True)
                assert value.constant
                value.constant.is_from_module = from_torch and is_parameter_name(tensor.name)
                self.bind(frame, tensor.name, value)
            except Unsupported as error:
                frame.values[tensor.name] = error  # It blocks the nodes that read it.

    def run(
        self,
        nodes: Sequence[onnx.NodeProto],
        outputs: list[str],
        frame: Frame,
        finish: Finish | None = None,
    ) -> list[Item]:
        return self.run_in_order(running_order(nodes, outputs), outputs, frame, finish)

    def run_in_order(
        self,
        nodes: Sequence[onnx.NodeProto],
        outputs: list[str],
        frame: Frame,
        finish: Finish | None,
    ) -> list[Item]:
        at, done = cursor(), 0
        outer = at.origin
        try:
            while done < len(nodes):
                node, done = nodes[done], done + 1
                if not frame.is_standard:
                    scope = frame.scope.child(*scope_of(node, self.class_names))
                    at.origin = Origin(node_name(node), node.op_type, scope or outer.scope)
                try:
                    self._run_node(node, frame)
                except Diverges:
                    fork = self._fork(node, nodes[done:], outputs, frame)
                    with self._blaming(node, frame):
                        if (taken := fork.until_alike()) is None:
                            return fork.to_the_end(finish)
                    done += taken
        finally:
            at.origin = outer
        results = [self._look_up(name, frame) for name in outputs]
        return finish(results) if finish else results

    def _fork(
        self, node: onnx.NodeProto, rest: Sequence[onnx.NodeProto], outputs: list[str], frame: Frame
    ) -> Fork:
        graphs = attributes_of(node, frame.attributes)
        then, otherwise = (Body(self, graphs[f"{k}_branch"].g, frame) for k in ("then", "else"))
        condition = ops.read_int(items.tensor(self._look_up(node.input[0], frame)))
        return Fork(self, node, condition, (then, otherwise), rest, outputs, frame)

    @contextmanager
    def forking(self) -> Iterator[None]:
        if self.open_forks >= _DEEPEST_FORK or self.forks >= _MOST_FORKS:
            raise Unsupported("too many branches in a row give results of different ranks")
        self.open_forks, self.forks = self.open_forks + 1, self.forks + 1
        try:
            yield
        finally:
            self.open_forks -= 1

    @contextmanager
    def _blaming(self, node: onnx.NodeProto, frame: Frame) -> Iterator[None]:
        try:
            yield
        except Unsupported as error:
            if not frame.is_standard:
                self.culprits.setdefault(error, Blocker(str(error), node_name(node), node.op_type))
            raise

    def _run_node(self, node: onnx.NodeProto, frame: Frame) -> None:
        try:
            with self._blaming(node, frame):
                results = self._translate(node, frame)
                if any(node.output[len(results) :]):
                    raise Unsupported(f"only its first {len(results)} outputs are supported")
            for name, result in zip(node.output, results, strict=False):
                self.bind(frame, name, result)
            return
        except Blocked:
            pass
        except Unsupported as error:
            if isinstance(error, Diverges):
                if node.op_type == "If":
                    raise
                if frame.is_standard:  # Only the If itself can be forked.
                    raise Unsupported(str(error)) from error
            is_invalid = isinstance(error, Invalid)
            if frame.is_standard or (is_invalid and self.nesting and not self.blockers):
                raise
            blocker = self.culprits.pop(error)
            # After a blocker, shapes are guesses, and a fault in them may not be the model's.
            if not (is_invalid and self.blockers):
                self.blockers[blocker] = None
        for name in node.output:
            frame.values[name] = self._stand_in(name) if self.blockers else Blocked()

    def bind(self, frame: Frame, name: str, item: Item) -> None:
        if isinstance(item, Value) and name and not (frame.is_standard or item.is_list):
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
        try:
            return declared_value(name, self.declared[name])
        except (KeyError, Unsupported):
            return Blocked()

    def _translate(self, node: onnx.NodeProto, frame: Frame) -> Sequence[Item]:
        domain = domain_of(node.domain)
        attributes = attributes_of(node, frame.attributes)
        if function := self.functions.get((node.domain, node.op_type, node.overload)):
            return self._call_local(function, node, attributes, frame)
        if self.options.allow_custom_ops and is_custom(node, frame.opsets):
            given = {key: self._attribute(a, node, frame) for key, a in attributes.items()}
            inputs = [self._look_up(name, frame) for name in node.input]
            return call_stub(node, inputs, given, self.declared)
        check_names(node, attributes, frame.opsets)
        if (domain, node.op_type) in OPERATORS:
            return self._call_operator(OPERATORS[domain, node.op_type], node, attributes, frame)
        inputs = [self._look_up(name, frame) for name in node.input]
        body, attributes = standard_body(node, attributes, inputs, domain, frame.opsets[domain])
        inner = Frame(ChainMap(), frame.opsets | opsets_of(body), ROOT, attributes, True)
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
            # A loop's body may be translated several times, and its calls keep their numbers.
            calls = self.calls[scope.child(function.name)]
            number = calls.setdefault(tuple(node.output), len(calls) + 1)
            scope = scope.child(function.name + (f"_{number}" if number > 1 else ""))
        self.class_names.setdefault(scope, function.name)
        opsets = frame.opsets | opsets_of(function)
        inner = Frame(ChainMap(), opsets, scope, defaults | attributes)
        inputs = [self._look_up(name, frame) for name in node.input]
        return self._call(function, inputs, node, inner)

    def _call(
        self, function: onnx.FunctionProto, inputs: list[Item], node: onnx.NodeProto, frame: Frame
    ) -> list[Item]:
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
        keywords = {key: self._attribute(a, node, frame) for key, a in attributes.items()}
        if "opset" in operator.keywords:
            keywords.setdefault("opset", frame.opsets[domain_of(node.domain)])
        if "outputs" in operator.keywords:
            keywords["outputs"] = [bool(name) for name in node.output]
        inputs = [self._look_up(name, frame) for name in node.input]
        try:
            operator.signature.bind(*inputs, **keywords)
        except TypeError as error:
            raise Invalid(f"its inputs and attributes don't fit the operator: {error}") from error
        if node.op_type == "Identity" and _is_copied_weight(inputs[0], node.output[0]):
            return [_copy_of_weight(inputs[0], node.output[0])]
        stored = [isinstance(item, Value) and item.constant for item in inputs if item is not None]
        cursor().folds = self.options.simplify or not (stored and all(stored))
        try:
            result = operator.translate(*inputs, **keywords)
        except (AttributeError, IndexError, TypeError, ValueError, ZeroDivisionError) as error:
            # Operands of a rank or count that the operator rules out. One of the wrong kind may be
            # no fault of the model's, so it must not pass for a branch that can't run.
            kind = Unsupported if isinstance(error, AttributeError | TypeError) else Invalid
            raise kind(f"its inputs and attributes don't fit the operator: {error}") from error
        finally:
            cursor().folds = True
        return result if isinstance(result, tuple) else [result]

    def _attribute(self, attribute: AttributeProto, node: onnx.NodeProto, frame: Frame) -> Any:
        match attribute.type:
            case AttributeProto.GRAPH:
                return Body(self, attribute.g, frame)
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
