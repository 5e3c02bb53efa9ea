"""Where core operators put their nodes, and where they are folded instead."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from unonnx.codegen.ir.derivation import TRACEABLE, Derived, Loader, is_traceable
from unonnx.codegen.ir.dims import Demand, Dim, Shape, less, symbols
from unonnx.codegen.ir.dtypes import BOOL, FLOATS, INT32, INT64, Array, DType
from unonnx.codegen.ir.emptiness import rule_out_empty, zero_factors
from unonnx.codegen.ir.graph import Block, Constant, Invalid, Node, Origin, Value
from unonnx.codegen.ir.paths import path_of
from unonnx.codegen.ir.scopes import FunctionName

# Folding may make a constant this large, in elements, out of smaller ones.
FOLD_LIMIT = 4096
# An integer tensor up to this size can be followed on the host, element by element.
HOST_LIMIT = 64
# A fixed tensor up to this many elements is written in the source, unless it is a weight.
_LITERAL_LIMIT = 8
_HOST_TYPES = (INT64, INT32, BOOL)
# What a size is multiplied by to count elements, at most.
_LARGEST_FACTOR = {INT64: 2**31, INT32: 2**22}

# All that is folded into a weight with a path, since its key must hold the original's values.
_KEEP_ELEMENTS = ("reshape", "transpose", "cast")

Fold = Callable[..., Any]


@dataclass(slots=True)
class Cursor:
    """The block being filled, and the ONNX node being translated."""

    block: Block
    origin: Origin
    folds: bool = True
    # Every run of the model passes here, so what a node demands of its sizes always holds.
    always_runs: bool = False
    # Elsewhere, the sizes that can't be zero in a run that passes here.
    filled: set[Dim] = field(default_factory=set)


_calls = count()
_cursor: ContextVar[Cursor] = ContextVar("cursor")


def cursor() -> Cursor:
    return _cursor.get()


@contextmanager
def building(block: Block) -> Iterator[Cursor]:
    outer = _cursor.get(None)
    inner = Cursor(block, outer.origin, outer.folds) if outer else Cursor(block, Origin())
    token = _cursor.set(inner)
    try:
        yield cursor()
    finally:
        _cursor.reset(token)


@contextmanager
def function(name: str) -> Iterator[None]:
    """Print the nodes made inside as a call to a function of this name."""
    at = cursor()
    outer = at.origin
    segment = FunctionName(f"{name}#{next(_calls)}")
    at.origin = replace(outer, scope=outer.scope.child(segment))
    try:
        yield
    finally:
        at.origin = outer


def not_empty(*sizes: Dim) -> None:
    """Say that the node being translated can't run if one of these sizes is zero."""
    if cursor().always_runs:
        for size in sizes:
            rule_out_empty(size)
    else:
        cursor().filled.update(*map(zero_factors, sizes))


def may_be_empty_here(*sizes: Dim) -> bool:
    """Whether any of the sizes may be zero in a run that passes the node being translated."""
    return not all(zero_factors(size) <= cursor().filled for size in sizes)


def demand_equal(a: Dim, b: Dim, may_broadcast: bool = False) -> None:
    """Note what the node being translated needs, for making inputs that are valid."""
    if a != b and not (may_broadcast and 1 in (a, b)):
        for symbol in symbols(a) | symbols(b):
            symbol.demands.add(Demand(a, b, may_broadcast, cursor().always_runs))


def constant(data: Any, dtype: DType | None = None, name: str = "") -> Value:
    array = np.asarray(data, dtype=dtype)
    return Value(array.dtype, array.shape, constant=Constant(lambda: array, name))


def from_sizes(sizes: Dim | Sequence[Dim] | Array, dtype: DType = INT64) -> Value:
    """Host integers as a tensor. Nothing is made on the device unless a node needs it there."""
    array = np.array(sizes, dtype=object)
    if all(isinstance(size, int) for size in array.flat):
        return constant(array.astype(INT64).astype(dtype))
    return Value(dtype, array.shape, sizes=array)


def is_literal(value: Value) -> bool:
    """Whether the source makes this tensor anew wherever it is used."""
    is_small = value.sizes is not None or less(_LITERAL_LIMIT, value.size) == 0
    return value.is_free and is_small and not value.is_weight


def host_array(value: Value) -> Array | None:
    """The elements of a small integer tensor as host integers, if they are known."""
    if value.sizes is not None:
        return value.sizes
    size = value.size
    if value.constant and value.dtype in _HOST_TYPES and isinstance(size, int):
        return value.constant.load().astype(INT64).astype(object) if size <= HOST_LIMIT else None
    return None


