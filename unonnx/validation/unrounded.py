"""The whole model, without the rounding that onnxruntime chooses for MatMulNBits."""

from pathlib import Path

import onnx

from unonnx.validation.layers.bfloat16_kernel import in_bfloat16
from unonnx.validation.reference import Reference


def unrounded(model: Path, reference: Reference, as_torch_rounds: bool = False) -> Reference:
    """Raises ReferenceFailed."""
    proto = onnx.load(model, format="protobuf", load_external_data=False)
    _rewrite(proto.graph, as_torch_rounds)
    for function in proto.functions:
        _rewrite(function, as_torch_rounds)
    return reference.beside(proto)


def _rewrite(body: onnx.GraphProto | onnx.FunctionProto, as_torch_rounds: bool) -> None:
    nodes = []
    for node in body.node:
        may_round = False
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _rewrite(attribute.g, as_torch_rounds)
            elif (node.op_type, attribute.name) == ("MatMulNBits", "accuracy_level"):
                may_round, attribute.i = attribute.i > 1, 0
        nodes += in_bfloat16(node) if may_round and as_torch_rounds else [node]
    body.ClearField("node")
    body.node.extend(nodes)
