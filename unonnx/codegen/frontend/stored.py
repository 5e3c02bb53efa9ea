"""Where a model keeps tensors."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import onnx

OCCURRENCE = "unonnx.occurrence"


class Stored(NamedTuple):
    name: str
    tensor: onnx.TensorProto | onnx.SparseTensorProto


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
    seen = Counter[str]()
    for name, tensor in stored_tensors(model):
        if seen[name] and isinstance(tensor, onnx.TensorProto):
            tensor.metadata_props.add(key=OCCURRENCE, value=str(seen[name]))
        seen[name] += 1
