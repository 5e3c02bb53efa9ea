"""Keep float32 between a step that can overflow float16 and the step that scales it down again.

A sum of squares passes 65504 long before its root does. onnxruntime's CPU kernels compute such a
chain in float32, and files are published as they work there.
"""

from collections import defaultdict

from unonnx.codegen.ir import ops
from unonnx.codegen.ir.dtypes import FLOAT16, FLOAT32
from unonnx.codegen.ir.graph import Block, Node, Value
from unonnx.codegen.passes.rewriting import Replacement, rewrite

_GROWING = {"sum", "prod", "cumsum", "cumprod", "exp", "expm1", "cosh", "sinh"}
_PRODUCTS = {"mul", "matmul", "einsum"}
_SHRINKING = {"div", "reciprocal", "sqrt", "log", "log1p", "mean", "softmax", "log_softmax"}
_PASSING = {"add", "sub", "mul", "neg", "abs", "min", "max", "clip", "relu", "where", "pow"}
_PASSING |= {"reduce_max", "reduce_min", "reshape", "transpose", "expand", "slice", "index"}


def widen_overflowing_chains(body: Block) -> None:
    chained = _chains([node for node in body.walk() if _is_half(node)])
    narrowed: dict[Value, Value] = {}

    def wide(value: Value) -> Value:
        if value.dtype != FLOAT16:
            return value
        if value.scalar is not None:
            return ops.constant(value.constant and value.constant.load(), FLOAT32)
        return narrowed.get(value) or ops.convert(value, FLOAT32)

    def widen(node: Node) -> Replacement:
        if node not in chained:
            return None
        result = ops.like(node, [*map(wide, node.operands)], FLOAT32)
        narrow = ops.cast(result, FLOAT16)
        narrowed[narrow] = result
        return narrow

    if chained:
        rewrite(body, widen)


def _is_half(node: Node) -> bool:
    return len(node.outputs) == 1 and node.output.dtype == FLOAT16 and not node.blocks


def _factor(node: Node) -> float | None:
    """The number that a node multiplies by or raises to."""
    operands = node.operands[1:] if node.op == "pow" else node.operands
    return next((abs(x.scalar) for x in operands if x.scalar is not None), None)


def _grows(node: Node) -> bool:
    if node.op in ("mul", "pow") and (factor := _factor(node)) is not None:
        return factor > 1
    is_product = node.op in _PRODUCTS and not any(x.is_stored for x in node.operands)
    return is_product or node.op in _GROWING


def _shrinks(node: Node) -> bool:
    if node.op == "pow" and (exponent := node.operands[1].scalar) is not None:
        return bool(exponent < 1)
    return node.op in _SHRINKING or (node.op == "mul" and (_factor(node) or 1) < 1)


def _chains(nodes: list[Node]) -> set[Node]:
    """The nodes on a way from a growing step to a shrinking one."""
    large: set[Node] = set()
    feeders: dict[Node, list[Node]] = defaultdict(list)
    ends = []
    for node in nodes:
        feeders[node] = [x.producer for x in node.operands if x.producer and x.producer in large]
        if feeders[node] and _shrinks(node):
            ends.append(node)
        elif _grows(node) or (feeders[node] and node.op in _PASSING):
            large.add(node)
    chained: set[Node] = set()
    while ends:
        if (node := ends.pop()) not in chained:
            chained.add(node)
            ends += feeders[node]
    return chained
