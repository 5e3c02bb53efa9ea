"""Whether a NaN in attention's queries or keys would show in its result in any case.

A graph that replaces scores hides their NaN, and the targets' attention, which adds its mask,
doesn't. The two agree if whatever spoils a key spoils the values too, since 0 * NaN is NaN.
"""

from unonnx.codegen.ir.dtypes import FLOATS
from unonnx.codegen.ir.graph import Node, Value
from unonnx.codegen.ir.ranges import range_of

# Far enough for a projection, a norm, a rotation and a cache.
_REACH = 24
_MIXING = ("linear", "conv", "layer_norm", "rms_norm")
_CUTTING = ("slice", "split", "index", "take")
_KEEPING = ("reshape", "transpose", "expand", "tile", "concat", "cast", "add", "sub", "mul", "div")
_ROOTS = ("sqrt", "log", "log1p", "pow", "acos", "asin", "acosh", "atanh")


def spoils_values_too(operand: Value, value: Value) -> bool:
    carriers, seen, pending = _carriers(value), set(), [(operand, 0)]
    while pending:
        source, distance = pending.pop()
        if source in seen or source in carriers or source.dtype not in FLOATS or source.is_free:
            continue
        seen.add(source)
        node = source.producer
        if node is None or node.blocks or distance == _REACH or _makes_nan(node):
            return False
        pending += [(x, distance + 1) for x in node.operands if not _is_cache(x, node)]
    return True


def _carriers(value: Value) -> set[Value]:
    """The values whose NaN is sure to reach `value`."""
    carriers, seen, pending = set(), set(), [(value, True, 0)]
    while pending:
        source, is_whole, distance = pending.pop()
        if is_whole:
            carriers.add(source)
        node = source.producer
        if node and (source, is_whole) not in seen and distance < _REACH:
            seen.add((source, is_whole))
            if node.op in _KEEPING:
                pending += [(x, is_whole, distance + 1) for x in node.operands]
            elif node.op in (*_MIXING, *_CUTTING):
                pending.append((node.operands[0], node.op in _MIXING, distance + 1))
    return carriers


def _makes_nan(node: Node) -> bool:
    """Out of finite numbers, as the direction of a vector of zeros is NaN."""
    if node.op in ("div", "reciprocal"):
        return range_of(node.operands[-1]).holds(0)
    is_square = node.op == "pow" and node.operands[1].scalar == 2
    return node.op in _ROOTS and not is_square and range_of(node.operands[0]).low <= 0


def _is_cache(operand: Value, reader: Node) -> bool:
    """Earlier keys come with earlier values, which the same step spoilt."""
    return reader.op == "concat" and operand.producer is None and operand.rank == 4