def add_node(
    op: str,
    inputs: Sequence[Value | None],
    outputs: Sequence[Value],
    blocks: Sequence[Block] = (),
    /,
    **attrs: Any,
) -> Node:
    at = cursor()
    node = Node(op, list(inputs), list(outputs), attrs, at.origin, list(blocks))
    for value in outputs:
        value.producer = node
    at.block.nodes.append(node)
    return node


def emit(
    op: str,
    inputs: Sequence[Value | None],
    dtype: DType,
    shape: Sequence[Dim],
    /,
    *,
    fold: Fold | None = None,
    host: Fold | None = None,
    **attrs: Any,
) -> Value:
    """Add a node with one result, unless it can be worked out now.

    `fold` computes it from NumPy arrays, and `host` from object arrays of host integers.
    """
    result = Value(dtype, tuple(shape))
    if any(isinstance(size, int) and size < 0 for size in result.shape):
        raise Invalid(f"its result would have the shape {list(result.shape)}")
    operands = [value for value in inputs if value is not None]
    if isinstance(result.size, int) and all(isinstance(size, int) for size in result.shape):
        if fold and all(value.constant for value in operands):
            result.constant = _fold(op, attrs, fold, inputs, result)
            if result.constant and cursor().folds:
                return result
        elif host and dtype in _HOST_TYPES and result.size <= HOST_LIMIT:
            arrays = [host_array(value) for value in operands]
            if all(array is not None for array in arrays):
                sizes = np.array(host(*arrays), dtype=object)
                if not any(_soon_overflows(size, dtype) for size in sizes.flat):
                    return from_sizes(sizes, dtype)
    add_node(op, inputs, [result], **attrs)
    return result


def _soon_overflows(size: Dim, dtype: DType) -> bool:
    """Host integers don't wrap, so a hash or a seed that is made of a size stays a tensor."""
    if isinstance(size, int) or dtype == BOOL:
        return False
    limit = _LARGEST_FACTOR[dtype]
    return any(monomial and abs(factor) > limit for monomial, factor in size.terms)


def _fold(
    op: str, attrs: dict[str, Any], fold: Fold, inputs: Sequence[Value | None], result: Value
) -> Constant | None:
    written, operands = (op, attrs, inputs), [value for value in inputs if value is not None]
    sources = [value.constant for value in operands if value.constant]
    weights = [source for source in sources if source.is_weight]
    size, held = _static(result.size), sum(_static(value.size) for value in operands)
    if any(weight.is_shared for weight in weights):
        return None
    is_parameter = any(path_of(value) and value.dtype in FLOATS for value in operands)
    if is_parameter and (op not in _KEEP_ELEMENTS or result.dtype not in FLOATS):
        return None
    if size > max(held, 0 if weights else FOLD_LIMIT):
        return None
    dtype, shape = result.dtype, _static_shape(result.shape)

    def load() -> Array:
        with np.errstate(all="ignore"):
            array = np.asarray(fold(*(source.load() for source in sources)))
            return array.astype(dtype, copy=False).reshape(shape)

    largest = max(operands, key=lambda value: _static(value.size), default=None)
    name = largest.constant.name if largest and largest.constant else ""
    read: Loader = load
    if max(size, held) <= FOLD_LIMIT or not weights:
        try:
            read = partial(np.asarray, load())
        except IndexError as error:
            raise Invalid(str(error)) from error
    if weights or any(isinstance(source.load, Derived) for source in sources):
        step = attrs | {"dtype": dtype.name} if op == "cast" else attrs
        if op == "expand" and size == held:  # It only adds axes, and so can be undone.
            op, step = "reshape", {"shape": shape}
        is_lost = op not in TRACEABLE or not all(is_traceable(source.load) for source in sources)
        redo = partial(_redo, *written, result) if is_lost else None
        read = Derived(read, op, step, tuple(source.load for source in sources), redo)
    has_path = any(weight.has_path for weight in weights)
    return Constant(read, name, is_weight=bool(weights) and dtype in FLOATS, has_path=has_path)


def unfolded(value: Value) -> Callable[[], Value] | None:
    """For a constant that arithmetic was folded into: what makes it again, as nodes."""
    load = value.constant.load if value.constant and value.is_stored else None
    return load.redo if isinstance(load, Derived) else None


def _redo(op: str, attrs: dict[str, Any], inputs: Sequence[Value | None], like: Value) -> Value:
    # What is no weight may stay folded.
    again = [redo() if x and x.is_weight and (redo := unfolded(x)) else x for x in inputs]
    return add_node(op, again, [Value(like.dtype, like.shape)], **attrs).output


def _static(size: Dim) -> int:
    assert isinstance(size, int)
    return size


def _static_shape(shape: Shape) -> tuple[int, ...]:
    return tuple(map(_static, shape))
