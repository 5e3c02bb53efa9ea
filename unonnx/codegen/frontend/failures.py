"""Whose fault it is when a translation raises an error that it didn't mean to."""

from collections.abc import Sequence

import onnx
from onnx.shape_inference import InferenceError, infer_node_outputs

from unonnx.codegen.frontend.functions import Attributes, type_of
from unonnx.codegen.frontend.loading import domain_of
from unonnx.codegen.frontend.registry import Item
from unonnx.codegen.ir.builder import HOST_LIMIT
from unonnx.codegen.ir.dims import less
from unonnx.codegen.ir.graph import Invalid, Unsupported, Value


def explained(
    error: Exception,
    node: onnx.NodeProto,
    attributes: Attributes,
    inputs: Sequence[Item],
    opset: int,
) -> Unsupported:
    """`Invalid` only on the standard's word, since a branch that is invalid gets dropped."""
    if objection := _objection(node, attributes, inputs, opset):
        return Invalid(f"its inputs and attributes don't fit the operator: {objection}")
    return Unsupported(
        f"unonnx failed on it with {type(error).__name__}: {error}. "
        "If onnxruntime runs the model, this is a bug in unonnx"
    )


def _objection(
    node: onnx.NodeProto, attributes: Attributes, inputs: Sequence[Item], opset: int
) -> str:
    """What onnx's own inference has against the node, if it knows the operator."""
    domain = domain_of(node.domain)
    if not onnx.defs.has(node.op_type, opset, domain):
        return ""
    if any(attribute.HasField("g") for attribute in attributes.values()):
        return ""  # It couldn't see the values that a subgraph captures.
    call = onnx.helper.make_node(node.op_type, node.input, node.output, domain=domain)
    for name, attribute in attributes.items():
        call.attribute.append(attribute)
        call.attribute[-1].name = name
    given = dict(zip(node.input, inputs, strict=True))
    data = {
        name: onnx.numpy_helper.from_array(item.constant.load())
        for name, item in given.items()
        if isinstance(item, Value) and item.constant and less(item.size, HOST_LIMIT) == 1
    }
    types = {name: type_of(item) for name, item in given.items() if name}
    try:
        infer_node_outputs(onnx.defs.get_schema(node.op_type, opset, domain), call, types, data)
    except (InferenceError, onnx.checker.ValidationError) as objection:
        return str(objection).rpartition("] ")[2].rstrip(".")
    return ""
