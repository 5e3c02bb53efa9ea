"""Quantisation. Each operator is a support function, or a layer from the same folder."""

from unonnx.codegen.emit.emitters import Emitters
from unonnx.codegen.emit.tensors import Stored, stored_size
from unonnx.codegen.ir import ops
from unonnx.codegen.ir.dtypes import FLOATS, INT8, UINT8
from unonnx.codegen.ir.graph import Node
from unonnx.codegen.ir.ops.quantized import SLOTS
from unonnx.codegen.passes.rewriting import Replacement, made_by
from unonnx.codegen.pytorch.syntax import call
from unonnx.codegen.pytorch.writer import TorchWriter, stored_dtype
from unonnx.codegen.source.code import Code, Size, code

EMITTERS = Emitters[TorchWriter]()

# All that `torch._weight_int4pack_mm_for_cpu` takes.
_BFLOAT16_BLOCK_SIZES = (32, 64, 128, 256)


def _has_stored_codes(product: Node) -> bool:
    return product.output.dtype in FLOATS and product.operands[2].dtype not in FLOATS


@EMITTERS.lowers("integer_matmul")
def on_stored_codes(node: Node) -> Replacement:
    """The kernel takes a matrix of weights as it is stored, and not as floats."""
    x, zero, floats, weight_zero = node.operands
    cast = made_by(floats, "cast") if floats.dtype in FLOATS else None
    if not cast or not (weight := cast.operands[0]).is_stored or weight.dtype not in (INT8, UINT8):
        return None
    if weight.rank != 2 or weight.size == 0 or zero.rank or weight_zero.rank > 1:
        return None
    return ops.like(node, [x, zero, weight, weight_zero], node.output.dtype)


EMITTERS.rows({"integer_matmul": "stored_code_matmul({}, {}, {}, {})"}, when=_has_stored_codes)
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


def _apply_layer(w: TorchWriter, node: Node, layer: str, *sizes: Size, **options: object) -> Code:
    x, _, bias, _, zero_point = node.inputs
    assert x
    options |= {"bias": None if bias else False, "zero_point": True if zero_point else None}
    options |= {"dtype": stored_dtype(x.dtype)}
    keywords = {name: str(value) for name, value in options.items() if value is not None}
    tensors = {name: Stored(v) for name, v in zip(SLOTS, node.inputs[1:], strict=True) if v}
    member = w.layer(node, layer, call(layer, *sizes, **keywords), tensors)
    return w.compute(node, member, w.use(x))


def _with_bias(w: TorchWriter, node: Node, product: Code) -> Code:
    return code("{} + {}", product, w.use(bias)) if (bias := node.inputs[2]) else product


@EMITTERS.emits("block_linear")
def block_linear(w: TorchWriter, node: Node) -> Code:
    (x, weight, _, scale, zero_point), bits = node.inputs, node.attrs["bits"]
    assert x and weight and scale
    if not w.owns(node):
        codes = code("split_bytes({}, bits={})", w.use(weight), bits)
        zero = w.use(zero_point) if zero_point else "None"
        product = w.compute(node, "block_matmul", w.use(x), codes, w.use(scale), zero, bits=bits)
        return _with_bias(w, node, product)
    block_size = stored_size(weight, 2, "block_size", 8 // bits).value
    is_rounded = node.attrs["may_round"] and bits == 4 and block_size in _BFLOAT16_BLOCK_SIZES
    return _apply_layer(
        w,
        node,
        "BlockLinearBfloat16" if is_rounded else "BlockLinearFloat32",
        stored_size(weight, 1, "in_features", block_size),
        stored_size(weight, 0, "out_features"),
        bits=bits,
        block_size=block_size,
    )


@EMITTERS.emits("int8_linear")
def int8_linear(w: TorchWriter, node: Node) -> Code:
    x, weight, _, scale, zero_point = node.inputs
    assert x and weight and scale
    if not w.owns(node):
        operands = filter(None, (x, weight, scale, zero_point))
        return _with_bias(w, node, call("int8_matmul", *map(w.use, operands)))
    return _apply_layer(
        w,
        node,
        "Int8Linear",
        stored_size(weight, 0, "in_features"),
        stored_size(weight, 1, "out_features"),
        signed=False if weight.dtype == UINT8 else None,
        per_channel=None if scale.rank else False,
    )
