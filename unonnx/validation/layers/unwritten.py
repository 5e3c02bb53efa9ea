"""GroupQueryAttention with zeros in the rows that onnxruntime leaves as they happen to be."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from unonnx.validation.cache_lengths import LAST_POSITIONS, QUERY_COUNTS


def has_unwritten_rows(node: onnx.NodeProto) -> bool:
    is_open = bool(_setting(node, "sliding_window_cache")) or any(node.input[QUERY_COUNTS:])
    return is_open and node.op_type == "GroupQueryAttention"


def with_rows_cleared(node: onnx.NodeProto, dtype: np.dtype[Any]) -> list[onnx.NodeProto]:
    nodes, prefix = [node], node.output[0]

    def add(operator: str, *operands: Any, **settings: Any) -> str:
        names = [each if isinstance(each, str) else constant(each) for each in operands]
        nodes.append(helper.make_node(operator, names, [f"{prefix} step {len(nodes)}"], **settings))
        return str(nodes[-1].output[0])

    def constant(numbers: Any) -> str:
        return add("Constant", value=numpy_helper.from_array(np.asarray(numbers)))

    def per_sample(position: int, rank: int) -> str:
        numbers = add("Cast", node.input[position], to=onnx.TensorProto.INT64)
        return add("Reshape", numbers, [-1] + [1] * (rank - 1))

    def rows_of(output: int, axis: int) -> str:
        return add("Gather", add("Shape", node.output[output]), axis)

    def clear(output: int, rows: str, counts: str) -> None:
        is_used = add("Less", add("Reshape", add("Range", 0, rows, 1), [-1, 1]), counts)
        add("Where", is_used, node.output[output], np.zeros((), dtype))
        nodes[-1].output[0] = results[output]

    cleared = [0] * any(node.input[QUERY_COUNTS:])
    if _setting(node, "sliding_window_cache"):
        cleared += [at for at, name in enumerate(node.output[:3]) if at and name]
    results = {at: node.output[at] for at in cleared}
    for at in cleared:
        node.output[at] += " as written"
        if at == 0:
            clear(at, rows_of(at, 1), per_sample(QUERY_COUNTS, 3))
            continue
        # A full cache drops at once all the rows that the window has passed.
        capacity, end = rows_of(at, 2), add("Add", per_sample(LAST_POSITIONS, 4), 1)
        spare = add("Max", add("Sub", capacity, _setting(node, "local_window_size")), 0)
        excess, drop = add("Max", add("Sub", end, capacity), 0), add("Add", spare, 1)
        dropped = add("Mul", add("Div", add("Add", excess, spare), drop), drop)
        clear(at, capacity, add("Sub", end, dropped))
    return nodes


def _setting(node: onnx.NodeProto, name: str) -> int:
    return next((attribute.i for attribute in node.attribute if attribute.name == name), 0)
