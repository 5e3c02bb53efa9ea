"""What in a graph makes some inputs riskier than others."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import onnx_ir as ir

from unonnx.validation.usage import scalar_of

_SELECTING = frozenset({"Compress", "NonMaxSuppression", "NonZero"})
_COMPARING = frozenset({"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"})
_MAX_CONDITION_DEPTH = 8


@dataclass(frozen=True)
class Risks:
    has_float16: bool
    tests_for_nan: bool
    tests_for_inf: bool
    selects: bool
    """The data decides how many elements a value has."""
    has_branches: bool
    thresholds: tuple[float, ...]
    """The constants that the conditions of its branches compare with."""


def find_risks(graph: ir.Graph) -> Risks:
    nodes = list(graph.all_nodes())
    operators = {node.op_type for node in nodes}
    types = {value.dtype for value in (*graph.inputs, *graph.initializers.values())}
    casts = {node.attributes.get_int("to") for node in nodes if node.op_type == "Cast"}
    conditions = [node.inputs[0] for node in nodes if node.op_type == "If"]
    return Risks(
        has_float16=ir.DataType.FLOAT16 in types | casts,
        tests_for_nan=any(map(_tests_data_for_nan, nodes)),
        tests_for_inf="IsInf" in operators,
        selects=bool(operators & _SELECTING),
        has_branches=bool(conditions),
        thresholds=tuple(dict.fromkeys(_thresholds(conditions))),
    )


def _tests_data_for_nan(node: ir.Node) -> bool:
    is_test = node.op_type == "IsNaN" or (node.op_type == "Equal" and len(set(node.inputs)) == 1)
    maker = node.inputs[0].producer() if is_test and node.inputs[0] is not None else None
    # After a Softmax, it is how exporters spell attention for rows that are masked whole.
    return is_test and (maker is None or maker.op_type != "Softmax")


def _thresholds(conditions: list[ir.Value | None]) -> Iterator[float]:
    values = conditions
    for _ in range(_MAX_CONDITION_DEPTH):
        makers = dict.fromkeys(maker for v in values if v and (maker := v.producer()) is not None)
        for node in makers:
            constants = map(scalar_of, node.inputs) if node.op_type in _COMPARING else ()
            yield from (each for each in constants if each is not None and math.isfinite(each))
        values = [operand for node in makers for operand in node.inputs]
