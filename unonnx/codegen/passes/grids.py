"""Gathers and scatters whose indices only count along axes are slices.

Exporters spell `x[rows, columns]`, `x[..., :n] = y` and `as_strided` with such grids.
"""

import math
from typing import NamedTuple

import numpy as np

from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.builder import FOLD_LIMIT
from unonnx.codegen.ir.dims import Dim, Shape
from unonnx.codegen.ir.dtypes import INT64, Array
from unonnx.codegen.ir.emptiness import may_be_empty
from unonnx.codegen.ir.graph import Node, Value
from unonnx.codegen.passes.rewriting import Replacement, Rules, made_by
from unonnx.codegen.passes.tidy import uniform

_DEPTH = 8


class Grid(NamedTuple):
    """The element at (i, j, ...) is first + i * steps[0] + j * steps[1] + ..."""

    first: Dim
    # An axis of size 1 has the step 0.
    steps: Shape


class _Span(NamedTuple):
    start: Dim
    length: Dim


def grid_of(x: Value, shape: Shape, depth: int = _DEPTH) -> Grid | None:
    """For `x` once it is broadcast to `shape`."""
    grid = _own_grid(x, depth - 1) if depth and x.dtype == INT64 and not x.is_weight else None
    if grid is None:
        return None
    added = len(shape) - x.rank
    # An axis whose size is only said to fit may be of size 1 in the run, and then doesn't count.
    axes = zip(grid.steps, x.shape, shape[added:], strict=True)
    if any(step != 0 and own != size for step, own, size in axes):
        return None
    return Grid(grid.first, (0,) * added + grid.steps)


def _own_grid(x: Value, depth: int) -> Grid | None:
    node = x.producer
    if x.constant:
        return _stored_grid(x.constant.load()) if dims.less(FOLD_LIMIT, x.size) == 0 else None
    if x.sizes is not None:
        return Grid(x.sizes.item(), (0,) * x.rank) if x.size == 1 else None
    if node is None:
        return None
    if node.op == "arange":
        return Grid(node.attrs["start"], (int(x.size != 1),))
    if node.op == "full":
        return Grid(int(node.attrs["value"]), (0,) * x.rank)
    if node.op == "reshape":
        return _reshaped(node.operands[0], x.shape, depth)
    if node.op not in ("expand", "add", "mul"):
        return None
    match node.op, [grid_of(operand, x.shape, depth) for operand in node.operands]:
        case "expand", [grid]:
            return grid
        case "add", [Grid() as a, Grid() as b]:
            steps = (m + n for m, n in zip(a.steps, b.steps, strict=True))
            return Grid(a.first + b.first, tuple(steps))
        case "mul", [Grid() as a, Grid() as b]:
            for grid, factor in ((a, b), (b, a)):
                if all(step == 0 for step in factor.steps):
                    steps = (step * factor.first for step in grid.steps)
                    return Grid(grid.first * factor.first, tuple(steps))
    return None


def _stored_grid(array: Array) -> Grid | None:
    if not array.size:
        return None
    first = int(array.flat[0])
    steps = tuple(
        int(array.take(1, axis).flat[0]) - first if size > 1 else 0
        for axis, size in enumerate(array.shape)
    )
    counts = np.indices(array.shape).astype(object)
    expected = first + sum(step * count for step, count in zip(steps, counts, strict=True))
    return Grid(first, steps) if np.array_equal(array, expected) else None


def _reshaped(x: Value, shape: Shape, depth: int) -> Grid | None:
    grid = grid_of(x, x.shape, depth)
    if grid is None or _long_sizes(x.shape) != _long_sizes(shape):
        return None
    steps = iter(step for step, size in zip(grid.steps, x.shape, strict=True) if size != 1)
    return Grid(grid.first, tuple(0 if size == 1 else next(steps) for size in shape))


def _long_sizes(shape: Shape) -> list[Dim]:
    return [size for size in shape if size != 1]


def _spans(columns: list[Value], shape: Shape) -> list[_Span] | None:
    """Where each column is fixed, or counts along the next long axis of `shape`."""
    axes = [axis for axis, size in enumerate(shape) if size != 1]
    spans = []
    for column in columns:
        grid = grid_of(column, shape)
        if grid is None or not dims.is_nonnegative(grid.first):
            return None
        counted = [(axis, step) for axis, step in enumerate(grid.steps) if step != 0]
        if counted and (not axes or counted != [(axes[0], 1)]):
            return None
        spans.append(_Span(grid.first, shape[axes.pop(0)] if counted else 1))
    return None if axes else spans


