"""Quantisation. Each operator is the support function of the same name."""

from unonnx.codegen.emit.emitters import Emitters
from unonnx.codegen.ir.dtypes import FLOATS
from unonnx.codegen.ir.graph import Node
from unonnx.codegen.pytorch.writer import TorchWriter
from unonnx.codegen.source.code import Code, code

EMITTERS = Emitters[TorchWriter]()

EMITTERS.rows({"dequantize": "dequantize({}, {}) + {}"}, when=lambda node: node.inputs[3])
EMITTERS.rows({"dequantize": "dequantize({}, {})"}, when=lambda node: node.inputs[2] is None)
EMITTERS.rows(
    {"integer_matmul": "code_matmul({}, {}, {}, {})"}, when=lambda node: node.output.dtype in FLOATS
)
EMITTERS.rows(
    {
        "quantize": "quantize({}, {}, {})",
        "saturate": "saturate({}, {})",
        "dequantize": "dequantize({}, {}, {})",
        "fake_quantize": "fake_quantize({}, {}, {})",
        "dynamic_quantize": "dynamic_quantize({})",
        "integer_matmul": "integer_matmul({}, {}, {}, {})",
    }
)


@EMITTERS.emits("split_bytes")
def split_bytes(w: TorchWriter, node: Node) -> Code:
    return code("split_bytes({}, bits={})", w.use(node.operands[0]), node.attrs["bits"])
