"""The float form of each quantised operator. A function raises `Unknown` to leave its node."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from onnx import NodeProto

from unonnx.codegen.frontend.dequantizing import arrays
from unonnx.codegen.frontend.dequantizing.codings import Coding, reshaped
from unonnx.codegen.frontend.dequantizing.draft import Draft, Unknown, attributes
from unonnx.codegen.frontend.dequantizing.values import Coded, real
from unonnx.codegen.ir.dtypes import Array

# Returns the name of what takes the place of the node's result.
Form = Callable[[Draft, NodeProto], str]


def _inputs(node: NodeProto, count: int) -> list[str]:
    return [*node.input, *[""] * count][:count]


def _real(draft: Draft, node: NodeProto, names: Sequence[str], axis: int = 1) -> str:
    codes, scale, zero_point = names
    return real(draft, Coded(codes, scale, zero_point, axis), node)


def _coded(draft: Draft, node: NodeProto, result: str, scale: str, zero_point: str) -> str:
    """The result as codes again. Readers that have a float form look through this."""
    if not zero_point:  # It would decide the type of the codes.
        raise Unknown
    return draft.add("QuantizeLinear", [result, scale, zero_point], node)


def _bias(draft: Draft, codes: str, *scales: str, factor: float = 1.0) -> list[str]:
    if not codes:
        return []
    first, second = (draft.array(scale).reshape(-1) for scale in scales)
    bias = draft.array(codes).astype(np.float32) * (first * second * np.float32(factor))
    coding = Coding(draft.trace(codes), draft.trace(scales[1]), factor=float(first[0]) * factor)
    return [draft.store(bias.astype(first.dtype), codes, coding)]


def _dequantize(draft: Draft, node: NodeProto) -> str:
    result = real(draft, Coded.of(node), node)
    kind = attributes(node).get("output_dtype")
    return draft.add("Cast", [result], node, to=kind) if kind else result


def _conv(draft: Draft, node: NodeProto) -> str:
    names = _inputs(node, 9)
    operands = [_real(draft, node, names[:3]), _real(draft, node, names[3:6], 0)]
    operands += _bias(draft, names[8], names[1], names[4])
    return _coded(draft, node, draft.add("Conv", operands, node, **attributes(node)), *names[6:8])


def _matmul(draft: Draft, node: NodeProto) -> str:
    names = _inputs(node, 8)
    operands = [_real(draft, node, names[:3], -2), _real(draft, node, names[3:6], -1)]
    return _coded(draft, node, draft.add("MatMul", operands, node), *names[6:])


def _gemm(draft: Draft, node: NodeProto) -> str:
    names, given = _inputs(node, 9), attributes(node)
    operands = [
        _real(draft, node, names[:3]),
        _real(draft, node, names[3:6], 1 - given.get("transB", 0)),
    ]
    operands += _bias(draft, names[6], names[1], names[4], factor=given.get("alpha", 1.0))
    result = draft.add("Gemm", operands, node, **given)
    return _coded(draft, node, result, *names[7:]) if names[7] else result


def _on_values(op: str, count: int, draft: Draft, node: NodeProto) -> str:
    """For the operators that take `count` coded tensors, and then the result's parameters."""
    given = attributes(node)
    if given.pop("channels_last", 0):
        raise Unknown
    if (given.pop("opset", draft.opset) < 13) != (draft.opset < 13):  # Softmax changed then.
        raise Unknown
    if op == "Softmax":
        given.setdefault("axis", -1)
    plain = [node.input[0]] if op == "Where" else []
    names = _inputs(node, len(plain) + 3 * count + 2)[len(plain) :]
    operands = [_real(draft, node, names[3 * at : 3 * at + 3]) for at in range(count)]
    return _coded(draft, node, draft.add(op, plain + operands, node, **given), *names[-2:])


def _concat(draft: Draft, node: NodeProto) -> str:
    parts = [_real(draft, node, node.input[at : at + 3]) for at in range(2, len(node.input), 3)]
    joined = draft.add("Concat", parts, node, **attributes(node))
    return _coded(draft, node, joined, *node.input[:2])


def _linear(draft: Draft, node: NodeProto, x: str, weight: str, bias: str) -> str:
    product = draft.add("MatMul", [x, weight], node)
    return draft.add("Add", [product, bias], node) if bias else product


def _dynamic_matmul(draft: Draft, node: NodeProto) -> str:
    x, *weight, bias = _inputs(node, 5)
    return _linear(draft, node, x, _real(draft, node, weight, -1), bias)


def _matmul_to_float(draft: Draft, node: NodeProto) -> str:
    *names, bias = _inputs(node, 7)
    x, weight = _real(draft, node, names[0::2], -2), _real(draft, node, names[1::2], -1)
    return _linear(draft, node, x, weight, bias)


