"""Element-wise, indexing and matrix operators, for whichever target lacks a form of them."""

import math

from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.dims import Dim
from unonnx.codegen.ir.dtypes import BOOL, INT64
from unonnx.codegen.ir.emptiness import may_be_empty
from unonnx.codegen.ir.graph import Node, Value
from unonnx.codegen.ir.naming import named
from unonnx.codegen.ir.ops import heads
from unonnx.codegen.ir.ops.fourier import frames


def expm1(node: Node) -> Value:
    """Subtracting 1 would cancel near zero. This product is the same function, and doesn't."""
    (x,) = node.operands
    with ops.function("expm1"):
        wide = ops.widened(x)
        product = ops.unary("tanh", wide * 0.5) * (ops.unary("exp", wide) + 1)
        # Halving loses the last bit of a subnormal number.
        return ops.where(ops.unary("abs", wide) < 1e-30, x, ops.cast(product, x.dtype))


def triangle(node: Node) -> Value:
    (x,), diagonal = node.operands, node.attrs["diagonal"]
    rows, columns = (ops.arange(0, size) for size in x.shape[-2:])
    offsets = columns - ops.unsqueeze(rows, 1)
    return ops.where(offsets >= diagonal if node.op == "triu" else offsets <= diagonal, x, 0)


def gather_nd(node: Node) -> Value:
    x, *columns = node.operands
    rows = ops.reshape(x, [dims.product(x.shape[: len(columns)]), *x.shape[len(columns) :]])
    return ops.take(rows, ops.flat_positions(columns, x.shape), 0)


def scatter_nd(node: Node) -> Value:
    x, updates, *columns = node.operands
    positions = ops.flatten(ops.flat_positions(columns, x.shape))
    rest = x.shape[len(columns) :]
    rows = ops.reshape(x, [dims.product(x.shape[: len(columns)]), *rest])
    updates = ops.reshape(updates, [positions.size, *rest])
    return ops.reshape(ops.scatter_rows(rows, positions, updates, **node.attrs), x.shape)


def scatter_rows(node: Node) -> Value:
    x, rows, updates = node.operands
    spread = ops.expand(ops.along(rows, 0, updates.rank), updates.shape)
    return ops.scatter_along(x, spread, updates, 0, **node.attrs)


def log_sum_exp(node: Node) -> Value:
    (x,), (axes, keep) = node.operands, node.attrs.values()
    with ops.function("log_sum_exp"):
        # One more element, which adds nothing to the sum, gives an empty axis a maximum.
        pads = [(0, int(at in axes and may_be_empty(size))) for at, size in enumerate(x.shape)]
        top = ops.reduce("reduce_max", ops.pad(x, pads, value=-math.inf), axes)
        top = ops.where(ops.unary("is_inf", top), 0, top)
        total = ops.unary("log", ops.reduce("sum", ops.unary("exp", x - top), axes)) + top
        return total if keep else ops.squeeze(total, *axes)


def log_cum_sum_exp(node: Node) -> Value:
    """Each round doubles the span that an element covers. One common shift would underflow."""
    (x,), axis = node.operands, node.attrs["axis"]
    size = x.shape[axis]

    def double(step: Dim, carried: list[Value]) -> list[Value]:
        _, span, totals = carried
        sources = ops.arange(0, size) - span
        earlier = ops.take(totals, ops.maximum(sources, 0), axis)
        earlier = ops.where(ops.along(sources < 0, axis, x.rank), -math.inf, earlier)
        gap = ops.where(ops.equal(totals, earlier), 0, ops.unary("abs", totals - earlier))
        totals = ops.maximum(totals, earlier) + ops.unary("log1p", ops.unary("exp", -gap))
        span = span * 2
        return [span < size, span, totals]

    with ops.function("log_cum_sum_exp"):
        initial = [ops.constant(True, BOOL), ops.constant(1, INT64), x]
        return ops.loop(None, initial, double, conditional=True)[2]


