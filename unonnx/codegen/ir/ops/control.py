"""Branches, loops, and the lists that loops fill."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import starmap
from typing import Literal

import numpy as np

from unonnx.codegen.ir import dims
from unonnx.codegen.ir.builder import add_node, building, from_sizes, host_array
from unonnx.codegen.ir.dims import Atom, Dim, Formula, Shape
from unonnx.codegen.ir.dtypes import DType
from unonnx.codegen.ir.graph import Block, Invalid, Node, Unsupported, Value
from unonnx.codegen.ir.ops.indexing import read_int
from unonnx.codegen.ir.ops.layout import axis_of, full, with_size

# How a bundle's error begins when it declines an input that the original takes.
UNSUPPORTED_INPUT = "unsupported input: "

Branch = Callable[[], Sequence[Value]]
LoopBody = Callable[[Dim, list[Value]], Sequence[Value]]


class RanksDiffer(Unsupported):
    """A value whose rank depends on the path taken."""


def _like(value: Value, shape: Shape) -> Value:
    return Value(value.dtype, shape, is_list=value.is_list, optional=value.optional)


def _is_outer(size: Dim, boundary: Atom) -> bool:
    """Whether `size` means something outside a block that was begun at `boundary`."""
    return all(symbol.serial < boundary.serial for symbol in dims.symbols(size))


def _check_alike(a: Value, b: Value) -> None:
    if a.dtype != b.dtype or a.is_list != b.is_list:
        raise Invalid(f"a value is {a.dtype} on one path and {b.dtype} on another")
    if a.rank != b.rank:
        raise RanksDiffer(f"a value has rank {a.rank} on one path and {b.rank} on another")


def new_boundary() -> Atom:
    """A mark between the symbols that exist already and those that a block will bring."""
    return Atom("int", (), 0, dims.MAX_SIZE, "step")


def branch(condition: Dim, then: Branch, otherwise: Branch) -> list[Value]:
    if isinstance(condition, int):
        return list(then() if condition else otherwise())
    boundary = new_boundary()
    first, second = Block(), Block()
    for block, trace in ((first, then), (second, otherwise)):
        with building(block):
            block.outputs = list(trace())
    return join_branches(condition, first, second, boundary)


def join_branches(
    condition: Dim, then: Block, otherwise: Block, boundary: Atom, usual: Block | None = None
) -> list[Value]:
    """The outputs of one of two blocks, which were both traced after `boundary`.

    Results that nothing reads but the model's caller may differ in rank. They are then described
    as the `usual` block has them.
    """
    if len(then.outputs) != len(otherwise.outputs):
        raise Invalid("its branches give different numbers of results")
    pairs = list(zip(then.outputs, otherwise.outputs, strict=True))
    then.outputs, otherwise.outputs = [], []
    results, chosen = [], []
    for a, b in pairs:
        shapes = [a.shape, b.shape]
        if usual and a.rank != b.rank and a.dtype == b.dtype:
            shapes = [a.shape if usual is then else b.shape] * 2
        else:
            _check_alike(a, b)
        result = a if a is b else _select_sizes(condition, a, b, boundary)
        if result is None:
            shape = (
                m if m == n and _is_outer(m, boundary) else dims.unknown_size()
                for m, n in zip(*shapes, strict=True)
            )
            result = _like(a, tuple(shape))
            then.outputs.append(a)
            otherwise.outputs.append(b)
            chosen.append(result)
        results.append(result)
    add_node("if", [], chosen, [then, otherwise], condition=condition)
    return results


def varies_in_rank(node: Node) -> bool:
    """For an "if" node."""
    then, otherwise = node.blocks
    return any(a.rank != b.rank for a, b in zip(then.outputs, otherwise.outputs, strict=True))


def usual_branch(node: Node) -> Block:
    """Of an "if" that varies in rank, the branch that has the ranks of its results."""
    ranks = [value.rank for value in node.outputs]
    return next(block for block in node.blocks if [x.rank for x in block.outputs] == ranks)


def _select_sizes(condition: Dim, a: Value, b: Value, boundary: Atom) -> Value | None:
    """A choice between host integers stays on the host, where later shapes can use it."""
    first, second = host_array(a), host_array(b)
    if first is None or second is None or a.shape != b.shape:
        return None
    pairs = list(zip(first.flat, second.flat, strict=True))
    if not all(_is_outer(size, boundary) for pair in pairs for size in pair):
        return None
    chosen = np.array([dims.select(condition, m, n) for m, n in pairs], dtype=object)
    return from_sizes(chosen.reshape(first.shape), a.dtype)


def switch(choice: Dim, count: int, case: Callable[[int], Sequence[Value]]) -> list[Value]:
    """`case(choice)` for a choice in range(count), such as an axis that arrives at run time."""
    if isinstance(choice, int):
        return list(case(choice))

    def from_case(first: int) -> Sequence[Value]:
        if first == count - 1:
            return case(first)
        return branch(dims.equal(choice, first), lambda: case(first), lambda: from_case(first + 1))

    return list(from_case(0))


def require(condition: Dim, message: str) -> None:
    """Stop at run time unless `condition` holds. The message is ours, never a model's text."""
    if condition == 0:
        raise Invalid(message)
    if isinstance(condition, Formula):
        add_node("require", [], [], condition=condition, message=message)


