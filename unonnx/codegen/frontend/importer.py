"""Walk an ONNX graph, translating each node into core operators and collecting every blocker."""

from collections import ChainMap, Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import onnx
from onnx import AttributeProto

from unonnx.codegen.frontend import items
from unonnx.codegen.frontend.branching import Diverges, Final, Forked, RankDepends, deciding
from unonnx.codegen.frontend.custom import call_stub, is_custom
from unonnx.codegen.frontend.equal_weights import (
    Reader,
    copy_of_weight,
    is_copied_weight,
    is_merged_weight,
)
from unonnx.codegen.frontend.failures import explained
from unonnx.codegen.frontend.forking import Fork, Way, either_way, sides_of, way_of
from unonnx.codegen.frontend.frames import Blocked, Finish, Frame
from unonnx.codegen.frontend.functions import attributes_of, standard_body
from unonnx.codegen.frontend.inputs import declared_inputs, declared_rank, declared_value
from unonnx.codegen.frontend.lengths import for_any_length
from unonnx.codegen.frontend.loading import domain_of, model_nodes, opsets_of
from unonnx.codegen.frontend.operators import OPERATORS
from unonnx.codegen.frontend.ordering import node_name, running_order
from unonnx.codegen.frontend.ports import as_item
from unonnx.codegen.frontend.registry import Item, Operator
from unonnx.codegen.frontend.scopes import scope_of
from unonnx.codegen.frontend.stored import floats_of
from unonnx.codegen.frontend.survey import check_names, is_private, opsets_in_force
from unonnx.codegen.frontend.tensors import dense_tensor, stored_value
from unonnx.codegen.frontend.trials import Trials
from unonnx.codegen.ir import ops
from unonnx.codegen.ir.builder import cursor
from unonnx.codegen.ir.graph import Invalid, Origin, Unsupported, Value
from unonnx.codegen.ir.paths import is_module_parameter
from unonnx.codegen.ir.scopes import ROOT, Scope
from unonnx.errors import Blocker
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
        names = [entry.name for entry in self.proto.input]
        if len(inputs) < len(names):  # Before IR version 4, initializers were inputs too.
            names = list(declared_inputs(self.proto))
        if len(inputs) != len(names):
            raise Invalid(f"its subgraph takes {len(names)} inputs, not {len(inputs)}")
        frame, outputs = self.frame.child(), [entry.name for entry in self.proto.output]
        self.importer.add_initializers(self.proto, frame)
        frame.values.update(zip(names, inputs, strict=True))
        self.importer.bodies += 1
        if self.importer.bodies > _MOST_BODIES:
            raise Unsupported("its nested loops take too long to settle their shapes")
        with self.importer.nested():
            return self.importer.run(self.proto.node, outputs, frame, finish)


