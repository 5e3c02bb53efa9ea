"""What a graph does with an input, which limits the values that are valid for it."""

from collections.abc import Iterator
from dataclasses import dataclass

import onnx_ir as ir

# Operators whose output holds values of their first input.
_REARRANGING = frozenset(
    {"Cast", "Concat", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split"}
    | {"Squeeze", "Tile", "Transpose", "Unsqueeze"}
)
_SHAPE_KEEPING = frozenset({"Cast", "DequantizeLinear", "Identity"})
_SEQUENCE_LENGTHS = frozenset({("GRU", 4), ("LSTM", 4), ("RNN", 4), ("ReverseSequence", 1)})


@dataclass(frozen=True)
class Usage:
    table_size: int | None = None
    """The size of the smallest table that the input indexes, such as an embedding."""
    is_length: bool = False
    """A recurrent layer takes it as the lengths of its sequences."""
    compared_with: tuple[int, ...] = ()
    """The integers that it is tested for, as a mode or a sample rate is."""


def find_usage(input: ir.Value) -> Usage:
    table_sizes: list[int] = []
    compared_with: list[int] = []
    is_length = False
    for node, position in _uses(input):
        if node.op_type in ("Gather", "GatherElements") and position == 1:
            if size := _axis_size(node.inputs[0], node.attributes.get_int("axis", 0)):
                table_sizes.append(size)
        elif node.op_type == "Equal" and (other := node.inputs[1 - position]) is not None:
            constant = ir.convenience.get_const_tensor(other)
            # An external tensor is never read here, since its location hasn't been checked.
            if constant is None or isinstance(constant, ir.ExternalTensor):
                continue
            if constant.size == 1 and constant.dtype.is_integer():
                compared_with.append(constant.numpy().item())
        is_length |= (node.op_type, position) in _SEQUENCE_LENGTHS
    return Usage(min(table_sizes, default=None), is_length, tuple(dict.fromkeys(compared_with)))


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
