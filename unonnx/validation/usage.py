"""What a graph does with an input, which limits the values that are valid for it."""

from collections.abc import Iterator
from dataclasses import dataclass

import onnx_ir as ir

from unonnx.validation.cache_lengths import (
    LAST_POSITIONS,
    QUERY_COUNTS,
    TOTAL,
    CacheLength,
    cache_length,
)

# Operators whose output holds values of their first input.
_REARRANGING = frozenset(
    {"Cast", "Concat", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split"}
    | {"Squeeze", "Tile", "Transpose", "Unsqueeze"}
)
_SHAPE_KEEPING = frozenset({"Cast", "DequantizeLinear", "Identity"})
_SEQUENCE_LENGTHS = frozenset({("GRU", 4), ("LSTM", 4), ("RNN", 4), ("ReverseSequence", 1)})
_INDEXING = frozenset(
    {"Gather", "GatherElements", "GatherND", "Scatter", "ScatterElements", "ScatterND"}
)
_INDICES = frozenset({("OneHot", 0), *((operator, 1) for operator in _INDEXING)})


@dataclass(frozen=True)
class Usage:
    table_size: int | None = None
    """The size of the smallest table that the input indexes, such as an embedding."""
    is_length: bool = False
    """A recurrent layer takes it as the lengths of its sequences."""
    compared_with: tuple[int, ...] = ()
    """The integers that it is tested for, as a mode or a sample rate is."""
    is_index: bool = False
    """It gives positions to an operator that counts negative ones from the end."""
    is_joined: bool = False
    """It is concatenated, as a cache is."""
    is_fused_cache: bool = False
    """A fused attention takes it, and doesn't check that it fits the other operands."""
    head_size: int | None = None
    """The size of its last axis, as that attention's result gives it away."""
    cache_length: CacheLength | None = None
    is_square: bool = False
    """It is inverted, and onnxruntime writes beyond a matrix that isn't square."""


def find_usage(input: ir.Value) -> Usage:
    table_sizes: list[int] = []
    compared_with: list[int] = []
    uses = list(_uses(input))
    for node, position in uses:
        if node.op_type in ("Gather", "GatherElements") and position == 1:
            if size := _axis_size(node.inputs[0], node.attributes.get_int("axis", 0)):
                table_sizes.append(size)
        elif node.op_type == "Equal":
            other = scalar_of(node.inputs[1 - position])
            if isinstance(other, int) and not isinstance(other, bool):
                compared_with.append(other)
    attentions = [n for n, at in input.uses() if n.op_type.endswith("Attention") and at > 2]
    grouped = (node for node in attentions if node.op_type == "GroupQueryAttention")
    roles = {(node.op_type, position) for node, position in uses}
    lengths = (
        cache_length(node, at, scalar_of(node.inputs[TOTAL]))
        for node, at in uses
        if node.op_type == "GroupQueryAttention" and at in (LAST_POSITIONS, TOTAL, QUERY_COUNTS)
    )
    return Usage(
        table_size=min(table_sizes, default=None),
        is_length=bool(roles & _SEQUENCE_LENGTHS),
        compared_with=tuple(dict.fromkeys(compared_with)),
        is_index=bool(roles & _INDICES),
        is_joined=any(node.op_type == "Concat" for node, _ in input.uses()),
        is_fused_cache=bool(attentions),
        head_size=next(filter(None, map(_head_size, grouped)), None),
        cache_length=next(lengths, None),
        is_square=any(node.op_type == "Inverse" for node, _ in input.uses()),
    )


def scalar_of(value: ir.Value | None) -> float | None:
    """The number that a constant of one element holds."""
    constant = None if value is None else ir.convenience.get_const_tensor(value)
    # An external tensor is never read here, since its location hasn't been checked.
    if constant is None or isinstance(constant, ir.ExternalTensor) or constant.size != 1:
        return None
    number = constant.numpy().item()
    return number if isinstance(number, int | float) else None


def _head_size(attention: ir.Node) -> int | None:
    width, heads = _axis_size(attention.outputs[0], -1), attention.attributes.get_int("num_heads")
    return width // heads if width and heads else None


def _uses(input: ir.Value) -> Iterator[tuple[ir.Node, int]]:
    """Every use of the input's values, however they were rearranged on the way."""
    pending, seen = [input], {input}
    while pending:
        for node, position in pending.pop().uses():
            yield node, position
            if node.op_type in _REARRANGING and (position == 0 or node.op_type == "Concat"):
                pending.extend(output for output in node.outputs if output not in seen)
                seen.update(node.outputs)


def _axis_size(value: ir.Value | None, axis: int) -> int | None:
    while value is not None:
        constant = ir.convenience.get_const_tensor(value)
        shape = value.shape if constant is None else constant.shape
        if shape is not None and -len(shape) <= axis < len(shape):
            size = shape[axis]
            return size if isinstance(size, int) and size > 0 else None
        producer = value.producer()
        if producer is None or producer.op_type not in _SHAPE_KEEPING:
            break
        value = producer.inputs[0]
    return None
