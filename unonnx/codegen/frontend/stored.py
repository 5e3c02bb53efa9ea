"""Where a model keeps tensors, and the lists that classical models have in their place."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import onnx

OCCURRENCE = "unonnx.occurrence"
_PLACE = "unonnx.place "


class Stored(NamedTuple):
    name: str
    tensor: onnx.TensorProto | onnx.SparseTensorProto


class StoredList(NamedTuple):
    """An attribute of floats, under the first output of its node."""

    name: str
    occurrence: int
    attribute: onnx.AttributeProto


class Floats(list[float]):
    """An attribute's numbers, with the fields of the step that reads them from the file."""

    place: dict[str, Any]


def stored_tensors(model: onnx.ModelProto) -> Iterator[Stored]:
    """Initializers and the tensors of nodes, by the names that nodes read them under."""
    yield from _stored_in(model.graph)
    for function in model.functions:
        yield from _stored_in(function)


def _stored_in(owner: onnx.GraphProto | onnx.FunctionProto) -> Iterator[Stored]:
    if isinstance(owner, onnx.GraphProto):
        yield from (Stored(tensor.name, tensor) for tensor in owner.initializer)
        yield from (Stored(tensor.values.name, tensor) for tensor in owner.sparse_initializer)
    for node in owner.node:
        name = next(iter(node.output), "")
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _stored_in(attribute.g)
            elif attribute.type == onnx.AttributeProto.TENSOR:
                yield Stored(name, attribute.t)
            elif attribute.type == onnx.AttributeProto.SPARSE_TENSOR:
                yield Stored(name, attribute.sparse_tensor)


def stored_lists(model: onnx.ModelProto) -> Iterator[StoredList]:
    seen = Counter[tuple[str, str]]()
    nodes = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    for node in nodes:
        for attribute in node.attribute:
            nodes += attribute.g.node
            if node.domain == "ai.onnx.ml" and node.output and attribute.floats:
                yield StoredList(node.output[0], seen[node.output[0], attribute.name], attribute)
                seen[node.output[0], attribute.name] += 1


def _mark_lists(model: onnx.ModelProto) -> None:
    """Each gets its place, which it keeps when its node is rewritten."""
    for name, occurrence, attribute in stored_lists(model):
        place = {"name": name, "attribute": attribute.name, "occurrence": occurrence}
        attribute.doc_string = _PLACE + json.dumps({key: v for key, v in place.items() if v})


def floats_of(node: onnx.NodeProto, attribute: onnx.AttributeProto) -> list[float]:
    is_own = node.domain == "ai.onnx.ml" and any(each is attribute for each in node.attribute)
    if not is_own or not attribute.floats or not attribute.doc_string.startswith(_PLACE):
        return list(attribute.floats)
    numbers = Floats(attribute.floats)
    numbers.place = json.loads(attribute.doc_string.removeprefix(_PLACE))
    return numbers


def all_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """Each piece of data, with those of sparse tensors and of functions' defaults."""
    tensors = [stored.tensor for stored in stored_tensors(model)]
    for function in model.functions:
        tensors += (entry.t for entry in function.attribute_proto if entry.HasField("t"))
    for tensor in tensors:
        yield from (
            (tensor,) if isinstance(tensor, onnx.TensorProto) else (tensor.values, tensor.indices)
        )


def number_namesakes(model: onnx.ModelProto) -> None:
    """Branches may each have a tensor of one name, so the later ones are marked with a number."""
    _mark_lists(model)
    seen = Counter[str]()
    for name, tensor in stored_tensors(model):
        if seen[name] and isinstance(tensor, onnx.TensorProto):
            tensor.metadata_props.add(key=OCCURRENCE, value=str(seen[name]))
        seen[name] += 1