def require_sizes(x: Value, sizes: Mapping[int, Dim], message: str) -> None:
    """As `require`, for axes whose sizes the graph takes for granted."""
    if sizes:
        add_node("require", [x], [], sizes=tuple(sorted(sizes.items())), message=message)


def support_only(condition: Dim, needed: str) -> None:
    """As `require`, where the file allows the other inputs too and the target can't follow."""
    require(condition, f"{UNSUPPORTED_INPUT}{needed}")


def loop(
    count: Dim | None, initial: Sequence[Value], body: LoopBody, conditional: bool = False
) -> list[Value]:
    """Run `body(step, carried)`, which returns the next carried values and then any others.

    The results are the last carried values, and a list of each of the others. When `conditional`,
    the first carried value is one bool, and the loop ends before a step that it is false for.
    """
    step, block = _trace_step(initial, body)
    moving = [
        at
        for at, value in enumerate(block.inputs)
        if block.outputs[at] is not value or (conditional and at == 0)
    ]
    if len(moving) < len(initial):
        return _loop_over(moving, count, initial, body, conditional)
    if conditional and _stays_true(block):
        if count is None:
            raise Unsupported("it has no limit, and its condition never turns false")
        count, conditional = dims.select(read_int(initial[0]), count, 0), False
    finals = []
    for first, value in zip(initial, block.inputs, strict=True):
        sizes = zip(first.shape, value.shape, strict=True)
        finals.append(_like(value, tuple(a if a == b else dims.unknown_size() for a, b in sizes)))
    varying = {symbol for value in block.inputs for n in value.shape for symbol in dims.symbols(n)}
    varying -= {symbol for value in initial for n in value.shape for symbol in dims.symbols(n)}
    lists = []
    for value in block.outputs[len(initial) :]:
        shape = (
            n if _is_outer(n, step) and not dims.symbols(n) & varying else dims.unknown_size()
            for n in value.shape
        )
        lists.append(Value(value.dtype, tuple(shape), is_list=True))
    if count == 0:
        return [*initial, *map(empty_list, lists)]
    attrs = {"count": count, "conditional": conditional, "defines": (step.dim,)}
    return list(add_node("loop", initial, finals + lists, [block], **attrs).outputs)


def _trace_step(initial: Sequence[Value], body: LoopBody) -> tuple[Atom, Block]:
    """Trace until the carried shapes hold for every step."""
    shapes = [value.shape for value in initial]
    while True:
        step = new_boundary()
        block = Block([_like(value, shape) for value, shape in zip(initial, shapes, strict=True)])
        with building(block):
            block.outputs = list(body(step.dim, list(block.inputs)))
        widened = []
        for first, before, after in zip(initial, block.inputs, block.outputs, strict=False):
            _check_alike(before, after)
            sizes = zip(first.shape, before.shape, after.shape, strict=True)
            # A size that changes from step to step gets a symbol of its own.
            widened.append(tuple(dims.unknown_size() if a == b != c else b for a, b, c in sizes))
        if widened == shapes:
            return step, block
        shapes = widened


def _stays_true(block: Block) -> bool:
    return block.outputs[0] is block.inputs[0] or block.outputs[0].scalar is True


def _loop_over(
    moving: list[int],
    count: Dim | None,
    initial: Sequence[Value],
    body: LoopBody,
    conditional: bool,
) -> list[Value]:
    """Carry only the values at `moving`. The rest never change, and may be weights or sizes."""

    def all_of(carried: Sequence[Value]) -> list[Value]:
        current = dict(zip(moving, carried, strict=False))
        return [current.get(at, value) for at, value in enumerate(initial)]

    def step(number: Dim, carried: list[Value]) -> list[Value]:
        results = body(number, all_of(carried))
        return [*(results[at] for at in moving), *results[len(initial) :]]

    results = loop(count, [initial[at] for at in moving], step, conditional)
    return all_of(results) + results[len(moving) :]