def _scaled_sums(draft: Draft, node: NodeProto) -> str:
    """Cast(integer product) * scales, as dynamic quantisation writes a layer."""
    for sums, scales in (node.input, node.input[::-1]):
        cast = draft.makers.get(sums)
        product = draft.makers.get(cast.input[0]) if cast and cast.op_type == "Cast" else None
        if product and product.op_type in ("MatMulInteger", "ConvInteger"):
            return _integer_product(draft, product, scales)
    raise Unknown


def _integer_product(draft: Draft, product: NodeProto, scales: str) -> str:
    x, weight, x_zero, weight_zero = _inputs(product, 4)
    source, both = draft.makers.get(x) or NodeProto(), draft.makers.get(scales)
    factors = list(both.input) if both and both.op_type == "Mul" else []
    x_scale = next(
        iter((source.input if source.op_type == "QuantizeLinear" else source.output)[1:]), ""
    )
    if x_scale in factors:
        factors.remove(x_scale)
        (weight_scale,) = factors
    elif source.op_type == "QuantizeLinear" and draft.array(x_scale).size == 1:
        weight_scale = draft.store(np.asarray(draft.array(scales) / draft.array(x_scale)), scales)
    else:
        raise Unknown
    is_conv = product.op_type == "ConvInteger"
    if is_conv and (per_channel := draft.array(weight_scale)).size > 1:
        if per_channel.ndim < 2 or per_channel.shape[-1] > 1:
            raise Unknown
        flat = draft.store(np.array([-1]), f"{weight_scale}_shape")
        weight_scale = draft.add("Reshape", [weight_scale, flat], NodeProto(output=[weight_scale]))
    operands = [
        _real(draft, product, (x, x_scale, x_zero)),
        _real(draft, product, (weight, weight_scale, weight_zero), 0 if is_conv else -1),
    ]
    return draft.add("Conv" if is_conv else "MatMul", operands, product, **attributes(product))


def _matmul_n_bits(draft: Draft, node: NodeProto) -> str:
    x, packed, scales, zero_points, group_index, bias = _inputs(node, 6)
    given: dict[str, Any] = {"bits": 4} | attributes(node)
    if group_index or given.get("weight_prepacked"):
        raise Unknown
    rows, bits = given["N"], given["bits"]
    codes = arrays.unpacked(draft.array(packed).reshape(rows, -1), bits)[:, : given["K"]]
    zero = draft.array(zero_points).reshape(rows, -1) if zero_points else None
    scale = draft.array(scales).reshape(rows, -1)
    weight = arrays.dequantized(codes, scale, _zero_points(zero, bits), 1, given["block_size"])
    coding = Coding(
        reshaped(draft.trace(packed), (rows, draft.array(packed).size // rows)),
        reshaped(draft.trace(scales), scale.shape),
        None if zero is None else reshaped(draft.trace(zero_points), zero.shape),
        block_size=given["block_size"],
        packed_bits=bits,
        is_transposed=True,
    )
    return _linear(draft, node, x, draft.store(weight.T, packed, coding), bias)


def _zero_points(stored: Array | None, bits: int) -> Array:
    if stored is None:
        return np.array(2 ** (bits - 1))
    return arrays.unpacked(stored, bits) if stored.dtype == np.uint8 else stored


def _gather_blocks(draft: Draft, node: NodeProto) -> str:
    table, indices, scales, zero_points = _inputs(node, 4)
    given = {"bits": 4, "block_size": 128, "gather_axis": 0, "quantize_axis": 1} | attributes(node)
    codes, zero, axis = (
        draft.array(table),
        draft.optional_array(zero_points),
        given["quantize_axis"],
    )
    bits = given["bits"] if codes.dtype == np.uint8 else 0
    if bits:
        codes, zero = arrays.unpacked(codes, bits), _zero_points(zero, bits)
    block_size = given["block_size"] or codes.shape[axis]
    rows = arrays.dequantized(codes, draft.array(scales), zero, axis, block_size)
    coding = replace(draft.coding(table, scales, zero_points, axis, block_size), packed_bits=bits)
    weight = draft.store(rows, table, coding)
    return draft.add("Gather", [weight, indices], node, axis=given["gather_axis"])


_UNARY = ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax")
FORMS: dict[str, Form] = {
    "DequantizeLinear": _dequantize,
    "DynamicQuantizeMatMul": _dynamic_matmul,
    "GatherBlockQuantized": _gather_blocks,
    "MatMulIntegerToFloat": _matmul_to_float,
    "MatMulNBits": _matmul_n_bits,
    "Mul": _scaled_sums,
    "QGemm": _gemm,
    "QLinearConcat": _concat,
    "QLinearConv": _conv,
    "QLinearMatMul": _matmul,
    **{f"QLinear{op}": partial(_on_values, op, 1) for op in _UNARY},
    **{f"QLinear{op}": partial(_on_values, op, 2) for op in ("Add", "Mul", "Where")},
}
