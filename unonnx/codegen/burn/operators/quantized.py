"""Quantisation. Each operator is the support function of the same name."""

from unonnx.codegen.bundle.weights import dtype_code
from unonnx.codegen.burn.writer import BurnWriter
from unonnx.codegen.emit.emitters import Emitters
from unonnx.codegen.ir import ops
from unonnx.codegen.ir.dtypes import FLOATS
from unonnx.codegen.ir.emptiness import is_filled
from unonnx.codegen.ir.graph import Node
from unonnx.codegen.ir.ops import quantized
from unonnx.codegen.passes.empty_axes import filled_unless
from unonnx.codegen.passes.rewriting import Replacement
from unonnx.codegen.source.code import Code, code

EMITTERS = Emitters[BurnWriter]()

EMITTERS.rows(
    {
        "quantize": "quantize({}, {}, {})",
        "saturate": "saturate({}, {})",
        "fake_quantize": "fake_quantize({}, {}, {})",
        "dynamic_quantize": "dynamic_quantize({})",
    }
)


@EMITTERS.guards("quantize", "dequantize", "fake_quantize")
def without_scales(node: Node) -> Replacement:
    """The support functions can't add axes to an empty scale."""
    return filled_unless(is_filled(*node.operands[1].shape), node)


@EMITTERS.lowers("dequantize")
def of_float_codes(node: Node) -> Replacement:
    codes, scale, zero_point, _ = node.inputs
    if not (codes and scale and zero_point and codes.dtype in FLOATS):
        return None
    return quantized.dequantize(codes - ops.convert(zero_point, codes.dtype), scale)


@EMITTERS.emits("dequantize")
def dequantize(w: BurnWriter, node: Node) -> Code:
    (codes, scale, zero_point, bias), result = node.inputs, node.output
    assert codes and scale
    steps = w.aligned(codes, result)
    if zero_point:
        return code("dequantize({}, {}, {})", steps, w.use(scale), w.use(zero_point))
    if codes.dtype != result.dtype:
        steps = code(f"{{}}.cast(FloatDType::{dtype_code(result.dtype)})", steps)
    real = code("{} * {}", steps, w.aligned(scale, result))
    return code("{} + {}", real, w.aligned(bias, result)) if bias else real


@EMITTERS.emits("integer_matmul")
def integer_matmul(w: BurnWriter, node: Node) -> Code:
    a, a_zero_point, b, b_zero_point = node.operands
    return code(
        "{}({}, {}, {}, {})",
        "code_matmul" if node.output.dtype in FLOATS else "integer_matmul",
        w.aligned(a, node.output),
        w.use(a_zero_point),
        w.aligned(b, node.output),
        w.use(b_zero_point),
    )


@EMITTERS.emits("split_bytes")
def split_bytes(w: BurnWriter, node: Node) -> Code:
    return code("split_bytes({}, {})", w.use(node.operands[0]), node.attrs["bits"])
