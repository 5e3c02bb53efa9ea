"""The least and the greatest that a tensor's elements can be, from the way that it was made."""

import math
from typing import NamedTuple

import numpy as np

from unonnx.codegen.ir import dims
from unonnx.codegen.ir.dtypes import BOOL, FLOATS, Array, DType, highest, lowest
from unonnx.codegen.ir.graph import Node, Value

_DEPTH = 40
# A stored tensor with more elements than this isn't read.
_LARGEST = 2**24
# Stands for "finite": what layers compute from finite numbers is taken not to overflow.
_HUGE = 1e300
_MOVES = ("reshape", "squeeze_all", "transpose", "expand", "tile", "slice", "index", "flip", "same")
_PICKS = ("split", "take", "take_along", "gather_nd", "corner", "reduce_max", "reduce_min")
_POSITIONS = ("argmax", "argmin", "argsort", "nonzero", "wrap_indices")
_POLES = ("div", "log", "log1p", "log_softmax", "reciprocal", "pow", "exp", "if", "loop", "custom")
_ORDERS = ("less", "less_equal", "greater", "greater_equal")
_SIMPLE = {*_ORDERS, "add", "sub", "mul", "div", "mod", "neg", "abs", "min", "max", "clip", "relu"}
_SIMPLE |= {"equal", "not_equal", "and", "or", "not", "sqrt", "pow"}


class Range(NamedTuple):
    """NaN is left aside. A bool is 0 or 1."""

    low: float
    high: float

    def __or__(self, other: "Range") -> "Range":
        return Range(min(self.low, other.low), max(self.high, other.high))

    def holds(self, number: float) -> bool:
        return self.low <= number <= self.high


def range_of(x: Value) -> Range:
    return _Finder().find(x, False, _DEPTH)


def range_of_first_column(x: Value) -> Range:
    """Of the elements at position 0 of the last axis, which a causal mask never hides."""
    return _Finder().find(x, True, _DEPTH)


def is_nonnegative(x: Value) -> bool:
    return range_of(x).low >= 0


def _anything(dtype: DType) -> Range:
    return Range(lowest(dtype), highest(dtype))


def _of_array(array: Array) -> Range:
    if not array.size:
        return Range(0, 0)
    with np.errstate(invalid="ignore"):
        low, high = array.min().item(), array.max().item()
    return _anything(array.dtype) if math.isnan(low) else Range(low, high)


def _product(a: Range, b: Range) -> Range:
    corners = [m * n if m and n else 0 for m in a for n in b]
    if all(map(math.isfinite, (*a, *b))):
        corners = [max(-_HUGE, min(corner, _HUGE)) for corner in corners]
    return Range(min(corners), max(corners))


def _ordered(op: str, a: Range, b: Range) -> Range:
    if op.startswith("greater"):
        a, b = b, a
    if op.endswith("equal"):
        return Range(int(a.high <= b.low), int(a.low <= b.high))
    return Range(int(a.high < b.low), int(a.low < b.high))


class _Finder:
    def __init__(self) -> None:
        self._found: dict[tuple[Value, bool], Range] = {}

    def find(self, x: Value, is_first: bool, depth: int) -> Range:
        key = x, is_first and x.rank > 0 and x.shape[-1] != 1
        if key not in self._found:
            found, whole = self._of_value(*key, depth), _anything(x.dtype)
            # An integer that may leave its type's range wraps around to anywhere in it.
            fits = found is not None and whole.low <= found.low and found.high <= whole.high
            self._found[key] = found if found and fits else whole
        return self._found[key]

    def _of_value(self, x: Value, is_first: bool, depth: int) -> Range | None:
        if x.constant and dims.less(_LARGEST, x.size) == 1:
            return None
        if x.constant:
            array = x.constant.load()
            return _of_array(array[..., :1] if is_first else array)
        if x.sizes is not None:
            lows, highs = zip(*map(dims.bounds, x.sizes.flat), strict=True)
            # A product of sizes counts the elements of a tensor, so it is far from overflowing.
            return Range(min(lows), min(max(highs), highest(x.dtype)))
        if x.producer is None or depth == 0:
            return None
        return self._of_node(x.producer, x, is_first, depth - 1)

    def _of_node(self, node: Node, x: Value, is_first: bool, depth: int) -> Range | None:
        op, attrs = node.op, node.attrs
        is_kept = is_first and _keeps_first_column(node)

        def operand(at: int = 0) -> Range:
            return self.find(node.operands[at], is_kept, depth)

        if op == "full":
            return Range(attrs["value"], attrs["value"])
        if op == "arange":
            start, stop = dims.bounds(attrs["start"]), dims.bounds(attrs["stop"])
            return Range(start[0], start[1] if is_first else max(start[0], stop[1] - 1))
        if op in _POSITIONS:
            return Range(0, dims.MAX_SIZE)
        if op in _MOVES or op in _PICKS:
            may_be_nothing = op.startswith("reduce") and dims.bounds(node.operands[0].size)[0] < 1
            return None if may_be_nothing and x.dtype != BOOL else operand()
        if op == "concat":
            ranges = [operand(at) for at in range(len(node.operands))]
            return Range(min(low for low, _ in ranges), max(high for _, high in ranges))
        if op in ("tril", "triu"):
            low, _ = dims.bounds(attrs["diagonal"])
            if is_first and (low >= 0 if op == "tril" else low >= 1):
                return operand() if op == "tril" else Range(0, 0)
            return operand() | Range(0, 0)
        if op == "where":
            never, always = operand(0).high == 0, operand(0).low == 1
            return operand(2) if never else operand(1) if always else operand(1) | operand(2)
        if op == "cast":
            return _cast(operand(), node.operands[0].dtype, x.dtype)
        if op in ("sum", "cumsum"):
            return _product(operand(), Range(0, dims.MAX_SIZE))
        found = _computed(node, [*map(operand, range(len(node.operands)))] if op in _SIMPLE else [])
        return found or (Range(-_HUGE, _HUGE) if x.dtype in FLOATS and op not in _POLES else None)


