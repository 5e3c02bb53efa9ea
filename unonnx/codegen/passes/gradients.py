"""Let gradients through quantised layers, by keeping their codes and sums in float32.

An integer tensor carries no gradient, so whatever lies before a quantised layer would train on the
wrong one. Each step on codes gets a float twin, and the integer step is left for readers that need
integers. Mostly there are none.
"""

from unonnx.codegen.ir import ops
from unonnx.codegen.ir.builder import add_node
from unonnx.codegen.ir.dtypes import FLOATS, INT16, INT32, PINNED
from unonnx.codegen.ir.graph import Block, Node, Value
from unonnx.codegen.passes.liveness import drop_dead
from unonnx.codegen.passes.rewriting import Replacement, rewrite

_ROUNDING = ("quantize", "saturate", "dynamic_quantize")
_PRODUCTS = ("integer_matmul", "integer_conv")
# They give the same for floats as for integers.
_MOVES = {"concat", "expand", "flip", "index", "max_pool", "pad", "reshape", "slice", "split"}
_MOVES |= {"stack", "take", "take_along", "tile", "transpose", "depth_to_space", "space_to_depth"}
_MOVES |= {"clip", "interpolate", "max", "min", "reduce_max", "reduce_min", "relu", "where"}


def carry_gradients(body: Block) -> None:
    if not any(node.op in _ROUNDING for node in body.walk()):
        return
    twins = _Twins()
    rewrite(body, twins.rule)
    drop_dead(body)
    alive = {value for node in body.walk() for value in node.outputs}
    for integers, floats in twins.of.items():
        if floats in alive:  # A probe is to see each value of the file once.
            integers.name = ""


def _again(node: Node, inputs: list[Value | None], as_floats: int = 0) -> list[Value]:
    """The node's operator on other inputs. The first `as_floats` results are floats."""
    results = [
        Value(PINNED if at < as_floats else value.dtype, value.shape, name=value.name)
        for at, value in enumerate(node.outputs)
    ]
    return add_node(node.op, inputs, results, **node.attrs).outputs


def _data_positions(node: Node) -> range:
    """Of the inputs that a twin takes as floats. Empty if the node has no twin."""
    if node.op in _PRODUCTS:
        return range(0, 3, 2)
    if node.op in ("add", "sub"):  # A bias, or a zero point. Others may wrap around.
        is_widened = node.output.dtype in (INT16, INT32) and "Conv" in node.origin.operator
        return range(2 if is_widened or node.origin.operator == "QGemm" else 0)
    if node.op not in _MOVES:
        return range(0)
    if node.op == "where":
        return range(1, 3)
    return range(1 if node.op.startswith("take") else len(node.inputs))


class _Twins:
    def __init__(self) -> None:
        self.of: dict[Value, Value] = {}

    def rule(self, node: Node) -> Replacement:
        if node.op in _ROUNDING:
            floats, *others = _again(node, node.inputs, as_floats=1)
            codes = ops.convert(floats, node.outputs[0].dtype)
            self.of[codes] = floats
            return [codes, *others]
        if self.of.keys().isdisjoint(node.operands):
            return None
        first = self.of.get(node.operands[0])
        if first and node.op == "dequantize":
            return _again(node, [first, *node.inputs[1:]])
        if first and node.op == "cast":
            return self._cast(node, first)
        positions = _data_positions(node)
        if not any(node.inputs[at] in self.of for at in positions):
            return None
        inputs = [
            x and self._floats(x) if at in positions else x for at, x in enumerate(node.inputs)
        ]
        integers = _again(node, node.inputs)
        self.of.update(zip(integers, _again(node, inputs, len(integers)), strict=True))
        return integers

    def _floats(self, value: Value) -> Value:
        if value.scalar is not None and value.constant:
            return ops.constant(value.constant.load(), PINNED)
        return self.of.get(value) or ops.convert(value, PINNED)

    def _cast(self, node: Node, floats: Value) -> Replacement:
        (x,), dtype = node.operands, node.output.dtype
        if dtype in FLOATS:
            return ops.convert(floats, dtype)
        if dtype.kind != "i" or dtype.itemsize <= x.dtype.itemsize:
            return None
        (widened,) = _again(node, node.inputs)
        self.of[widened] = floats
        return widened
