"""The steps of weights_map.json, forwards and backwards."""

import math
from collections.abc import Callable, Iterator
from typing import Any, Protocol, TypeAlias

import numpy as np

from unonnx.codegen.ir.derivation import READ
from unonnx.codegen.ir.dtypes import Array, DType

Step: TypeAlias = dict[str, Any]
Shape: TypeAlias = tuple[int, ...]


class Tensors(Protocol):
    """What the `read` steps name."""

    def get(self, read: Step) -> Array: ...

    def put(self, read: Step, value: Array) -> None: ...


class FixedSize(Exception):
    """A step can't be undone for a tensor of another shape."""


def walk(step: Step) -> Iterator[Step]:
    yield step
    for operand in step.get("of", ()):
        yield from walk(operand)


def reads(step: Step) -> list[Step]:
    return [each for each in walk(step) if each["op"] == READ]


def is_traceable(step: Step) -> bool:
    return all(each["op"] != "computed" for each in walk(step))


def dtypes_of(step: Step) -> list[DType]:
    """The types that its elements pass through, the last first."""
    return [np.dtype(each["dtype"]) for each in walk(step) if "dtype" in each]


def shape_of(step: Step) -> Shape:
    """In the original. It is worked out on elements of no size, which cost nothing."""
    return evaluate(step, lambda read: np.empty(read["shape"], [])).shape


def evaluate(step: Step, get: Callable[[Step], Array]) -> Array:
    if step["op"] == READ:
        return get(step)
    x, *others = (evaluate(operand, get) for operand in step["of"])
    match step["op"]:
        case "cast":
            return x.astype(step["dtype"], copy=False) if x.itemsize else x
        case "reshape":
            return x.reshape(_reshaped(x.shape, shape_of(step["of"][0]), step["shape"]))
        case "transpose":
            return x.transpose(step["perm"])
        case "flip":
            return np.flip(x, step["axis"])
        case "concat":
            return np.concatenate([x, *others], step["axis"])
    return np.asarray(x[_selection(step, x.shape)])


def _reshaped(shape: Shape, before: Shape, after: Shape) -> Shape:
    """What a reshape from `before` to `after` makes of `shape`, in which a head may be resized."""
    if shape == tuple(before):
        return tuple(after)
    if len(shape) != len(before) or [n for n in before if n != 1] != [n for n in after if n != 1]:
        raise FixedSize
    sizes = (new for new, old in zip(shape, before, strict=True) if old != 1)
    result = tuple(1 if size == 1 else next(sizes) for size in after)
    if math.prod(result) != math.prod(shape):
        raise FixedSize
    return result


def _selection(step: Step, shape: Shape) -> tuple[Any, ...]:
    if step["op"] == "blocks":
        return (np.arange(shape[0]).reshape(step["count"], -1)[step["picked"]].ravel(),)
    before = (slice(None),) * (step["axis"] % len(shape))
    if step["op"] == "index":
        return (*before, step["position"], ...)
    return (*before, slice(step["start"], step["stop"], step["step"]))


def undo(step: Step, value: Array, tensors: Tensors) -> None:
    """Change the tensors so that the step gives `value`, as nearly as their types allow."""
    if step["op"] == READ:
        return tensors.put(step, value)
    operand = step["of"][0]
    is_resized = value.shape != shape_of(step)
    match step["op"]:
        case "cast" if is_resized:
            undo(operand, value, tensors)
        case "cast":
            # What wasn't trained keeps the bits that the cast dropped.
            old = evaluate(operand, tensors.get)
            is_kept = old.astype(step["dtype"]).astype(value.dtype) == value
            undo(operand, np.where(is_kept, old, value.astype(old.dtype)), tensors)
        case "reshape":
            shape = _reshaped(value.shape, shape_of(step), shape_of(operand))
            undo(operand, value.reshape(shape), tensors)
        case "transpose":
            undo(operand, value.transpose(np.argsort(step["perm"])), tensors)
        case "flip":
            undo(operand, np.flip(value, step["axis"]), tensors)
        case _ if is_resized:
            raise FixedSize
        case "concat":
            ends = np.cumsum([shape_of(part)[step["axis"]] for part in step["of"]])
            parts = np.split(value, ends[:-1], step["axis"])
            for source, part in zip(step["of"], parts, strict=True):
                undo(source, part, tensors)
        case _:
            whole = evaluate(operand, tensors.get).copy()
            whole[_selection(step, whole.shape)] = value
            undo(operand, whole, tensors)
