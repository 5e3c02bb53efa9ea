"""Sequences and optionals among a model's inputs and outputs.

Each is one value. An optional is a list of at most one item, which the targets spell their own way.
"""

from dataclasses import replace

import onnx

from unonnx.codegen.frontend.inputs import containers_of, declared_value
from unonnx.codegen.frontend.items import Maybe
from unonnx.codegen.frontend.registry import Item
from unonnx.codegen.ir import ops
from unonnx.codegen.ir.builder import add_node
from unonnx.codegen.ir.dtypes import BOOL
from unonnx.codegen.ir.graph import Unsupported, Value


def as_item(given: Value) -> Item:
    """An input, as translations take it."""
    if not given.optional:
        return given
    return Maybe([ops.from_sizes(ops.list_length(given), BOOL), given])


def as_output(item: Item, declared: onnx.TypeProto) -> Value:
    if isinstance(item, Maybe):
        is_there, content = item
        if content.optional:
            return content
        filled, empty = (lambda: [ops.some(content)]), (lambda: [ops.nothing(content)])
        return ops.branch(ops.read_int(is_there), filled, empty)[0]
    if item is None:
        return ops.nothing(_like(declared))
    if isinstance(item, list):
        # Python's lists can mix ranks. A target that can't says so.
        like = item[0] if item else _like(declared)
        is_mixed = len({x.rank for x in item}) > 1
        mixed = Value(like.dtype, like.shape, is_list=True)
        item = (
            add_node("make_list", item, [mixed]).output
            if is_mixed
            else ops.make_list(item, like.dtype, like.rank)
        )
    return ops.some(item) if containers_of(declared).is_optional else item


def _like(declared: onnx.TypeProto) -> Value:
    """What an empty sequence or optional would hold. No tensor shows its rank, so any will do."""
    if not containers_of(declared).tensor.elem_type:
        raise Unsupported("it is empty, and the file doesn't declare its type")
    value = declared_value("", declared, 0)
    return replace(value, is_list=containers_of(declared).is_sequence, optional="")
