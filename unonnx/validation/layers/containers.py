"""A model with sequences and optionals at its ends, as one with the tensors of a single run."""

import onnx
from onnx import helper

from unonnx.codegen.frontend.inputs import containers_of, declared_inputs
from unonnx.codegen.frontend.loading import all_nodes, subgraphs
from unonnx.validation.tensors import Tensors, item_name, items_of


def with_tensors_only(model: onnx.ModelProto, inputs: Tensors, outputs: Tensors) -> onnx.ModelProto:
    """Its inputs and outputs have the names in these two."""
    declared = declared_inputs(model.graph)
    is_plain = all(kind.HasField("tensor_type") for kind in declared.values())
    if is_plain and all(entry.name in outputs for entry in model.graph.output):
        return model
    flat = onnx.ModelProto.FromString(model.SerializeToString())
    results = [(entry.name, entry.type) for entry in flat.graph.output]
    packed = {name: f"{name} packed" for name, kind in declared.items() if _is_packed(kind)}
    _rename(flat.graph, packed)
    for name, new_name in packed.items():
        flat.graph.node.extend(_packing(name, new_name, declared[name], inputs))
    names = []
    for name, kind in results:
        if name in outputs and name not in packed:
            names.append(name)
        elif count := len(items_of(name, outputs)):
            flat.graph.node.extend(_unpacking(name, packed.get(name, name), kind, count))
            names += [item_name(name, at) for at in range(count)]
    del flat.graph.output[:]
    flat.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return flat


def _is_packed(kind: onnx.TypeProto) -> bool:
    return not kind.HasField("tensor_type")


def _rename(graph: onnx.GraphProto, names: dict[str, str]) -> None:
    for node in all_nodes(graph):
        node.input[:] = [names.get(name, name) for name in node.input]
        for entry in (entry for inner in subgraphs(node) for entry in inner.output):
            entry.name = names.get(entry.name, entry.name)


def _packing(name: str, result: str, kind: onnx.TypeProto, inputs: Tensors) -> list[onnx.NodeProto]:
    tensor, is_sequence, is_optional = containers_of(kind)
    items = [item_name(name, at) for at in range(len(items_of(name, inputs)))]
    if is_optional and not items and name not in inputs:
        return [helper.make_node("Optional", [], [result], type=kind.optional_type.elem_type)]
    if not is_sequence:
        return [helper.make_node("Optional", [name], [result])]
    if not items:
        return [helper.make_node("SequenceEmpty", [], [result], dtype=tensor.elem_type)]
    sequence = f"{name} items" if is_optional else result
    wrapping = [helper.make_node("Optional", [sequence], [result])] if is_optional else []
    return [helper.make_node("SequenceConstruct", items, [sequence]), *wrapping]


def _unpacking(name: str, source: str, kind: onnx.TypeProto, count: int) -> list[onnx.NodeProto]:
    nodes = []
    if containers_of(kind).is_optional:
        nodes.append(helper.make_node("OptionalGetElement", [source], [source := f"{name} held"]))
    for at in range(count):
        place, number = (
            f"{name} place {at}",
            helper.make_tensor("", onnx.TensorProto.INT64, [], [at]),
        )
        nodes.append(helper.make_node("Constant", [], [place], value=number))
        nodes.append(helper.make_node("SequenceAt", [source, place], [item_name(name, at)]))
    return nodes