def _computed(node: Node, operands: list[Range]) -> Range | None:
    """For the element-wise operators whose range follows from their operands'."""
    is_logic, is_float = node.output.dtype == BOOL, node.output.dtype in FLOATS
    match node.op, operands:
        case op, [a, b] if op in _ORDERS:
            found = _ordered(op, a, b)
            return Range(0, found.high) if _may_be_nan(node, operands) else found
        case "equal" | "not_equal", [a, b] if a.high < b.low or b.high < a.low:
            return Range(*[int(node.op == "not_equal")] * 2)
        case "equal" | "not_equal", [a, b] if len({*a, *b}) == 1:
            return Range(*[int(node.op == "equal")] * 2)
        case "add", [a, b]:
            return _sum(a, b)
        case "sub", [a, b]:
            return _sum(a, Range(-b.high, -b.low))
        case "mul", [a, b]:
            return _product(a, b)
        case "div", [a, b] if b.low > 0:
            return _product(a, Range(0, 1 / b.low if is_float else 1))
        case "mod", [_, b] if b.low >= 0:
            return Range(0, b.high)
        case "neg", [a]:
            return Range(-a.high, -a.low)
        case "abs", [a]:
            return Range(max(a.low, -a.high, 0), max(-a.low, a.high))
        case "sqrt", [a] if a.low >= 0:
            return Range(math.sqrt(a.low), math.sqrt(a.high))
        case "pow", [a, b] if b == (2, 2):
            return Range(0, _product(a, a).high)
        case "relu", [a]:
            return Range(max(a.low, 0), max(a.high, 0))
        case "clip", [a]:
            low, high = node.attrs["low"], node.attrs["high"]
            a = a if low is None else Range(max(a.low, low), max(a.high, low))
            return a if high is None else Range(min(a.low, high), min(a.high, high))
        case "min" | "and", [a, b] if is_logic or node.op == "min":
            return Range(min(a.low, b.low), min(a.high, b.high))
        case "max" | "or", [a, b] if is_logic or node.op == "max":
            return Range(max(a.low, b.low), max(a.high, b.high))
        case "not", [a] if is_logic:
            return Range(1 - a.high, 1 - a.low)
    return None


def _may_be_nan(node: Node, operands: list[Range]) -> bool:
    is_open = any(abs(bound) >= _HUGE for bounds in operands for bound in bounds)
    return node.operands[0].dtype in FLOATS and is_open


def _sum(a: Range, b: Range) -> Range:
    low, high = a.low + b.low, a.high + b.high
    return Range(-math.inf if math.isnan(low) else low, math.inf if math.isnan(high) else high)


def _cast(found: Range, source: DType, dtype: DType) -> Range:
    if dtype == BOOL:
        return Range(int(not found.holds(0)), int(found != (0, 0)))
    if source in FLOATS and dtype not in FLOATS and all(map(math.isfinite, found)):
        return Range(int(found.low), int(found.high))
    if dtype.itemsize < source.itemsize and dtype in FLOATS and source in FLOATS:
        with np.errstate(over="ignore"):  # A fixed fill may become infinite.
            low, high = (n if abs(n) >= _HUGE else float(np.array(n).astype(dtype)) for n in found)
        return Range(low, high)
    return found


def _keeps_first_column(node: Node) -> bool:
    """Whether the result's first column is made of its operands' first columns alone."""
    last, attrs = node.output.rank - 1, node.attrs
    if node.op == "reshape":
        return node.operands[0].shape[-1:] == node.output.shape[-1:]
    if node.op == "slice":
        return bool(attrs["axis"] != last or attrs["start"] == 0)
    if node.op == "index":
        return bool(attrs["axis"] != last + 1)
    if node.op == "transpose":
        return bool(attrs["perm"][-1] == last)
    return node.op in (*_SIMPLE, "expand", "tile", "concat", "tril", "triu", "where", "cast")
