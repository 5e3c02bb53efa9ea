"""The float tensor that a tensor of codes stands for, as it was before it was rounded."""

import math
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from onnx import NodeProto, TensorProto, helper

from unonnx.codegen.frontend.dequantizing import arrays
from unonnx.codegen.frontend.dequantizing.draft import Draft, Unknown, attributes

# Operators that give the same on codes as on what they stand for.
_MOVES = {"DepthToSpace", "Expand", "Flatten", "Gather", "Identity", "MaxPool", "Reshape", "Resize"}
_MOVES |= {"Slice", "SpaceToDepth", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"}
_MEANS = {"AveragePool", "GlobalAveragePool", "GlobalMaxPool", "ReduceMean", "ReduceMax", "Pad"}
_LOWEST = dict.fromkeys(["Abs", "Exp", "HardSigmoid", "Relu", "Sigmoid", "Softmax", "Sqrt"], 0)
_LOWEST |= {"Erf": -1, "Tanh": -1}
_LAYERS = {"Add", "BatchNormalization", "Conv", "ConvTranspose", "Gemm", "MatMul"}
# A measured range is never a whole number wide. That of a Clip is: 6 for ReLU6.
_CLIP_WIDTHS = range(1, 13)
_DEPTH = 8


class Coded(NamedTuple):
    """The names of a tensor of codes and of its parameters, as DequantizeLinear takes them."""

    codes: str
    scale: str
    zero_point: str = ""
    axis: int = 1
    block_size: int = 0

    @classmethod
    def of(cls, node: NodeProto) -> "Coded":
        given = attributes(node)
        first, scale, zero_point = [*node.input, ""][:3]
        return cls(first, scale, zero_point, given.get("axis", 1), given.get("block_size", 0))


def real(draft: Draft, coded: Coded, reader: NodeProto) -> str:
    key = (coded.codes, *_parameters(draft, coded))
    if key not in draft.known:
        try:
            draft.known[key] = _traced(draft, coded, reader)
        except Unknown:  # The codes are an input, or what made them has no float form.
            more = {"axis": coded.axis} if draft.opset >= 13 else {}
            more |= {"block_size": coded.block_size} if coded.block_size else {}
            draft.known[key] = draft.add("DequantizeLinear", coded[:3], reader, "", **more)
    return draft.known[key]


def _parameters(draft: Draft, coded: Coded) -> tuple[object, ...]:
    """Equal for two tensors whose codes mean the same."""
    try:
        scale, zero_point = draft.array(coded.scale), draft.optional_array(coded.zero_point)
    except Unknown:
        return coded[1:]
    zeros = zero_point.tobytes() if zero_point is not None and zero_point.any() else b""
    return scale.tobytes(), zeros, *(coded[3:] if scale.size > 1 else ())


def _traced(draft: Draft, coded: Coded, reader: NodeProto) -> str:
    maker = draft.makers.get(coded.codes) or NodeProto()
    if maker.op_type == "DynamicQuantizeLinear" and tuple(maker.output) == coded[:3]:
        return maker.input[0]
    if maker.op_type == "QuantizeLinear":
        if _parameters(draft, Coded.of(maker)) != _parameters(draft, coded):
            raise Unknown
        return _before_rounding(draft, maker)
    scale, zero_point = draft.array(coded.scale), draft.optional_array(coded.zero_point)
    if scale.size == 1 and (positions := _moved_inputs(maker, zero_point is not None)):
        return _moved(draft, maker, positions, coded)
    array = arrays.dequantized(draft.array(coded.codes), scale, zero_point, *coded[3:])
    return draft.store(array, coded.codes, draft.coding(*coded))


def _moved_inputs(node: NodeProto, has_zero_point: bool) -> list[int]:
    """The positions of the inputs whose elements a node only passes on."""
    if node.op_type == "Concat":
        return list(range(len(node.input)))
    if node.op_type == "Pad" and any(node.input[2:3]):
        return [0, 2]
    if node.op_type == "Pad":
        is_filled = attributes(node).get("mode", b"constant") == b"constant"
        return [] if is_filled and has_zero_point else [0]
    return [0] if node.op_type in _MOVES else []


def _moved(draft: Draft, move: NodeProto, positions: list[int], coded: Coded) -> str:
    twin = NodeProto()
    twin.CopyFrom(move)
    for at in positions:
        twin.input[at] = real(draft, coded._replace(codes=move.input[at]), move)
    twin.output[:] = map(draft.fresh, move.output)
    draft.keep(twin)
    for codes, floats in zip(move.output, twin.output, strict=True):
        draft.known[codes, *_parameters(draft, coded)] = floats
    return twin.output[list(move.output).index(coded.codes)]


def _before_rounding(draft: Draft, quantize: NodeProto) -> str:
    """Quantisers drop a Relu or a Clip when the range of the codes does its work."""
    x, scale_name, zero_name, axis, block_size = Coded.of(quantize)
    try:
        scale, zero_point = draft.array(scale_name), draft.optional_array(zero_name)
        if zero_point is None:
            kind = attributes(quantize).get("output_dtype") or TensorProto.UINT8
            zero_point = np.zeros((), helper.tensor_dtype_to_np_dtype(kind))
    except Unknown:
        return x
    if "int" not in zero_point.dtype.name:
        return x
    with suppress(Unknown):  # A weight that is rounded in each run.
        codes = arrays.quantized(draft.array(x), scale, zero_point, axis, block_size)
        weight = arrays.dequantized(codes, scale, zero_point, axis, block_size)
        coding = replace(draft.coding(*Coded.of(quantize)), rounded_to=zero_point.dtype.name)
        return draft.store(weight, x, coding)
    if scale.size > 1 or _is_input(draft, x):
        return x
    zero, step = int(zero_point.item()), float(scale.item())
    low, high = ((code - zero) * step for code in arrays.code_range(zero_point))
    lowest, width = _lowest(draft, x, _DEPTH), round(high - low)
    is_clip = width in _CLIP_WIDTHS and math.isclose(high - low, width, rel_tol=1e-6)
    if is_clip and lowest == -math.inf and draft.makers[x].op_type in _LAYERS:
        bounds = {"min": round(low, 5), "max": round(high, 5)}
        if draft.opset < 11:
            return draft.add("Clip", [x], quantize, "", **bounds)
        ends = [draft.store(np.array(n, scale.dtype), name) for name, n in bounds.items()]
        return draft.add("Clip", [x, *ends], _beside(draft.makers[x], "Clip"))
    if low == 0 > lowest:
        return draft.add("Relu", [x], _beside(draft.makers[x], "Relu"))
    return x


def _beside(layer: NodeProto, op: str) -> NodeProto:
    """A place for an activation: in the module around the layer, and not inside the layer's own."""
    path = layer.name.split("/")[: -1 if layer.op_type == "Add" else -2]
    return NodeProto(name="/".join([*path, op]), output=[f"{layer.output[0]}_{op}"])


def _is_input(draft: Draft, name: str) -> bool:
    while (node := draft.makers.get(name)) and node.op_type in _MOVES:
        name = node.input[0]
    return node is None


def _lowest(draft: Draft, name: str, depth: int) -> float:
    with suppress(Unknown):
        return float(draft.array(name).min(initial=math.inf))
    node = draft.makers.get(name)
    if node is None or depth == 0:
        return -math.inf
    if node.op_type in _LOWEST:
        return _LOWEST[node.op_type]

    def operand(at: int) -> float:
        return _lowest(draft, node.input[at], depth - 1)

    match node.op_type:
        case op if op in _MOVES or op in _MEANS:
            return min(operand(0), 0)
        case "Add":
            return operand(0) + operand(1)
        case "Clip" if any(node.input[1:2]):
            return operand(1)
        case "Concat":
            return min(map(operand, range(len(node.input))))
        case "Mul" | "Div" | "MatMul" if operand(0) >= 0 and operand(1) >= 0:
            return 0
        case "Pow" if operand(1) == 2:
            return 0
    return -math.inf
