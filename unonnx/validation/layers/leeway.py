"""Nodes for which onnxruntime's result is not the only right one, or not the most exact.

Such nodes are rewritten twice, to give the two ends of what is right.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import onnx
from onnx import helper, numpy_helper

from unonnx.report import Leeway
from unonnx.validation.layers.bfloat16_kernel import in_bfloat16, with_ties_of
from unonnx.validation.layers.flat_graph import FlatGraph, Part
from unonnx.validation.layers.forests import tilt, tilt_count
from unonnx.validation.layers.judging import judge
from unonnx.validation.layers.unwritten import has_unwritten_rows, with_rows_cleared
from unonnx.validation.reference import ReferenceFailed
from unonnx.validation.tensors import Array, Tensors, is_float

# An interpolated level this close to a boundary may fall on either side of it.
_LEVEL_ROUNDING = 1e-3


@dataclass(frozen=True)
class Range:
    """What the wanted values may be, and why."""

    ends: tuple[Tensors, ...]
    """Two, or for tied votes one for each class."""
    kinds: list[Leeway]

    def nearest(self, name: str, actual: Array) -> Array | None:
        """What comes closest to the bundle's value, unless that has another shape or type."""
        ends = [end[name] for end in self.ends]
        if any((end.shape, end.dtype) != (actual.shape, actual.dtype) for end in ends):
            return None
        if not is_float(actual.dtype) and "integer_resize" not in self.kinds:
            # Nothing lies between two indices.
            return np.where(np.any([end == actual for end in ends], 0), actual, ends[0])
        with np.errstate(invalid="ignore"):
            between = np.clip(actual, np.min(ends, 0), np.max(ends, 0))
            return np.where(between == between, between, ends[-1]).astype(actual.dtype)


def range_of(
    flat: FlatGraph, part: Part, wanted: list[str], is_rounded: bool = False
) -> Range | None:
    """None if no node of the part leaves any leeway.

    With `is_rounded`, the second end has what a bfloat16 kernel gives for MatMulNBits.
    """
    nodes = [node.proto for node in part.nodes if _kind(node.proto)]
    if not nodes:
        return None
    try:
        operands = flat.part([node.input[0] for node in nodes])
        dtypes = {name: array.dtype for name, array in operands.run(operands.inputs).items()}
        kinds = [kind for node in nodes if (kind := _kind(node, dtypes[node.input[0]]))]
        if not kinds:
            return None
        if is_rounded:
            kinds = ["bfloat16_kernel" if kind == "accuracy_level" else kind for kind in kinds]
        count = max(2, *map(tilt_count, nodes))
        rewrites = (partial(_rewrite, dtypes, end, end > 0 and is_rounded) for end in range(count))
        parts = (flat.part(wanted, rewrite=rewrite) for rewrite in rewrites)
        return Range(tuple(each.run(each.inputs) for each in parts), list(dict.fromkeys(kinds)))
    except ReferenceFailed:
        return None


def leeway_taken(flat: FlatGraph, part: Part, name: str, actual: Array, half: bool) -> list[Leeway]:
    """The kinds that make the bundle's result of a step right, if any do."""
    leeway = range_of(flat, part, [name])
    if leeway is None or (nearest := leeway.nearest(name, actual)) is None:
        return []
    if judge(nearest, actual, list, half).verdict == "match":
        return leeway.kinds
    may_round = "accuracy_level" in leeway.kinds and actual.dtype == np.float32
    if may_round and (leeway := range_of(flat, part, [name], is_rounded=True)):
        rounded = with_ties_of(actual, leeway.ends[1][name])
        return leeway.kinds if judge(rounded, actual, list, half).verdict == "match" else []
    return []


def _kind(node: onnx.NodeProto, dtype: np.dtype[Any] | None = None) -> Leeway | None:
    """Without the type of its first operand, the kind that it may be."""
    settings = {attribute.name: attribute for attribute in node.attribute}
    match node.op_type:
        case "MatMulNBits" if "accuracy_level" in settings and settings["accuracy_level"].i > 1:
            return "accuracy_level"
        case "TopK" if "sorted" in settings and not settings["sorted"].i:
            return "unsorted_top_k"
        case "Resize" | "Upsample" if "mode" in settings and settings["mode"].s != b"nearest":
            return "integer_resize" if dtype is None or dtype.kind in "iu" else None
        case "Sigmoid":
            return "sigmoid_tail"
        case "TreeEnsembleClassifier":
            return "tied_votes"
        case "GroupQueryAttention" if has_unwritten_rows(node):
            return "unwritten_rows"
    return None


def _rewrite(
    dtypes: dict[str, np.dtype[Any]], end: int, is_rounded: bool, node: onnx.NodeProto
) -> list[onnx.NodeProto]:
    if not _kind(node):
        return [node]
    dtype = dtypes[node.input[0]]
    chain, is_high = _Chain(node), end > 0
    match _kind(node, dtype):
        case "accuracy_level":
            _set(node, "accuracy_level", 0)
            return in_bfloat16(node) if is_rounded and dtype == np.float32 else [node]
        case "unsorted_top_k":
            _set(node, "sorted", 1)
        case "tied_votes":
            tilt(node, end)
        case "unwritten_rows":
            return with_rows_cleared(node, dtype)
        case "sigmoid_tail" if is_high:
            # onnxruntime's is off by up to 1e-7 however small it is.
            chain.cast(np.dtype(np.float64)).add("Neg").add("Exp").add("Add", np.float64(1))
            return chain.add("Reciprocal").cast(dtype).nodes()
        case "integer_resize":
            # The standard doesn't say whether a level is rounded or cut off.
            most = 0.5 if dtype.kind == "u" else 1
            offset = most + _LEVEL_ROUNDING if is_high else -_LEVEL_ROUNDING
            chain.cast(np.dtype(np.float32)).repeat(node).add("Add", np.float32(offset)).add(
                "Floor"
            )
            limits = np.iinfo(dtype)
            chain.add("Max", np.float32(limits.min)).add("Min", np.float32(limits.max))
            return chain.cast(dtype).nodes()
    return [node]


def _set(node: onnx.NodeProto, name: str, number: int) -> None:
    next(attribute for attribute in node.attribute if attribute.name == name).i = number


class _Chain:
    """Nodes that lead from a node's first operand to its result, each taking the one before."""

    def __init__(self, node: onnx.NodeProto) -> None:
        self._last, self._result = node.input[0], node.output[0]
        self._nodes: list[onnx.NodeProto] = []

    def add(self, operator: str, constant: np.generic | None = None, **settings: Any) -> Self:
        operands = [self._last]
        if constant is not None:
            value = numpy_helper.from_array(np.asarray(constant))
            self._append(helper.make_node("Constant", [], [], value=value))
            operands.append(self._last)
        return self._append(helper.make_node(operator, operands, [], **settings))

    def cast(self, dtype: np.dtype[Any]) -> Self:
        return self.add("Cast", to=helper.np_dtype_to_tensor_dtype(dtype))

    def repeat(self, node: onnx.NodeProto) -> Self:
        node.input[0] = self._last
        return self._append(node)

    def nodes(self) -> list[onnx.NodeProto]:
        self._nodes[-1].output[0] = self._result
        return self._nodes

    def _append(self, node: onnx.NodeProto) -> Self:
        self._last = f"{self._result} step {len(self._nodes)}"
        node.output[:] = [self._last]
        self._nodes.append(node)
        return self
