"""Scaled dot-product attention."""

import math
from typing import NamedTuple

from unonnx.codegen.ir import ops
from unonnx.codegen.ir.dtypes import BOOL, FLOATS
from unonnx.codegen.ir.emptiness import empties, is_filled, may_be_empty
from unonnx.codegen.ir.graph import Node, Value
from unonnx.codegen.ir.naming import named
from unonnx.codegen.ir.ranges import range_of_first_column
from unonnx.codegen.passes.fusion.matching import either_order, is_close, number, scaled
from unonnx.codegen.passes.fusion.nan_flow import spoils_values_too
from unonnx.codegen.passes.rewriting import Replacement, Rules, made_by, used_once
from unonnx.codegen.passes.tidy import uniform


class _Scores(NamedTuple):
    product: Node
    scale: float
    mask: Value | None = None
    # The scores that stay, if the graph replaces the others instead of adding to them.
    kept: Value | None = None


def _softmax_input(weights: Value) -> tuple[Value, bool] | None:
    """The scores, and whether a step turns the NaN of a fully masked row into zeros."""
    if not used_once(weights):
        return None
    if guard := made_by(weights, "where"):
        condition, zero, weights = guard.operands
        is_nan = made_by(condition, "is_nan")
        if not is_nan or is_nan.operands[0] is not weights or uniform(zero) != 0:
            return None
        if guard.output.shape != weights.shape:
            return None
    softmax = made_by(weights, "softmax")
    if not softmax or softmax.attrs["axis"] != weights.rank - 1:
        return None
    return softmax.operands[0], guard is not None


def _product(scores: Value) -> tuple[Node, float] | None:
    product, scale = scaled(scores)
    node = made_by(product, "matmul")
    return (node, scale) if node and used_once(product) and used_once(scores) else None


def _split_mask(scores: Value) -> _Scores | None:
    if plain := _product(scores):
        return _Scores(*plain)
    for inner, mask in either_order(made_by(scores, "add")):
        if found := _product(inner):
            return _Scores(*found, mask)
    if choice := made_by(scores, "where"):
        condition, a, b = choice.operands
        for kept, fill, seen in ((a, b, True), (b, a, False)):
            found = _product(kept)
            is_infinite = fill.rank <= kept.rank and fill.scalar == -math.inf
            # Or a fill so low that adding a score to it changes nothing.
            if found and (is_infinite or (number(fill, kept) or 0) < -1e30):
                stays, zero = condition if seen else ~condition, ops.constant(0, fill.dtype)
                bias = ops.where(condition, *((zero, fill) if seen else (fill, zero)))
                return _Scores(*found, stays if is_infinite else bias, stays)
    return None


def _unscaled(value: Value) -> tuple[Value, float]:
    """`value` without the numbers that it was multiplied by, before or after it was reshaped."""
    if not used_once(value):
        return value, 1.0
    value, scale = scaled(value)
    if (node := made_by(value, "reshape", "transpose")) and used_once(value):
        inner, factor = _unscaled(node.operands[0])
        if inner is not node.operands[0]:
            return ops.like(node, [inner], inner.dtype), scale * factor
    return value, scale


def _fits(operand: Value, query: Value) -> bool:
    """Whether the leading axes of `operand` can be those of the queries without broadcasting."""
    pairs = zip(operand.shape[:-2], query.shape[:-2], strict=False)
    return operand.rank == query.rank and all((a == 1) == (b == 1) for a, b in pairs)


