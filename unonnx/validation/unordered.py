"""Outputs that are right in any order: those of a TopK that needn't sort."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from unonnx.validation.tensors import Tensors


@dataclass(frozen=True)
class Unordered:
    values: str
    indices: str | None
    axis: int
    is_descending: bool


def find_unordered(graph: ir.Graph) -> list[Unordered]:
    found = []
    for node in graph:
        if node.op_type == "TopK" and not node.attributes.get_int("sorted", 1):
            values, indices = (v.name if v.is_graph_output() else None for v in node.outputs)
            if values:
                axis, largest = (
                    node.attributes.get_int(*a) for a in (("axis", -1), ("largest", 1))
                )
                found.append(Unordered(values, indices, axis, bool(largest)))
    return found


def in_order(outputs: Tensors, unordered: Sequence[Unordered]) -> Tensors:
    """With those outputs as a sorting TopK gives them. Each index stays with its value."""
    outputs = dict(outputs)
    for each in unordered:
        values = outputs.get(each.values)
        indices = outputs.get(each.indices or each.values)
        # What is missing or misshapen is left for the comparison to find.
        if values is None or indices is None or values.shape != indices.shape:
            continue
        if -values.ndim <= each.axis < values.ndim:
            ranks = np.unique(values, return_inverse=True)[1].reshape(values.shape)
            order = np.lexsort((indices, -ranks if each.is_descending else ranks), each.axis)
            for name in filter(None, (each.values, each.indices)):
                outputs[name] = np.take_along_axis(outputs[name], order, each.axis)
    return outputs
