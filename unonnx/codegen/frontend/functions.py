"""The definitions that the ONNX standard gives for some operators in terms of others."""

from typing import Any

import onnx
from onnx import AttributeProto

from unonnx.codegen.frontend.registry import Item
from unonnx.codegen.ir.graph import Unsupported, Value

Attributes = dict[str, AttributeProto]

_WHY_NOT = {
    "ImageDecoder": "neither target decodes image files; give the model the decoded pixels",
    **dict.fromkeys(
        ["RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit", "Tokenizer"],
        "neither target has tensors of strings; do this step before the model",
    ),
    **dict.fromkeys(
        ["BeamSearch", "GreedySearch", "Sampling", "WhisperBeamSearch"],
        "it is a whole search around a decoder; convert the decoder's own export instead",
    ),
    "AttnLSTM": "it has no translation; export the cell and its attention as a Loop",
    "GatherPacked": "it has no translation; export the table for Gather or GatherBlockQuantized",
    "MatMulFpQ4": "its weight is packed for one kind of processor; quantise to MatMulNBits instead",
    "MaxpoolWithMask": "it has no translation; export it as Where and MaxPool",
    "SparseAttention": "it has no translation; export it as GroupQueryAttention with a bias",
    "SparseToDenseMatMul": "a bundle takes no sparse tensors; export it as MatMul",
}


def attributes_of(node: onnx.NodeProto, caller: Attributes) -> Attributes:
    """The node's attributes, with those that refer to the calling node's filled in."""
    resolved = {
        a.name: caller.get(a.ref_attr_name) if a.ref_attr_name else a for a in node.attribute
    }
    return {name: attribute for name, attribute in resolved.items() if attribute is not None}


def has_standard_body(schema: onnx.defs.OpSchema) -> bool:
    return bool(schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]


def standard_schema(name: str, domain: str, opset: int) -> onnx.defs.OpSchema:
    """The schema of an operator that the standard defines by a function body."""
    if not onnx.defs.has(name, opset, domain):
        where = f"the domain {domain!r}" if domain else f"opset {opset}"
        if domain == "com.microsoft" and name in _WHY_NOT:
            raise Unsupported(_WHY_NOT[name])
        raise Unsupported(
            f"no such operator is known in {where}; "
            "define it with --functions, or write it yourself with --allow-custom-ops"
        )
    schema = onnx.defs.get_schema(name, opset, domain)
    if not has_standard_body(schema):
        raise Unsupported(_WHY_NOT.get(name, "the operator is not supported"))
    return schema


def standard_body(
    node: onnx.NodeProto, attributes: Attributes, inputs: list[Item], domain: str, opset: int
) -> tuple[onnx.FunctionProto, Attributes]:
    """The node's definition for these inputs, and the attributes to run that with."""
    schema = standard_schema(node.op_type, domain, opset)
    defaults = {
        name: a.default_value for name, a in schema.attributes.items() if a.default_value.type
    }
    return _definition(schema, node, attributes, inputs, opset), defaults | attributes


def _definition(
    schema: onnx.defs.OpSchema,
    node: onnx.NodeProto,
    attributes: Attributes,
    inputs: list[Item],
    opset: int,
) -> onnx.FunctionProto:
    def closest(versions: list[int]) -> int:
        return max((version for version in versions if version <= opset), default=min(versions))

    api: Any = schema  # Its stubs leave these methods out.
    if api.has_function:
        data = api.get_function_with_opset_version(closest(api.function_opset_versions))
    else:
        call = onnx.helper.make_node(node.op_type, node.input, node.output, domain=node.domain)
        for name, attribute in attributes.items():
            call.attribute.append(attribute)
            call.attribute[-1].name = name
        data = api.get_context_dependent_function_with_opset_version(
            closest(api.context_dependent_function_opset_versions),
            call.SerializeToString(),
            [type_of(item).SerializeToString() for item in inputs],
        )
    if not data:
        raise Unsupported("the standard defines no result for these inputs and attributes")
    return onnx.FunctionProto.FromString(data)


def type_of(item: Item) -> onnx.TypeProto:
    if isinstance(item, list):
        return onnx.helper.make_sequence_type_proto(type_of(item[0] if item else None))
    if not isinstance(item, Value):
        return onnx.TypeProto()
    shape = [size if isinstance(size, int) else None for size in item.shape]
    code = onnx.helper.np_dtype_to_tensor_dtype(item.dtype)
    tensor = onnx.helper.make_tensor_type_proto(code, shape)
    return onnx.helper.make_sequence_type_proto(tensor) if item.is_list else tensor