def attention(node: Node) -> Replacement:
    weights, value = node.operands
    softmax = _softmax_input(weights) if value.dtype in FLOATS else None
    parts = softmax and _split_mask(softmax[0])
    if not softmax or not parts:
        return None
    (scores, is_guarded), mask = softmax, parts.mask
    (query, query_scale), (keys, key_scale) = map(_unscaled, parts.product.operands)
    if query.rank not in (3, 4) or not _fits(keys, query) or not _fits(value, query):
        return None
    if may_be_empty(query.shape[-1]):  # Neither target's attention takes heads of no width.
        return None
    sizes = zip(parts.product.output.shape, scores.shape, strict=False)
    if scores.rank != query.rank or any(a == 1 != b for a, b in sizes):
        return None  # The mask widens the scores.
    key = _swapped(keys)
    if parts.kept and not spoils_values_too(keys, value):
        kept = ops.with_rank(parts.kept, key.rank)
        if kept.shape[-2] != 1:
            return None
        key = ops.where(ops.swap_axes(kept, -1, -2), key, 0)  # A hidden key's NaN has no effect.
    clears_nan = is_guarded and _may_meet_nan(query, keys, value)
    scale, width = parts.scale * query_scale * key_scale, query.shape[-1]
    is_usual = isinstance(width, int) and width > 0 and is_close(scale, width**-0.5, query)
    query, key, value = (ops.with_rank(x, 4) for x in (query, key, value))
    result = ops.attention(query, key, value, mask, None if is_usual else scale)
    if clears_nan:  # The guard gives such a row weights of zero.
        unweighted = ops.reduce("sum", value * 0, [2])
        result = ops.where(ops.unary("is_nan", result), unweighted, result)
    result = ops.squeeze(result, *[0] * (4 - scores.rank))
    return result if mask is None or is_guarded else _nan_if_blind(result, mask)


def _may_meet_nan(query: Value, keys: Value, value: Value) -> bool:
    """Between layers, the guard is only how an exporter spells PyTorch's own attention."""
    if _is_projected(query):
        return False
    return not (spoils_values_too(query, value) and spoils_values_too(keys, value))


def _is_projected(value: Value, depth: int = 10) -> bool:
    node = value.producer
    if node is None or depth == 0:
        return False
    return node.op in ops.LAYERS or any(_is_projected(x, depth - 1) for x in node.operands[:2])


def _nan_if_blind(result: Value, mask: Value) -> Value:
    """A bare softmax is NaN for a query that sees no key, where the targets give zeros."""
    first = range_of_first_column(mask)
    if first.low > (0 if mask.dtype == BOOL else -math.inf):
        return result
    mask = ops.with_rank(mask, max(mask.rank, 1))
    is_hidden = ~mask if mask.dtype == BOOL else ops.equal(mask, -math.inf)
    is_blind = ops.reduce("reduce_min", is_hidden, [-1])
    if not empties(count := mask.shape[-1], result.shape):  # With no keys, the result is zeros.
        is_blind &= ops.from_sizes(is_filled(count), BOOL)
    return ops.where(named(is_blind, "is_blind"), math.nan, result)


def _swapped(keys: Value) -> Value:
    node = made_by(keys, "transpose")
    if not node:
        return ops.swap_axes(keys, -1, -2)
    *leading, rows, columns = node.attrs["perm"]
    return ops.transpose(node.operands[0], [*leading, columns, rows])


def plainer_mask(node: Node) -> Replacement:
    """A mask broadcasts by itself, may be a bool, and needn't be there if it hides nothing."""
    query, key, value, mask = node.inputs
    if not (query and key and value and mask):
        return None
    plainer: Value | None
    choice = made_by(mask, "where")
    fills = (
        [x.scalar for x in choice.operands[1:] if x.rank <= choice.operands[0].rank]
        if choice
        else []
    )
    if uniform(mask) == (0 if mask.dtype in FLOATS else True):
        plainer = None
    elif expand := made_by(mask, "expand"):
        plainer = expand.operands[0]
    elif choice and fills == [0, -math.inf]:
        plainer = choice.operands[0]
    else:
        return None
    result = ops.attention(query, key, value, plainer, **node.attrs)
    # A mask that widens the result has to stay as large as it is.
    return result if result.shape == node.output.shape else None


RULES: Rules = {"matmul": [attention], "attention": [plainer_mask]}
