"""Scaled dot-product attention."""

import math

from unonnx.codegen.ir import ops
from unonnx.codegen.ir.dtypes import FLOATS
from unonnx.codegen.ir.graph import Node, Value
from unonnx.codegen.passes.fusion.matching import either_order, is_close, number, scaled
from unonnx.codegen.passes.rewriting import Replacement, Rules, made_by, used_once
from unonnx.codegen.passes.tidy import uniform


def _softmax_input(weights: Value) -> Value | None:
    """Looks through the step that turns the NaN of a fully masked row into zeros."""
    if not used_once(weights):
        return None
    if guard := made_by(weights, "where"):
        condition, zero, weights = guard.operands
        is_nan = made_by(condition, "is_nan")
        if not is_nan or is_nan.operands[0] is not weights or uniform(zero) != 0:
            return None
    softmax = made_by(weights, "softmax")
    if not softmax or softmax.attrs["axis"] != weights.rank - 1:
        return None
    return softmax.operands[0]


def _product(scores: Value) -> tuple[Node, float] | None:
    product, scale = scaled(scores)
    node = made_by(product, "matmul")
    return (node, scale) if node and used_once(product) and used_once(scores) else None


def _split_mask(scores: Value) -> tuple[Node, float, Value | None] | None:
    """The product of queries and keys, its scale, and the mask."""
    if plain := _product(scores):
        return *plain, None
    for inner, mask in either_order(made_by(scores, "add")):
        if found := _product(inner):
            return *found, mask
    if choice := made_by(scores, "where"):
        condition, a, b = choice.operands
        for kept, fill, seen in ((a, b, True), (b, a, False)):
            found = _product(kept)
            if found and fill.rank <= kept.rank and fill.scalar == -math.inf:
                return *found, condition if seen else ~condition
            # A fill so low that adding a score to it changes nothing.
            if found and (number(fill, kept) or 0) < -1e30:
                zero = ops.constant(0, fill.dtype)
                return *found, ops.where(condition, *((zero, fill) if seen else (fill, zero)))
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
    scores = _softmax_input(weights) if value.dtype in FLOATS else None
    parts = scores and _split_mask(scores)
    if not scores or not parts:
        return None
    product, scale, mask = parts
    (query, query_scale), (keys, key_scale) = map(_unscaled, product.operands)
    if query.rank not in (3, 4) or not _fits(keys, query) or not _fits(value, query):
        return None
    sizes = zip(product.output.shape, scores.shape, strict=False)
    if scores.rank != query.rank or any(a == 1 != b for a, b in sizes):
        return None  # The mask widens the scores.
    key = _swapped(keys)
    scale *= query_scale * key_scale
    width = query.shape[-1]
    is_usual = isinstance(width, int) and width > 0 and is_close(scale, width**-0.5, query)
    if query.rank == 4:
        return ops.attention(query, key, value, mask, None if is_usual else scale)
    query, key, value = (ops.unsqueeze(x, 0) for x in (query, key, value))
    return ops.squeeze(ops.attention(query, key, value, mask, None if is_usual else scale), 0)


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
    return ops.attention(query, key, value, plainer, **node.attrs)


RULES: Rules = {"matmul": [attention], "attention": [plainer_mask]}