class Importer:
    def __init__(
        self, proto: onnx.ModelProto, folder: Path, options: Options, trials: Trials
    ) -> None:
        self.proto, self.folder, self.options, self.trials = proto, folder, options, trials
        self.functions = {(f.domain, f.name, f.overload): f for f in proto.functions}
        self.uses = Counter(name for node in model_nodes(proto) for name in node.input)
        graph = proto.graph
        typed = (entry for entry in (*graph.value_info, *graph.output) if entry.type.ByteSize())
        self.declared = {entry.name: entry.type for entry in typed}
        self.inputs = declared_inputs(graph, options.shape)
        self.blockers: dict[Blocker, None] = {}
        # The innermost node that an error came from.
        self.culprits: dict[Unsupported, Blocker] = {}
        self.class_names: dict[Scope, str] = {}
        # The calls of each function from each scope, by the names of their results.
        self.calls: dict[Scope, dict[tuple[str, ...], int]] = defaultdict(dict)
        # How many subgraphs and forks are open, and how many there have been.
        self.nesting = self.open_forks = self.bodies = self.forks = 0

    def run_graph(self, inputs: Mapping[str, Value]) -> list[Item]:
        """An input that isn't given blocks the nodes that read it."""
        graph, blocked = self.proto.graph, dict.fromkeys(self.inputs, Blocked())
        given = {name: as_item(value) for name, value in inputs.items()}
        frame = Frame(ChainMap({**blocked, **given}), opsets_in_force(self.proto))
        self.add_initializers(graph, frame)
        cursor().always_runs = True

        def finish(results: list[Item]) -> list[Item]:
            """Declared ranks are often stale, so they count only to choose between others."""
            pairs = zip(graph.output, results, strict=True)
            ranks = ((declared_rank(o.type), x.rank) for o, x in pairs if isinstance(x, Value))
            return Final(results, all(declared in (None, rank) for declared, rank in ranks))

        return self.run(graph.node, [entry.name for entry in graph.output], frame, finish)

    def add_initializers(self, graph: onnx.GraphProto, frame: Frame) -> None:
        from_torch = self.proto.producer_name == "pytorch"
        sparse = {entry.values.name: entry for entry in graph.sparse_initializer}
        for tensor in (*graph.initializer, *(entry.values for entry in sparse.values())):
            try:
                if tensor.name in sparse:
                    tensor = dense_tensor(sparse[tensor.name], self.folder)
                value = stored_value(tensor, self.folder, tensor.name, True)
                assert value.constant
                is_from_module = from_torch and is_module_parameter(value.constant.name)
                value.constant.is_from_module = value.constant.has_path = is_from_module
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
                except Diverges as reason:
                    with self._blaming(node, frame):
                        outcome = self._fork(reason, node, nodes[done:], outputs, frame, finish)
                    if not isinstance(outcome, int):
                        return outcome
                    done += outcome
        finally:
            at.origin = outer
        results = [self._look_up(name, frame) for name in outputs]
        return finish(results) if finish else results

    def _fork(
        self,
        reason: Diverges,
        node: onnx.NodeProto,
        rest: Sequence[onnx.NodeProto],
        outputs: list[str],
        frame: Frame,
        finish: Finish | None,
    ) -> int | list[Item]:
        """As `Fork.run`."""

        def follow(way: Way) -> int | list[Item]:
            return Fork(self, node, way, rest, outputs, frame).run(finish)

        def again(*, finish: Finish) -> list[Item]:
            return self.run_in_order([node], list(node.output), frame.child(), finish)

        attributes = attributes_of(node, frame.attributes)
        if function := self._function_of(node):
            return follow(partial(self._call_local, function, node, attributes, frame))
        if isinstance(reason, Forked):
            way = sides_of(reason)
            if not reason.needed:
                return follow(way)
        elif isinstance(reason, RankDepends):
            way = partial(either_way, reason.condition, again, again)
        else:
            then, other = (Body(self, attributes[f"{k}_branch"].g, frame) for k in ("then", "else"))
            condition = ops.read_int(items.tensor(self._look_up(node.input[0], frame)))
            return follow(partial(either_way, condition, then, other))

        known = len(self.blockers)
        with suppress(Unsupported), self.nested():
            outcome = follow(way)
            if len(self.blockers) == known:
                return outcome
        # The unusual rank can't be followed, as into a loop, so the bundle declines it.
        while len(self.blockers) > known:
            self.blockers.popitem()
        ops.support_only(reason.condition, str(reason))
        with deciding(reason.condition):
            if isinstance(reason, Forked):
                return follow(way_of(reason.then))
            self._run_node(node, frame)
        return 0

    @contextmanager
    def nested(self) -> Iterator[None]:
        self.nesting += 1
        try:
            yield
        finally:
            self.nesting -= 1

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
                has_paths = node.op_type == "If" or self._function_of(node)
                if has_paths or isinstance(error, RankDepends | Forked):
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

    def _look_up(self, name: str, frame: Frame, reader: Reader | None = None) -> Item:
        if not name:
            return None
        if name not in frame.values:
            raise Unsupported(f"nothing in the graph defines the value {name!r}")
        item = frame.values[name]
        if isinstance(item, Exception):
            raise item
        return copy_of_weight(item, "", reader) if is_merged_weight(item) else item

    def _stand_in(self, name: str) -> Value | Blocked:
        """A value of the declared type, so that the nodes after a blocker are checked too."""
        try:
            value = declared_value(name, self.declared[name])
        except (KeyError, Unsupported):
            return Blocked()
        return Blocked() if value.optional else value

    def _function_of(self, node: onnx.NodeProto) -> onnx.FunctionProto | None:
        return self.functions.get((node.domain, node.op_type, node.overload))

    def _translate(self, node: onnx.NodeProto, frame: Frame) -> Sequence[Item]:
        domain = domain_of(node.domain)
        attributes = attributes_of(node, frame.attributes)
        if function := self._function_of(node):
            return self._call_local(function, node, attributes, frame)
        if self.options.allow_custom_ops and is_custom(node, frame.opsets):
            given = {key: self._attribute(a, node, frame) for key, a in attributes.items()}
            inputs = [self._look_up(name, frame) for name in node.input]
            return call_stub(node, inputs, given, self.declared)
        attributes = {name: a for name, a in attributes.items() if not is_private(name)}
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
        finish: Finish | None = None,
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
        return self._call(function, inputs, node, inner, finish)

    def _call(
        self,
        function: onnx.FunctionProto,
        inputs: list[Item],
        node: onnx.NodeProto,
        frame: Frame,
        finish: Finish | None = None,
    ) -> list[Item]:
        frame.values.update(dict.fromkeys(function.input))
        frame.values.update(zip(function.input, inputs, strict=False))
        wanted = [own and name for name, own in zip(function.output, node.output, strict=False)]
        return self.run(function.node, wanted, frame, finish)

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
        if "declared" in operator.keywords:
            keywords["declared"] = [self.declared.get(name) for name in node.output]
        if "trials" in operator.keywords:
            keywords["trials"] = self.trials
        first = next(iter(node.output), "")
        inputs = [self._look_up(name, frame, (first, at)) for at, name in enumerate(node.input)]
        try:
            operator.signature.bind(*inputs, **keywords)
        except TypeError as error:
            raise Invalid(f"its inputs and attributes don't fit the operator: {error}") from error
        if node.op_type == "Identity" and is_copied_weight(inputs[0], first):
            return [copy_of_weight(inputs[0], first, (first, 0))]
        stored = [isinstance(item, Value) and item.constant for item in inputs if item is not None]

        def translate(given: Sequence[Item]) -> list[Item]:
            cursor().folds = self.options.simplify or not (stored and all(stored))
            try:
                result = operator.translate(*given, **keywords)
            except (AttributeError, IndexError, TypeError, ValueError, ZeroDivisionError) as error:
                opset = frame.opsets[domain_of(node.domain)]
                raise explained(error, node, attributes, given, opset) from error
            finally:
                cursor().folds = True
            return list(result) if isinstance(result, tuple) else [result]

        return for_any_length(translate, inputs)

    def _attribute(self, attribute: AttributeProto, node: onnx.NodeProto, frame: Frame) -> Any:
        match attribute.type:
            case AttributeProto.UNDEFINED:
                raise Invalid(f"its attribute {attribute.name!r} has no type")
            case AttributeProto.GRAPH:
                return Body(self, attribute.g, frame)
            case AttributeProto.TENSOR | AttributeProto.SPARSE_TENSOR:
                tensor = attribute.t
                if attribute.HasField("sparse_tensor"):
                    tensor = dense_tensor(attribute.sparse_tensor, self.folder)
                # Exporters that use initializers keep constant nodes for what isn't trained.
                may_be_weight = not self.proto.graph.initializer and not frame.is_standard
                return stored_value(tensor, self.folder, node.output[0], may_be_weight)
            case AttributeProto.FLOATS:
                return floats_of(node, attribute)
            case AttributeProto.STRING:
                return attribute.s.decode(errors="replace")
            case AttributeProto.STRINGS:
                return [text.decode(errors="replace") for text in attribute.strings]
        return onnx.helper.get_attribute_value(attribute)
