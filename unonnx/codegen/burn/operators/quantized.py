"""Quantisation. Each operator is a support function, or a layer from the same folder."""

from unonnx.codegen.bundle.weights import dtype_code
from unonnx.codegen.burn.syntax import dtype_name
from unonnx.codegen.burn.writer import BurnWriter
from unonnx.codegen.emit.emitters import Emitters
from unonnx.codegen.emit.tensors import Stored, stored_size
from unonnx.codegen.ir import ops
from unonnx.codegen.ir.dtypes import FLOATS
from unonnx.codegen.ir.emptiness import is_filled
from unonnx.codegen.ir.graph import Node
from unonnx.codegen.ir.ops import quantized
from unonnx.codegen.passes.empty_axes import filled_unless
from unonnx.codegen.passes.rewriting import Replacement
from unonnx.codegen.source.code import Argument, Code, code, joined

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


def _apply_layer(
    w: BurnWriter, node: Node, layer: str, arguments: list[Argument], options: str = ""
) -> Code:
    x, _, bias, _, zero_point = node.inputs
    assert x
    options += ".with_zero_point()" * bool(zero_point) + ".with_bias()" * bool(bias)
    build = code(f"{layer}::new({{}}, device){options}", joined(arguments))
    slots = zip(quantized.SLOTS, node.inputs[1:], strict=True)
    member = w.layer(node, layer, build, {name: Stored(v) for name, v in slots if v})
    return code("{}.forward({})", member, w.use(x))


def _apply_function(w: BurnWriter, node: Node, function: str, *settings: Argument) -> Code:
    x, weight, bias, scale, zero_point = node.inputs
    assert x and weight and scale
    tensors = [w.use(x), w.use(weight), w.use(scale)]
    zero = code("Some({})", w.use(zero_point)) if zero_point else "None"
    product = code(f"{function}({{}})", joined([*tensors, zero, *settings]))
    return code("{} + {}", product, w.aligned(bias, node.output)) if bias else product


@EMITTERS.emits("block_linear")
def block_linear(w: BurnWriter, node: Node) -> Code:
    weight, bits = node.operands[1], node.attrs["bits"]
    if not w.owns(node):
        return _apply_function(w, node, "block_matmul", bits)
    block_size = stored_size(weight, 2, "block_size", 8 // bits).value
    inputs = stored_size(weight, 1, "in_features", block_size)
    outputs = stored_size(weight, 0, "out_features")
    return _apply_layer(w, node, "BlockLinear", [inputs, outputs, bits, block_size])


@EMITTERS.emits("int8_linear")
def int8_linear(w: BurnWriter, node: Node) -> Code:
    _, weight, _, scale, _ = node.inputs
    assert weight and scale
    if not w.owns(node):
        return _apply_function(w, node, "int8_matmul")
    sizes = [stored_size(weight, 0, "in_features"), stored_size(weight, 1, "out_features")]
    options = ".per_channel()" * scale.rank
    return _apply_layer(w, node, "Int8Linear", [*sizes, dtype_name(weight.dtype)], options)