def stack_steps(lists: Sequence[Value], axes: Sequence[int] = ()) -> list[Value]:
    """Stack the lists that one `loop` gave, which are empty if it took no step."""
    loop_node = lists[0].producer if lists else None
    if loop_node is None:
        return []
    if loop_node.op != "loop":
        length: Dim = 0
    elif loop_node.attrs["conditional"] or loop_node.attrs["count"] is None:
        length = list_length(lists[0])
    else:
        length = loop_node.attrs["count"]
    pairs = [
        (items, axis_of(axis, items.rank + 1))
        for items, axis in zip(lists, axes or [0] * len(lists), strict=True)
    ]

    def stacked() -> list[Value]:
        return [list_stack(items, axis, length) for items, axis in pairs]

    def empty(items: Value, axis: int) -> Value:
        # With no step, nothing gives a size that the steps would have decided.
        sizes = [
            a if a == b else 0 for a, b in zip(_element_shape(items), items.shape, strict=True)
        ]
        return full([*sizes[:axis], 0, *sizes[axis:]], 0, items.dtype)

    results = branch(dims.at_least(length, 1), stacked, lambda: list(starmap(empty, pairs)))
    for result, (_, axis) in zip(results, pairs, strict=True):
        result.shape = with_size(result.shape, axis, length)
    return results


def _element_shape(items: Value) -> Shape:
    """A list's symbols stand for no one element, so each element read gets its own."""
    steady = items.producer is not None and items.producer.op == "loop"
    return tuple(
        size
        if isinstance(size, int) or (steady and not dims.follows_data(size))
        else dims.unknown_size()
        for size in items.shape
    )


def _common_shape(shapes: Sequence[Shape]) -> Shape:
    if len({len(shape) for shape in shapes}) > 1:
        raise RanksDiffer("a sequence holds tensors of different ranks; reshape them to one rank")
    columns = zip(*shapes, strict=True)
    return tuple(sizes[0] if len(set(sizes)) == 1 else dims.unknown_size() for sizes in columns)


def make_list(items: Sequence[Value], dtype: DType, rank: int) -> Value:
    unknown = tuple(dims.unknown_size() for _ in range(rank))
    shape = _common_shape([item.shape for item in items]) if items else unknown
    return add_node("make_list", items, [Value(dtype, shape, is_list=True)]).output


def empty_list(like: Value) -> Value:
    """For elements like `like`, which may come from any block."""
    shape = (dims.unknown_size() if dims.follows_data(size) else size for size in like.shape)
    return add_node("make_list", [], [Value(like.dtype, tuple(shape), is_list=True)]).output


def _optional_of(content: Value) -> Value:
    holds: Literal["tensor", "list"] = "list" if content.is_list else "tensor"
    return Value(content.dtype, content.shape, is_list=True, optional=holds)


def some(content: Value) -> Value:
    return add_node("make_list", [content], [_optional_of(content)]).output


def nothing(like: Value) -> Value:
    """The empty optional that could hold `like`."""
    return add_node("make_list", [], [_optional_of(like)]).output


def list_length(items: Value) -> Dim:
    """Of an optional, the condition that it holds something."""
    length = (
        dims.unknown_flag("") if items.optional else dims.unknown_int(0, dims.MAX_SIZE, "length")
    )
    add_node("list_length", [items], [], defines=(length,))
    return length


def list_item(items: Value, position: Dim) -> Value:
    """`position` is in range and not negative, here and below."""
    item = Value(items.dtype, _element_shape(items), is_list=items.optional == "list")
    return add_node("list_item", [items], [item], position=position).output


def list_insert(items: Value, item: Value, position: Dim | None = None) -> Value:
    """A new list, with `item` at `position` or else at the end."""
    result = replace(items, shape=_common_shape([items.shape, item.shape]), name="")
    return add_node("list_insert", [items, item], [result], position=position).output


def list_erase(items: Value, position: Dim) -> Value:
    return add_node("list_erase", [items], [replace(items, name="")], position=position).output


def list_concat(items: Value, axis: int) -> Value:
    """For a list that isn't empty."""
    axis = axis_of(axis, items.rank)
    result = Value(items.dtype, with_size(_element_shape(items), axis, dims.unknown_size()))
    return add_node("list_concat", [items], [result], axis=axis).output


def list_stack(
    items: Value, axis: int, length: Dim | None = None, like: Shape | None = None
) -> Value:
    """For a list that isn't empty. Give its `length` and its elements' shape where known."""
    axis = axis_of(axis, items.rank + 1)
    shape = list(_element_shape(items) if like is None else like)
    shape.insert(axis, dims.unknown_size() if length is None else length)
    return add_node("list_stack", [items], [Value(items.dtype, tuple(shape))], axis=axis).output
