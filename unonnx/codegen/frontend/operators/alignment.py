"""onnxruntime's operators that line one sequence up with another."""

import math
from functools import partial

from unonnx.codegen.frontend.operators.quantization import MICROSOFT
from unonnx.codegen.frontend.registry import Translations
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.dims import Dim
from unonnx.codegen.ir.dtypes import BOOL, INT32, INT64
from unonnx.codegen.ir.graph import Invalid, Value

operator = Translations()
contrib = partial(operator, domain=MICROSOFT)

_BOTH, _ROW, _COLUMN = range(3)


def _moves(costs: Value) -> Value:
    """How each cell is best reached, as [row + column, row]. A step fills a whole diagonal."""
    rows, columns = costs.shape

    def lowered(totals: Value) -> Value:
        return ops.pad(ops.slice(totals, 0, 0, rows - 1), [(1, 0)], value=math.inf)

    def step(number: Dim, carried: list[Value]) -> list[Value]:
        (corner, left), above = carried, lowered(carried[1])
        by_both, by_row = (corner < above) & (corner < left), (above < corner) & (above < left)
        best = ops.where(by_both, corner, ops.where(by_row, above, left))
        places = ops.as_value(number, INT64) - ops.arange(0, rows)
        within = ops.minimum(ops.maximum(places, 0), ops.as_value(columns - 1, INT64))
        own = ops.squeeze(ops.take_along(costs, ops.unsqueeze(within, 1), 1), 1)
        move = ops.where(by_both, _BOTH, _COLUMN - ops.cast(by_row, INT64))
        return [above, ops.where(ops.equal(places, within), best + own, math.inf), move]

    barred = ops.full([rows], math.inf, costs.dtype)
    start = ops.where(ops.equal(ops.arange(0, rows), 0), 0, barred)
    return ops.stack_steps(ops.loop(rows + columns - 1, [start, barred], step)[2:])[0]


@contrib("DynamicTimeWarping")
def warp(costs: Value) -> Value:
    """The rows and the columns of the cheapest path from the first cell to the last."""
    if costs.rank not in (2, 3):
        raise Invalid("it needs a matrix")
    costs = ops.reshape(costs, costs.shape[-2:])
    rows, columns = costs.shape

    def path() -> list[Value]:
        moves = _moves(costs)

        def back(_: Dim, carried: list[Value]) -> list[Value]:
            row, column = carried[1:]
            move = ops.take(ops.take(moves, row + column, 0), row, 0)
            above = row - ops.cast(move < _COLUMN, INT64)
            left = column - ops.cast(~ops.equal(move, _ROW), INT64)
            return [(above >= 0) & (left >= 0), above, left, ops.stack([row, column], 0)]

        last = [ops.as_value(size - 1, INT64) for size in (rows, columns)]
        *_, cells = ops.loop(None, [ops.constant(True, BOOL), *last], back, conditional=True)
        return [ops.cast(ops.flip(ops.stack_steps([cells], [1])[0], 1), INT32)]

    with ops.function("warp_in_time"):
        has_cells = dims.at_least(rows * columns, 1)
        return ops.branch(has_cells, path, lambda: [ops.full([2, 0], 0, INT32)])[0]


def _first(hits: Value) -> Value:
    """The position of the first that is true, or their number."""
    misses = ops.cast(ops.equal(ops.cumulative("cumsum", ops.cast(hits, INT64), 0), 0), INT64)
    return ops.reduce("sum", misses, [0], keep=False)


@contrib("BifurcationDetector")
def bifurcation(
    source: Value,
    tokens: Value,
    matched: Value,
    predicted: Value | None = None,
    *,
    max_ngram_size: int = 3,
    min_ngram_size: int = 1,
) -> tuple[Value, Value]:
    """Accepts predictions until one departs from the source, and finds the place to go on from."""
    if not 0 < min_ngram_size <= max_ngram_size:
        raise Invalid("its n-grams have no possible size")
    if predicted:
        rest = ops.slice(source, 0, ops.read_int(matched, 0, dims.MAX_SIZE), source.size)
        agreed = _first(~ops.equal(ops.slice(predicted, 0, 0, rest.size), rest))
        accepted = ops.slice(predicted, 0, 0, ops.read_int(agreed, 0, dims.MAX_SIZE) + 1)
        tokens = ops.concat([tokens, accepted], 0)
    with ops.function("match_suffix"):
        count, length = source.size, ops.as_value(tokens.size, INT64)
        texts = [ops.pad(each, [(max_ngram_size, 0)]) for each in (source, tokens)]
        places, found = ops.arange(0, count), ops.constant(-1, INT64)
        # Where in the source the last `size` tokens end.
        ends, is_open = places >= 0, ops.constant(True, BOOL)
        for size in range(1, max_ngram_size + 1):
            first = max_ngram_size + 1 - size
            token = ops.index(texts[1], 0, first + tokens.size - 1)
            earlier = ops.slice(texts[0], 0, first, first + count)
            ends = ends & ops.equal(earlier, token) & (places >= size - 1) & (length >= size)
            if size >= min_ngram_size:
                hits = ops.reduce("sum", ops.cast(ends, INT64), [0], keep=False)
                after = ops.where(hits > 1, -1, _first(ends) + 1)
                found = ops.where(is_open & (hits > 0), after, found)
                is_open = is_open & (found < ops.as_value(count, INT64))
    return tokens, ops.expand(found, matched.shape)
