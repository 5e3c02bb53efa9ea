"""Lays a graph out as one run takes it: functions inlined, branches chosen and loops unrolled."""

from collections.abc import Generator, Mapping, Sequence
from itertools import count

import numpy as np
import onnx
from onnx import helper

from unonnx.codegen.frontend.ordering import node_name, running_order
from unonnx.validation.layers.flat_graph import FlatGraph, FlatNode
from unonnx.validation.tensors import Array

# A longer loop is checked as one step.
_MAX_PASSES = 256

Names = dict[str, str]
"""From the names in a graph or function to those in the flat graph."""
Attributes = Mapping[str, onnx.AttributeProto]
Unrolling = Generator[FlatNode, None, list[str]]
"""Yields each node once it is in the flat graph, and returns the flat names of the results."""


class Unroller:
    """Conditions are computed on the way, from whatever the caller has made known by then."""

    def __init__(self, model: onnx.ModelProto, flat: FlatGraph) -> None:
        self._flat, self._numbers = flat, count()
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}

    def graph(self, graph: onnx.GraphProto, names: Names, attributes: Attributes) -> Unrolling:
        names = dict(names)
        for tensor in graph.initializer:
            self._flat.add_constant(self._define(names, tensor.name), tensor)
        for sparse in graph.sparse_initializer:
            self._flat.add_constant(self._define(names, sparse.values.name), sparse)
        outputs = [output.name for output in graph.output]
        return (yield from self._nodes(graph.node, outputs, names, attributes))

    def _define(self, names: Names, name: str) -> str:
        names[name] = f"{name} #{next(self._numbers)}" if name else ""
        return names[name]

    def _known(self, array: Array) -> str:
        name = self._define({}, "known")
        self._flat.know_array(name, array)
        return name

    def _nodes(
        self, nodes: Sequence[onnx.NodeProto], outputs: list[str], names: Names, given: Attributes
    ) -> Unrolling:
        for node in running_order(nodes, outputs):
            attributes = _resolved(node, given)
            inputs = [names.get(name, "") for name in node.input]
            results = None
            if function := self._functions.get((node.domain, node.op_type, node.overload)):
                defaults = {attribute.name: attribute for attribute in function.attribute_proto}
                arguments = dict(zip(function.input, inputs, strict=False))
                results = yield from self._nodes(
                    function.node, list(function.output), arguments, defaults | attributes
                )
            elif node.op_type == "Constant" and "value" in attributes:
                results = [self._define(names, node.output[0])]
                self._flat.add_constant(results[0], attributes["value"].t)
            elif node.op_type == "If":
                branch = "then_branch" if self._flat.value(inputs[0]).item() else "else_branch"
                results = yield from self.graph(attributes[branch].g, names, given)
            elif node.op_type == "Loop":
                results = yield from self._loop(attributes["body"].g, inputs, names, given)
            if results:
                names.update(zip(node.output, results, strict=False))
                continue
            flat = _renamed(node, names, given)
            flat.output[:] = [self._define(names, name) for name in node.output]
            yield self._flat.add(flat, node_name(node), node.output)
        return [names.get(name, "") for name in outputs]

    def _loop(
        self, body: onnx.GraphProto, inputs: list[str], names: Names, given: Attributes
    ) -> Unrolling:
        """Returns no names for a loop that is better left whole."""
        limit, condition, *carried = [*inputs, "", ""][: max(len(inputs), 2)]
        passes = self._flat.value(limit).item() if limit else np.inf
        if passes > _MAX_PASSES and not condition:
            return []
        proceeds = condition or self._known(np.array(True))
        rows: list[list[Array]] = []
        while len(rows) < passes and (not condition or self._flat.value(proceeds).item()):
            if len(rows) == _MAX_PASSES:
                return []
            arguments = [self._known(np.array(len(rows), np.int64)), proceeds, *carried]
            # Old files go on to list the body's initializers.
            inner = names | dict(zip((entry.name for entry in body.input), arguments, strict=False))
            proceeds, *results = yield from self.graph(body, inner, given)
            carried = results[: len(carried)]
            rows.append([self._flat.value(name) for name in results[len(carried) :]])
        stacked = [self._known(np.stack(column)) for column in zip(*rows, strict=True)]
        return carried + stacked if rows else []


def _resolved(node: onnx.NodeProto, given: Attributes) -> dict[str, onnx.AttributeProto]:
    """The node's attributes, with those that refer to the enclosing function's filled in."""
    found = {a.name: given.get(a.ref_attr_name) if a.ref_attr_name else a for a in node.attribute}
    return {name: attribute for name, attribute in found.items() if attribute is not None}


def _renamed(node: onnx.NodeProto, names: Names, given: Attributes) -> onnx.NodeProto:
    inputs = [names.get(name, name) for name in node.input]
    copy = helper.make_node(
        node.op_type, inputs, node.output, domain=node.domain, overload=node.overload or None
    )
    for name, attribute in _resolved(node, given).items():
        copy.attribute.append(attribute)
        copy.attribute[-1].name = name
        if attribute.HasField("g"):
            graph = copy.attribute[-1].g
            own = {entry.name for entry in graph.input} | {t.name for t in graph.initializer}
            own |= {output for inner in graph.node for output in inner.output}
            outer = {old: new for old, new in names.items() if old not in own}
            del graph.node[:]
            graph.node.extend(_renamed(inner, outer, given) for inner in attribute.g.node)
            for output in graph.output:
                output.name = outer.get(output.name, output.name)
    return copy