def determinant(node: Node) -> Value:
    """Gaussian elimination, with the largest element left in each column as its pivot."""
    (x,) = node.operands
    size = x.shape[-1]

    def eliminate(step: Dim, carried: list[Value]) -> list[Value]:
        product, matrices = carried
        rows = ops.unsqueeze(ops.arange(0, size), 1)
        column = ops.slice(matrices, -1, step, step + 1)
        best = ops.arg_reduce("argmax", ops.where(rows < step, -1, ops.unary("abs", column)), -2)
        swap = ops.where(ops.equal(rows, step), best, ops.where(ops.equal(rows, best), step, rows))
        matrices = ops.take_along(matrices, ops.expand(swap, matrices.shape), -2)
        row = ops.slice(matrices, -2, step, step + 1)
        pivot = ops.slice(row, -1, step, step + 1)
        factors = ops.slice(matrices, -1, step, step + 1) / ops.where(ops.equal(pivot, 0), 1, pivot)
        return [product * ops.where(ops.equal(best, step), pivot, -pivot), matrices - factors * row]

    with ops.function("determinant"):
        ones = ops.full([*x.shape[:-2], 1, 1], 1, x.dtype)
        return ops.reshape(ops.loop(size, [ones, x], eliminate)[0], node.output.shape)


def einsum(node: Node) -> Value:
    """Line all operands up on the same axes, multiply them, and sum each axis once it is spent."""
    left, _, result = node.attrs["equation"].partition("->")
    terms = left.split(",")
    letters = list(dict.fromkeys(result + "".join(terms)))
    product = None
    for at, (x, term) in enumerate(zip(node.operands, terms, strict=True)):
        x, term = _diagonals(x, term)
        x = ops.transpose(x, [term.index(letter) for letter in letters if letter in term])
        x = ops.unsqueeze(x, *(axis for axis, letter in enumerate(letters) if letter not in term))
        needed = result + "".join(terms[at + 1 :])
        spent = [letters.index(letter) for letter in term if letter not in needed]
        product = ops.reduce("sum", x if product is None else product * x, spent)
    assert product
    return ops.reshape(product, node.output.shape)


def _diagonals(x: Value, term: str) -> tuple[Value, str]:
    """Take the diagonal wherever a letter repeats, so that none does."""
    for letter in term:
        if term.count(letter) > 1:
            first, last = term.index(letter), term.rindex(letter)
            positions = ops.along(ops.arange(0, x.shape[first]), first, x.rank)
            x = ops.take_along(x, ops.expand(positions, ops.with_size(x.shape, last, 1)), last)
            return _diagonals(ops.squeeze(x, last), term[:last] + term[last + 1 :])
    return x, term


def pad(node: Node) -> Value:
    (x,), mode = node.operands, node.attrs["mode"]
    for axis, (before, after) in enumerate(node.attrs["pads"]):
        size = x.shape[axis]
        if (before, after) == (0, 0):
            continue
        if mode == "constant":
            edges = [
                ops.full(ops.with_size(x.shape, axis, width), node.attrs["value"], x.dtype)
                for width in (before, after)
            ]
            x = ops.concat([edges[0], x, edges[1]], axis)
            continue
        positions = ops.arange(-before, size + after)
        if mode == "edge" or dims.less(size, 2) == 1:
            positions = ops.clip(positions, 0, size - 1)
        elif mode == "wrap":
            positions = ops.binary("mod", positions, size)
        else:
            period = dims.maximum(2 * size - 2, 1)
            turned = ops.binary("mod", positions, period)
            positions = ops.minimum(turned, period - turned)
        x = ops.take(x, positions, axis)
    return x


def wrap_indices(node: Node) -> Value:
    (indices,) = node.operands
    return ops.where(indices < 0, indices + node.attrs["size"], indices)


def normalize(node: Node) -> Value:
    (x,), (axis, epsilon) = node.operands, node.attrs.values()
    with ops.function("normalize"):
        length = named(ops.unary("sqrt", ops.reduce("sum", x * x, [axis])), "length")
        return x / (ops.clip(length, epsilon, None) if epsilon else length)


def corner(node: Node) -> Value:
    (x,), (rows, columns) = node.operands, node.attrs.values()
    width = x.shape[1]

    def overlapping() -> list[Value]:
        return [frames(ops.flatten(x), columns, width)]

    (wide,) = ops.branch(dims.at_least(columns, width + 1), overlapping, lambda: [x])
    return ops.slice(ops.slice(wide, 0, 0, rows), 1, 0, columns)


def update_cache(node: Node) -> Value:
    (past, new, starts), capacity = node.operands, node.attrs["capacity"]
    cache = ops.pad(past, [(0, capacity - past.shape[2]), (0, 0)])
    with ops.function("update_cache"):
        kept = ops.where(heads.positions_from(0, cache.shape[2]) < starts, cache, 0)
        rows = ops.expand(starts + heads.positions_from(0, new.shape[2]), new.shape)
        return ops.scatter_along(kept, rows, new, 2, "none")