def _fits(span: _Span, size: Dim) -> Dim:
    return dims.at_least(size, span.start + span.length)


def _cut(x: Value, spans: list[_Span], result: Value, first_axis: int = 0) -> Value | None:
    """In a valid run the spans lie inside `x`, unless there is nothing to read."""
    fits = [_fits(span, size) for span, size in zip(spans, x.shape[first_axis:], strict=False)]
    lengths = [span.length for span in spans]
    for at, condition in enumerate(fits):
        is_unread = may_be_empty(*lengths[:at], *lengths[at + 1 :]) or (
            spans[at].start != 0 and may_be_empty(lengths[at])
        )
        if condition == 0 or (is_unread and condition != 1):
            return None
    for axis, span in enumerate(spans, first_axis):
        x = ops.slice(x, axis, span.start, span.start + span.length)
    return ops.reshape(x, result.shape)


def gather_block(node: Node) -> Replacement:
    x, *columns = node.operands
    spans = _spans(columns, node.output.shape[: node.output.rank - x.rank + len(columns)])
    return _cut(x, spans, node.output) if spans and not x.is_weight else None


def take_run(node: Node) -> Replacement:
    """Rows of a weight stay a lookup, which may be an embedding."""
    x, indices = node.operands
    spans = None if x.is_weight else _spans([indices], indices.shape)
    return _cut(x, spans, node.output, node.attrs["axis"]) if spans else None


def take_from_flat(node: Node) -> Replacement:
    """x.flatten()[i * width + j] is x[i, j]."""
    flat, indices = node.operands
    source = made_by(flat, "reshape")
    if not source or node.attrs["axis"] != 0 or any(size != 1 for size in flat.shape[1:]):
        return None
    (x,), grid = source.operands, grid_of(indices, indices.shape)
    if grid is None or grid.first != 0 or x.is_weight:
        return None
    counted = [pair for pair in zip(grid.steps, indices.shape, strict=True) if pair[1] != 1]
    spans = []
    for axis, size in enumerate(x.shape):
        is_next = size != 1 and counted and counted[0][0] == dims.product(x.shape[axis + 1 :])
        spans.append(_Span(0, counted.pop(0)[1] if is_next else 1))
    if counted:
        return None
    if all(_fits(span, size) == 1 for span, size in zip(spans[1:], x.shape[1:], strict=True)):
        return _cut(x, spans, node.output)
    lengths = [span.length for span in spans]
    if x.rank != 2 or may_be_empty(*lengths) or _fits(spans[1], x.shape[1]) == 0:
        return None
    return ops.reshape(ops.corner(x, *lengths), node.output.shape)


def scatter_block(node: Node) -> Replacement:
    """All of `x` is replaced, or a run along one axis."""
    x, updates, *columns = node.operands
    spans = _spans(columns, columns[0].shape) if node.attrs["reduction"] == "none" else None
    if not spans or x.is_weight:
        return None
    shape = (*(span.length for span in spans), *x.shape[len(spans) :])
    partial = [axis for axis, span in enumerate(spans) if span != (0, x.shape[axis])]
    if not partial:
        return ops.reshape(updates, shape)
    axis = partial[0]
    if len(partial) > 1 or _fits(span := spans[axis], x.shape[axis]) != 1:
        return None
    before = ops.slice(x, axis, 0, span.start)
    after = ops.slice(x, axis, span.start + span.length, x.shape[axis])
    return ops.concat([before, ops.reshape(updates, shape), after], axis)


def drop_repeated_triangle(node: Node) -> Replacement:
    """full.triu() * (columns > rows), as causal masks are made: the test alone is enough."""
    upper, cast = made_by(node.operands[0], "triu"), made_by(node.operands[1], "cast")
    test = cast and made_by(cast.operands[0], "greater")
    if not upper or not test or not node.output.shape == upper.output.shape == test.output.shape:
        return None
    fill = uniform(upper.operands[0])
    columns, rows = (grid_of(x, test.output.shape) for x in test.operands)
    if not (isinstance(fill, float) and math.isfinite(fill) and columns and rows):
        return None
    leading = (0,) * (node.output.rank - 2)
    if (columns.steps, rows.steps) != ((*leading, 0, 1), (*leading, 1, 0)):
        return None
    is_inside = dims.at_least(rows.first - columns.first + 1, upper.attrs["diagonal"]) == 1
    return upper.operands[0] * node.operands[1] if is_inside else None


RULES: Rules = {
    "mul": [drop_repeated_triangle],
    "take": [take_from_flat, take_run],
    "gather_nd": [gather_block],
    "scatter_nd": [scatter_block],
}
