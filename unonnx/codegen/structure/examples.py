"""Inputs that a model can run on, from what it does with each."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from unonnx.codegen.ir.dtypes import BOOL, FLOATS, DType, highest
from unonnx.codegen.ir.graph import Model, Node, Value
from unonnx.codegen.structure.example_categories import known_categories
from unonnx.codegen.structure.example_sizes import example_shapes

# Operators whose result holds values of their first operand.
_MOVES = {"cast", "concat", "expand", "index", "reshape", "slice", "split", "tile", "transpose"}
_MOVES |= {"wrap_indices", "squeeze_all", "same", "list_item"}
_LENGTH = re.compile(r"(^|[_\W])(seq)?len(gth)?s?($|[_\W])")
_SETTING = re.compile(r"(^|[_\W])(speed|scale|temperature|rate|ratio)s?($|[_\W])")
_SAMPLE_RATE = re.compile(r"sr|sampl(e|ing)_?rate")


class Example(NamedTuple):
    dtype: DType
    shape: tuple[int, ...]
    # Floats from 0 to 1, integers below `number`, 0, 1, 2... along the last axis, or all `number`.
    fill: Literal["floats", "integers", "positions", "number"]
    number: int = 1
    # For a sequence, how many such tensors it has.
    length: int | None = None


def example_inputs(model: Model) -> list[Example]:
    readers: dict[Value, list[Node]] = defaultdict(list)
    for node in model.body.walk():
        for value in node.operands:
            readers[value].append(node)
    shapes = example_shapes(model)
    categories = known_categories(model.body)
    examples = [
        Example(value.dtype, shape, "number", categories[value])
        if value in categories
        else _example(port.name.lower(), value.dtype, shape, list(_uses(value, readers)), shapes)
        for (port, value), shape in zip(model.input_values(), shapes, strict=True)
    ]
    return [
        example._replace(length=_length(value, readers)) if port.is_sequence else example
        for example, (port, value) in zip(examples, model.input_values(), strict=True)
    ]


def _length(items: Value, readers: Mapping[Value, list[Node]]) -> int:
    """Enough for the positions that the model names."""
    lists = [items, *(x for node in readers[items] if items.optional for x in node.outputs)]
    positions = (node.attrs.get("position") for each in lists for node in readers[each])
    return max([2, *(at + 1 for at in positions if isinstance(at, int))])


def _uses(value: Value, readers: Mapping[Value, list[Node]]) -> Iterator[tuple[Node, Value]]:
    """Every use of an input's values, however they were rearranged on the way."""
    pending, seen = [value], {value}
    while pending:
        value = pending.pop()
        for node in readers[value]:
            yield node, value
            if node.op in _MOVES and value.dtype not in FLOATS:
                pending += [result for result in node.outputs if result not in seen]
                seen.update(node.outputs)


def _example(
    name: str,
    dtype: DType,
    shape: tuple[int, ...],
    uses: list[tuple[Node, Value]],
    shapes: list[tuple[int, ...]],
) -> Example:
    if "mask" in name or dtype == BOOL or (_SETTING.search(name) and dtype in FLOATS):
        return Example(dtype, shape, "number")
    if dtype in FLOATS:
        return Example(dtype, shape, "floats")
    entries = min(filter(None, (_entries(node, value) for node, value in uses)), default=None)
    if "position" in name and shape and shape[-1] <= (entries or highest(dtype)):
        return Example(dtype, shape, "positions")
    if entries:
        return Example(dtype, shape, "integers", min(entries, int(highest(dtype))))
    if _LENGTH.search(name):
        sequences = next((other for other in shapes if len(other) > 1), (1, 1))
        # Either of the first two axes may be the batch.
        is_second = not shape or shape[0] == sequences[0]
        return Example(dtype, shape, "number", min(sequences[is_second], int(highest(dtype))))
    if _SAMPLE_RATE.fullmatch(name) and dtype.itemsize > 1:
        return Example(dtype, shape, "number", 16000)
    is_index = any(node.op.startswith(("take", "gather", "scatter", "wrap")) for node, _ in uses)
    # Otherwise 1, which also serves as a divisor, a count and a size.
    return Example(dtype, shape, "number", int(not is_index))


def _entries(node: Node, indices: Value) -> int | None:
    """The size of the table that `indices` are looked up in."""
    if node.op == "embedding" and node.operands[0] is indices:
        size = node.operands[1].shape[0]
    elif node.op in ("take", "take_along") and node.operands[1] is indices:
        size = node.operands[0].shape[node.attrs["axis"]]
    else:
        return None
    return size if isinstance(size, int) else None
