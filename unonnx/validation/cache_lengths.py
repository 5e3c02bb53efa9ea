"""The lengths that GroupQueryAttention is given, which it doesn't check against each other."""

from collections.abc import Mapping
from dataclasses import dataclass

import onnx_ir as ir

_QUERY, _KEY, _PAST, _BIAS = 0, 1, 3, 10
LAST_POSITIONS, TOTAL, QUERY_COUNTS = 5, 6, 16


@dataclass(frozen=True)
class CacheLength:
    """An input that is one of those lengths. The operands are known by their names."""

    position: int
    query: str | None
    past: str | None
    bias: str | None
    is_buffer: bool
    """Whether the new tokens lie within the past, rather than after it."""
    fixed_total: int | None

    def value(self, shapes: Mapping[str, tuple[int, ...]]) -> int:
        tokens = shapes.get(self.query or "") or next((s for s in shapes.values() if s[1:]), ())
        cache = shapes.get(self.past or "", ())
        new, held = tokens[1] if tokens[1:] else 1, cache[2] if cache[2:] else 0
        if self.position == QUERY_COUNTS:
            return new
        total = held if self.is_buffer and held >= new else held + new
        total = shapes.get(self.bias or "", (total,))[-1]
        return (self.fixed_total or total) - (self.position == LAST_POSITIONS)


def cache_length(node: ir.Node, position: int, fixed_total: float | None) -> CacheLength:
    operands = {at: value for at, value in enumerate(node.inputs) if value is not None}
    query, past, bias = (
        operands[at].name if at in operands else None for at in (_QUERY, _PAST, _BIAS)
    )
    is_buffer = _size(operands.get(_KEY), 1) == 0 or isinstance(_size(operands.get(_PAST), 2), int)
    is_buffer |= bool(node.attributes.get_int("sliding_window_cache"))
    return CacheLength(position, query, past, bias, is_buffer, int(fixed_total or 0) or None)


def _size(value: ir.Value | None, axis: int) -> object:
    shape = None if value is None else value.shape
    return shape[axis] if shape is not None and len(shape) > axis else None
