"""Operands for which the standard gives no result, so that any difference proves nothing."""

import math
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import onnx
from onnx import helper

from unonnx.report import Edge
from unonnx.validation.compare import is_close
from unonnx.validation.layers.flat_graph import FlatGraph, FlatNode, Part
from unonnx.validation.reference import Library, ReferenceFailed
from unonnx.validation.tensors import Array, is_float

# Whether these pass NaN on, or where they rank it, differs even between onnxruntime's kernels.
_ORDERING = frozenset(
    {"ArgMax", "ArgMin", "Clip", "GlobalMaxPool", "Hardmax", "Max", "MaxPool", "Min"}
    | {"NonMaxSuppression", "ReduceMax", "ReduceMin", "Relu", "TopK", "Unique"}
    | {"LinearClassifier", "SVMClassifier"}
)
# Their kernels clamp what isn't finite, or spread it by the order of their sums.
_FINITE_ONLY = frozenset(
    {"DFT", "DynamicQuantizeLinear", "DynamicQuantizeMatMul", "GRU", "LSTM", "QuantizeLinear"}
    | {"RNN", "STFT"}
)
_POOLS = frozenset({"AveragePool", "LpPool", "MaxPool", "QLinearAveragePool"})
_NORMS = frozenset(
    {"GroupNormalization", "InstanceNormalization", "LayerNormalization"}
    | {"MeanVarianceNormalization"}
)


def undefined_case(node: FlatNode, edge: Edge, value: Callable[[str], Array]) -> str | None:
    """What is undefined about this node's run, on an edge set of this kind."""
    with suppress(ReferenceFailed):
        if case := _case(node.proto, edge, value):
            return f"node {node.name!r} ({node.proto.op_type}) {case}"
    return None


def references_disagree(flat: FlatGraph, part: Part, name: str, actual: Array) -> bool:
    """Whether a step has an empty operand, and onnx.reference gives the bundle's result for it.

    onnxruntime skips some work on empty operands, and then leaves a wrong result.
    """
    if all(array.size for array in part.inputs.values()):
        return False
    try:
        second = flat.part([name], library="onnx.reference")
        return is_close(second.run(second.inputs)[name], actual)
    except ReferenceFailed:
        return False


def misread_operators(model: onnx.ModelProto, library: Library) -> set[str]:
    """onnx.reference gives these their meaning of opset 13 in any opset."""
    is_old = any(
        each.domain in ("", "ai.onnx") and each.version < 13 for each in model.opset_import
    )
    return {"Hardmax", "LogSoftmax", "Softmax"} if is_old and library == "onnx.reference" else set()


def _case(node: onnx.NodeProto, edge: Edge, value: Callable[[str], Array]) -> str | None:
    operator = node.op_type
    settings = {attribute.name: attribute.i for attribute in node.attribute}
    operands = map(value, filter(None, node.input))
    if edge in ("large", "nonfinite", "selection", "branch"):
        if operator in _ORDERING and any(np.isnan(operand).any() for operand in operands):
            return "compares NaN, which the standard leaves open"
        if operator in _FINITE_ONLY and not np.isfinite(value(node.input[0])).all():
            return "takes NaN or Inf, which the standard leaves open"
        if operator == "GridSample" and not np.isfinite(value(node.input[1])).all():
            return "samples at NaN or Inf, which the standard leaves open"
        if operator == "Cast" and (dtype := helper.tensor_dtype_to_np_dtype(settings["to"])):
            is_lossy = dtype.kind in "iu" and not _fits(value(node.input[0]), np.iinfo(dtype))
            return "casts a float that the integer type can't hold" if is_lossy else None
    if edge in ("empty", "selection"):
        if (
            operator == "ReduceMean"
            and not value(node.input[0]).size
            and value(node.output[0]).size
        ):
            return "takes the mean of nothing, which the standard leaves open"
        has_states = operator in ("GRU", "LSTM", "RNN") and any(node.output[1:])
        if has_states and not value(node.input[0]).shape[settings.get("layout", 0)]:
            return "runs no steps, after which onnxruntime's last states are whatever memory held"
        if operator == "Concat" and (result := value(node.output[0])).size:
            # onnxruntime skips such an operand, but leaves room for it.
            is_unfilled = sum(operand.size for operand in operands) != result.size
            return "joins an empty operand whose other axes don't fit" if is_unfilled else None
    if operator == "Inverse" and len(set(value(node.input[0]).shape[-2:])) > 1:
        return "inverts a matrix that isn't square"
    if operator == "CropAndResize" and not value(node.input[0]).size:
        return "crops an image that has no pixels"
    if operator in _POOLS and _window_is_too_large(node, value(node.input[0])):
        return "has a window larger than its input, where onnxruntime departs from the standard"
    if operator == "Attention" and not node.domain and settings.get("is_causal"):
        queries, keys = (value(name).shape[-2] for name in node.input[:2])
        if queries == 1 < keys:
            return "has one causal query for several new keys, which onnxruntime doesn't mask"
    if operator in _NORMS and _normalised_count(operator, settings, value(node.input[0])) == 1:
        return "normalises a single element, which leaves only its rounding"
    return None


def _fits(values: Array, limits: "np.iinfo[np.integer]") -> bool:
    if not is_float(values.dtype):
        return True
    wide = values.astype(np.float64)
    return bool(np.all((wide > limits.min - 1.0) & (wide < limits.max + 1.0)))


def _window_is_too_large(node: onnx.NodeProto, x: Array) -> bool:
    settings = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    if not x.size or settings.get("auto_pad", b"").startswith(b"SAME"):
        return 0 in x.shape[2:]
    rank = len(kernel := settings["kernel_shape"])
    pads, dilations = settings.get("pads", [0] * 2 * rank), settings.get("dilations", [1] * rank)
    sizes = x.shape[1:-1] if settings.get("channels_last") else x.shape[2:]
    return any(
        (kernel[at] - 1) * dilations[at] + 1 > size + pads[at] + pads[rank + at]
        for at, size in enumerate(sizes)
    )


def _normalised_count(operator: str, settings: dict[str, int], x: Array) -> int:
    match operator:
        case "LayerNormalization":
            return math.prod(x.shape[settings.get("axis", -1) :])
        case "GroupNormalization":
            return math.prod(x.shape[1:]) // settings["num_groups"]
        case "InstanceNormalization":
            return math.prod(x.shape[2:])
    return math.prod((*x.shape[:1], *x.shape[2:]))
