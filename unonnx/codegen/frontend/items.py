"""Pass sequences and optionals through branches and loops, which carry only values.

An item's form is given by an example: None, a value, a list of known length, or a `Maybe`.
"""

from collections.abc import Iterator, Sequence

from unonnx.codegen.frontend.registry import Item
from unonnx.codegen.ir import ops
from unonnx.codegen.ir.dtypes import BOOL
from unonnx.codegen.ir.graph import Invalid, Unsupported, Value


class Maybe(list[Value]):
    """An optional that only the run decides: whether it is there, and then what it holds.

    For a model's input the second is still the optional itself.
    """

    def content(self) -> Value:
        """For where it is known to be there."""
        return ops.list_item(self[1], 0) if self[1].optional else self[1]

    @property
    def like(self) -> Value:
        held = self[1]
        return Value(held.dtype, held.shape, is_list=held.list_depth > 0)


def tensor(item: Item) -> Value:
    if not isinstance(item, Value) or item.is_list:
        raise Invalid("it is given a sequence or an optional where it needs a tensor")
    return item


def as_list_value(items: list[Value] | Value, like: Value | None = None) -> Value:
    """A sequence as one value. `like` is an element, which an empty one needs for its type."""
    if isinstance(items, Value):
        return items
    if items:
        return ops.make_list(items, items[0].dtype, items[0].rank)
    if like is None:
        raise Invalid("its sequence is empty")
    return ops.empty_list(like)


def common_form(a: Item, b: Item) -> Item:
    """The form that can hold either item. It is `a` itself where that will do."""
    if a is None and b is None:
        return None
    if a is None or b is None or isinstance(a, Maybe) or isinstance(b, Maybe):
        if isinstance(a, Maybe):
            return a
        held = [
            item.like if isinstance(item, Maybe) else item for item in (a, b) if item is not None
        ]
        return Maybe([ops.constant(True, BOOL), _single_value_form(held)])
    if isinstance(a, list) and not (isinstance(b, list) and len(a) == len(b)):
        return _single_value_form([a, b])
    return a


def _single_value_form(items: Sequence[list[Value] | Value]) -> Value:
    for item in items:
        if isinstance(item, Value):
            return item
        if item:
            return Value(item[0].dtype, item[0].shape, is_list=True)
    raise Unsupported("nothing gives the rank of the tensors in an optional sequence")


def pack(items: Sequence[Item], forms: Sequence[Item]) -> list[Value]:
    pairs = zip(items, forms, strict=True)
    return [value for item, form in pairs for value in _values(item, form)]


def _values(item: Item, form: Item) -> list[Value]:
    if isinstance(item, Maybe) and item[1].optional:
        is_there = ops.read_int(item[0])
        content = ops.branch(is_there, lambda: [item.content()], lambda: [placeholder(item.like)])
        return [item[0], *content]
    if form is None or isinstance(item, Maybe):
        return list(item) if isinstance(item, Maybe) else []
    if isinstance(form, Maybe):
        held = placeholder(form.like) if item is None else item
        return [ops.constant(item is not None, BOOL), *_values(held, form.like)]
    assert item is not None
    if isinstance(form, Value):
        return [as_list_value(item, form)]
    assert isinstance(item, list)
    return item


def placeholder(like: Value) -> Value:
    if like.is_list:
        return ops.empty_list(like)
    return ops.full([0] * like.rank, 0, like.dtype)


def unpack(values: Sequence[Value], forms: Sequence[Item]) -> list[Item]:
    remaining = iter(values)
    return [_item(remaining, form) for form in forms]


def _item(values: Iterator[Value], form: Item) -> Item:
    if isinstance(form, list):
        return type(form)(next(values) for _ in form)
    return None if form is None else next(values)
