"""Lists of sizes or axes whose length only the run decides. Each length gets a path of its own."""

from collections.abc import Callable, Sequence
from functools import partial

from unonnx.codegen.frontend.branching import choose_among
from unonnx.codegen.frontend.registry import Item
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.graph import Value

Translate = Callable[[Sequence[Item]], list[Item]]


def for_any_length(translate: Translate, inputs: Sequence[Item]) -> list[Item]:
    try:
        return translate(inputs)
    except ops.LengthUnknown as error:
        unknown = error
    size, lengths = unknown.size, unknown.lengths
    if not any(isinstance(x, Value) and size in x.shape for x in inputs):
        raise unknown

    def pinned(x: Item, length: int) -> Item:
        if not isinstance(x, Value) or x.is_list:
            return x
        return ops.with_shape(x, tuple(length if n == size else n for n in x.shape))

    def with_length(length: int) -> list[Item]:
        return for_any_length(translate, [pinned(x, length) for x in inputs])

    needed = f"a list of sizes, axes or indices has {lengths[0]} to {lengths[-1]} numbers"
    ops.support_only(dims.at_least(size, lengths[0]), needed)
    ops.support_only(dims.at_least(lengths[-1], size), needed)
    return choose_among(size, {length: partial(with_length, length) for length in lengths})
