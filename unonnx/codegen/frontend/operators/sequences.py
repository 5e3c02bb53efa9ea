"""Sequences and optionals.

A sequence is a Python list while its length is known, and then leaves no trace in the source.
Likewise an optional is None or what it holds, unless a branch or a loop makes it a `Maybe`.
"""

from functools import partial
from typing import TypeAlias

import onnx

from unonnx.codegen.frontend.branching import choose_among, decided
from unonnx.codegen.frontend.items import Maybe, as_list_value, tensor
from unonnx.codegen.frontend.registry import Item, Subgraph, Translations
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.dims import Dim
from unonnx.codegen.ir.dtypes import BOOL, INT64
from unonnx.codegen.ir.graph import Invalid, Value

operator = Translations()

Tensors: TypeAlias = list[Value] | Value

# A tensor is cut into more parts than this by a loop, rather than by a line for each.
_MOST_PARTS = 64


def _length(items: Tensors) -> Dim:
    return len(items) if isinstance(items, list) else ops.list_length(items)


def _place(items: Tensors, position: Dim, past_end: int = 0) -> Dim:
    """`position` counted from the front."""
    if dims.is_nonnegative(position) and not isinstance(items, list):
        return position
    length = _length(items)
    place = dims.wrap(position, length)
    if isinstance(place, int) and isinstance(length, int) and not 0 <= place < length + past_end:
        raise Invalid(f"position {position} is out of range for a sequence of {length}")
    return place


def _item(items: Tensors, place: Dim) -> Value:
    if isinstance(items, list) and isinstance(place, int):
        return items[place]
    return ops.list_item(as_list_value(items), place)


@operator("SequenceEmpty")
def sequence_empty(*, dtype: int = onnx.TensorProto.FLOAT) -> list[Value]:
    return []


@operator("SequenceConstruct")
def sequence_construct(*items: Value) -> list[Value]:
    return ops.same_type(*items)


@operator("SequenceLength")
def sequence_length(items: Tensors) -> Value:
    return ops.from_sizes(_length(items))


@operator("SequenceAt")
def sequence_at(items: Tensors, position: Value) -> Item:
    place = _place(items, ops.read_int(position))
    if isinstance(items, list) and len({item.rank for item in items}) > 1:
        ops.require(dims.at_least(place, 0), "the position lies before the sequence")
        ops.require(dims.less(place, len(items)), "the position lies beyond the sequence")
        return choose_among(place, {at: partial(list[Item], [x]) for at, x in enumerate(items)})[0]
    return _item(items, place)


@operator("SequenceInsert")
def sequence_insert(items: Tensors, item: Value, position: Value | None = None) -> Tensors:
    place = None if position is None else _place(items, ops.read_int(position), past_end=1)
    if isinstance(items, list) and place is None:
        return [*items, item]
    if isinstance(items, list) and isinstance(place, int):
        return [*items[:place], item, *items[place:]]
    return ops.list_insert(as_list_value(items, item), item, place)


@operator("SequenceErase")
def sequence_erase(items: Tensors, position: Value | None = None) -> Tensors:
    place = _place(items, -1 if position is None else ops.read_int(position))
    if isinstance(items, list) and isinstance(place, int):
        return items[:place] + items[place + 1 :]
    return ops.list_erase(as_list_value(items), place)


@operator("ConcatFromSequence")
def concat_from_sequence(items: Tensors, *, axis: int, new_axis: int = 0) -> Value:
    if isinstance(items, Value):
        return ops.list_stack(items, axis) if new_axis else ops.list_concat(items, axis)
    if not items:
        raise Invalid("its sequence is empty")
    return ops.stack(items, axis) if new_axis else ops.concat(items, axis)


@operator("SplitToSequence")
def split_to_sequence(
    x: Value, split: Value | None = None, *, axis: int = 0, keepdims: int = 1
) -> Tensors:
    axis = ops.axis_of(axis, x.rank)
    if split is not None and split.rank:
        return _split_by_sizes(x, axis, split)
    total = x.shape[axis]
    width = 1 if split is None else ops.read_int(split, 1, dims.MAX_SIZE)
    # The standard ignores `keepdims` beside a width. onnxruntime doesn't, and `unbind` needs that.
    if not keepdims and not isinstance(width, int):
        ops.require(dims.equal(width, 1), "SplitToSequence can't drop an axis wider than 1")
        width = 1
    count = dims.ceil_divide(total, width)

    def part(number: Dim) -> Value:
        if width == 1 and not keepdims:
            return ops.index(x, axis, number)
        start = number * width
        is_whole = dims.exact_quotient(total, width) is not None
        return ops.slice(
            x, axis, start, start + width if is_whole else dims.minimum(start + width, total)
        )

    if isinstance(count, int) and count <= _MOST_PARTS:
        return [part(number) for number in range(count)]
    return ops.loop(count, [], lambda number, _: [part(number)])[0]


def _split_by_sizes(x: Value, axis: int, sizes: Value) -> Tensors:
    if isinstance(sizes.size, int):
        widths = ops.read_ints(sizes, 0, dims.MAX_SIZE)
        return ops.split(x, axis, widths) if widths else []
    stops = ops.cumulative("cumsum", ops.cast(sizes, INT64), 0)

    def part(number: Dim, _: list[Value]) -> list[Value]:
        width, stop = (
            ops.read_int(ops.index(numbers, 0, number), 0, dims.MAX_SIZE)
            for numbers in (sizes, stops)
        )
        return [ops.slice(x, axis, stop - width, stop)]

    return ops.loop(sizes.size, [], part)[0]


@operator("SequenceMap")
def sequence_map(*inputs: Tensors, body: Subgraph) -> tuple[Tensors, ...]:
    def apply(number: Dim) -> list[Value]:
        arguments = [
            _item(given, number) if isinstance(given, list) or given.is_list else given
            for given in inputs
        ]
        return [tensor(result) for result in body(*arguments)]

    known = [len(given) for given in inputs if isinstance(given, list)]
    if not known:
        return tuple(ops.loop(_length(inputs[0]), [], lambda number, _: apply(number)))
    if len(set(known)) > 1:
        raise Invalid("its sequences differ in length")
    rows = [apply(number) for number in range(known[0])]
    return tuple([row[at] for row in rows] for at in range(len(body.proto.output)))


@operator("Optional")
def optional(item: Item = None, *, type: onnx.TypeProto | None = None) -> Item:
    return item


@operator("OptionalHasElement")
def optional_has_element(item: Item = None) -> Value:
    return item[0] if isinstance(item, Maybe) else ops.constant(item is not None, BOOL)


@operator("OptionalGetElement")
def optional_get_element(item: Item) -> Item:
    is_there = decided(ops.read_int(optional_has_element(item)))
    ops.require(is_there, "OptionalGetElement met an empty optional")
    return item.content() if isinstance(item, Maybe) else item
