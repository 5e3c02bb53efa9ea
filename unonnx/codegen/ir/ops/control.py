"""Branches, loops, and the lists that loops fill."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from unonnx.codegen.ir import dims
from unonnx.codegen.ir.builder import add_node, building
from unonnx.codegen.ir.dims import Atom, Dim, Formula, Shape
from unonnx.codegen.ir.dtypes import DType
from unonnx.codegen.ir.graph import Block, Invalid, Unsupported, Value
from unonnx.codegen.ir.ops.layout import axis_of, with_size

Branch = Callable[[], Sequence[Value]]
LoopBody = Callable[[Dim, list[Value]], Sequence[Value]]


class RanksDiffer(Unsupported):
    """A value whose rank depends on the path taken."""


def _like(value: Value, shape: Shape) -> Value:
    return Value(value.dtype, shape, is_list=value.is_list)


def _is_outer(size: Dim, boundary: Atom) -> bool:
    """Whether `size` means something outside a block that was begun at `boundary`."""
    return all(symbol.serial < boundary.serial for symbol in dims.symbols(size))


def _check_alike(a: Value, b: Value) -> None:
    if a.dtype != b.dtype or a.is_list != b.is_list:
        raise Invalid(f"a value is {a.dtype} on one path and {b.dtype} on another")
    if a.rank != b.rank:
        raise RanksDiffer(f"a value has rank {a.rank} on one path and {b.rank} on another")


def _new_atom(high: int = 0) -> Atom:
    return Atom("int", (), 0, high, "step")


def branch(condition: Dim, then: Branch, otherwise: Branch) -> list[Value]:
    if isinstance(condition, int):
        return list(then() if condition else otherwise())
    boundary = _new_atom()
    blocks = [Block(), Block()]
    for block, trace in zip(blocks, (then, otherwise), strict=True):
        with building(block):
            block.outputs = list(trace())
    if len(blocks[0].outputs) != len(blocks[1].outputs):
        raise Invalid("its branches give different numbers of results")
    results = []
    for a, b in zip(blocks[0].outputs, blocks[1].outputs, strict=True):
        _check_alike(a, b)
        sizes = zip(a.shape, b.shape, strict=True)
        shape = [m if m == n and _is_outer(m, boundary) else dims.unknown_size() for m, n in sizes]
        results.append(_like(a, tuple(shape)))
    return add_node("if", [], results, blocks, condition=condition).outputs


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


def loop(
    count: Dim | None, initial: Sequence[Value], body: LoopBody, conditional: bool = False
) -> list[Value]:
    """Run `body(step, carried)`, which returns the next carried values and then any others.

    The results are the last carried values, and a list of each of the others. When `conditional`,
    the first carried value is one bool, and the loop ends before a step that it is false for.
    """
    shapes = [value.shape for value in initial]
    while True:
        step = _new_atom(dims.MAX_SIZE)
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
            break
        shapes = widened
    results = []
    for first, value in zip(initial, block.inputs, strict=True):
        sizes_ = zip(first.shape, value.shape, strict=True)
        results.append(_like(value, tuple(a if a == b else dims.unknown_size() for a, b in sizes_)))
    varying = {symbol for value in block.inputs for n in value.shape for symbol in dims.symbols(n)}
    varying -= {symbol for value in initial for n in value.shape for symbol in dims.symbols(n)}
    for value in block.outputs[len(initial) :]:
        steady = (_is_outer(n, step) and not dims.symbols(n) & varying for n in value.shape)
        shape = [
            n if ok else dims.unknown_size() for n, ok in zip(value.shape, steady, strict=True)
        ]
        results.append(Value(value.dtype, tuple(shape), is_list=True))
    node = add_node(
        "loop", initial, results, [block], count=count, conditional=conditional, defines=(step.dim,)
    )
    return node.outputs


def _element_shape(items: Value) -> Shape:
    """A list's symbols stand for no one element, so each element read gets its own."""
    steady = items.producer is not None and items.producer.op == "loop"
    return tuple(
        size
        if isinstance(size, int) or (steady and not dims.may_be_empty(size))
        else dims.unknown_size()
        for size in items.shape
    )


def _common_shape(shapes: Sequence[Shape]) -> Shape:
    if len({len(shape) for shape in shapes}) > 1:
        raise RanksDiffer("a list holds tensors of different ranks")
    columns = zip(*shapes, strict=True)
    return tuple(sizes[0] if len(set(sizes)) == 1 else dims.unknown_size() for sizes in columns)


def make_list(items: Sequence[Value], dtype: DType, rank: int) -> Value:
    unknown = tuple(dims.unknown_size() for _ in range(rank))
    shape = _common_shape([item.shape for item in items]) if items else unknown
    return add_node("make_list", items, [Value(dtype, shape, is_list=True)]).output


def list_length(items: Value) -> Dim:
    length = dims.unknown_int(0, dims.MAX_SIZE, "length")
    add_node("list_length", [items], [], defines=(length,))
    return length


def list_item(items: Value, position: Dim) -> Value:
    """`position` is in range and not negative, here and below."""
    item = Value(items.dtype, _element_shape(items))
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
