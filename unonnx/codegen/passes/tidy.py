"""Rules that remove work which changes nothing, and shorten chains of layout changes."""

from unonnx.codegen.ir import ops
from unonnx.codegen.ir.dtypes import BOOL, FLOAT32, FLOAT64, FLOATS, HALVES, SIGNED
from unonnx.codegen.ir.graph import Node, Value
from unonnx.codegen.ir.ranges import is_nonnegative
from unonnx.codegen.passes.rewriting import Replacement, Rules, made_by, used_once

# For each operator, its neutral operand, and whether that may stand on the left too.
_NEUTRAL = {
    "add": (0, True),
    "sub": (0, False),
    "mul": (1, True),
    "div": (1, False),
    "pow": (1, False),
}


def uniform(value: Value) -> object:
    """The number that every element of `value` is, or None."""
    if node := made_by(value, "full"):
        return node.attrs["value"]
    if node := made_by(value, "expand", "reshape"):
        return uniform(node.operands[0])
    if value.constant is None or value.is_weight or value.size == 0:
        return None
    array = value.constant.load()
    return array.flat[0].item() if (array == array.flat[0]).all() else None


def drop_neutral(node: Node) -> Replacement:
    """x + 0, x * 1, x & True, x ^ False."""
    a, b = node.operands
    if node.op in _NEUTRAL:
        neutral, commutes = _NEUTRAL[node.op]
    elif a.dtype == BOOL:
        neutral, commutes = node.op == "and", True
    else:
        return None
    for kept, other in [(a, b), (b, a)][: 1 + commutes]:
        if uniform(other) == neutral:
            return ops.expand(kept, node.output.shape)
    return None


def drop_decided_logic(node: Node) -> Replacement:
    """x & False, x | True."""
    outcome = node.op == "or"
    is_decided = node.output.dtype == BOOL and outcome in map(uniform, node.operands)
    return ops.full(node.output.shape, outcome, BOOL) if is_decided else None


def exp_of_zeros(node: Node) -> Replacement:
    """As where a flow that only shifts still multiplies by its scale."""
    negated = made_by(node.operands[0], "neg")
    is_zero = uniform((negated or node).operands[0]) == 0
    return ops.full(node.output.shape, 1, node.output.dtype) if is_zero else None


def negate_equality(node: Node) -> Replacement:
    """Orders aren't negated, since NaN is neither below a number nor at least as large."""
    test = made_by(node.operands[0], "equal")
    return ops.binary("not_equal", *test.operands) if test and used_once(test.output) else None


def join_bounds(node: Node) -> Replacement:
    """min(max(x, low), high) is one clip."""
    inner, high = made_by(node.operands[0], "max"), node.operands[1]
    if not inner or not used_once(inner.output) or node.output.dtype not in (*FLOATS, *SIGNED):
        return None
    x, low = inner.operands
    is_fixed = all(bound.scalar is not None and bound.rank <= x.rank for bound in (low, high))
    return (
        ops.clip(x, low, high) if is_fixed and not x.is_free and low.scalar <= high.scalar else None
    )


def subtract_negative(node: Node) -> Replacement:
    x, other = node.operands
    is_negative = x.dtype in FLOATS and other.rank == 0 and (other.scalar or 0) < 0
    return x - -other.scalar if is_negative and not x.is_free else None


def drop_decided_where(node: Node) -> Replacement:
    condition, a, b = node.operands
    decided = uniform(condition)
    return None if decided is None else ops.expand(a if decided else b, node.output.shape)


def expand_afterwards(node: Node) -> Replacement:
    """An element-wise operator broadcasts by itself, and has less to do before an expand."""
    operands = [_unexpanded(value) for value in node.operands]
    if operands == node.operands:
        return None
    is_absorbed = ops.broadcast_shapes(*(value.shape for value in operands)) == node.output.shape
    if not is_absorbed and any(made_by(value, "matmul") for value in operands):
        return None  # An expand between scores and their softmax would hide the attention.
    if node.op == "where":
        result = ops.where(*operands)
    elif node.op == "cast":
        result = ops.cast(operands[0], node.output.dtype)
    else:
        result = (ops.unary if node.op in ops.UNARY else ops.binary)(node.op, *operands)
    return ops.expand(result, node.output.shape)


def _unexpanded(value: Value) -> Value:
    if value.producer and not value.constant and (number := uniform(value)) is not None:
        return ops.constant(number, value.dtype)
    expand = made_by(value, "expand")
    return expand.operands[0] if expand else value


def slice_before_expand(node: Node) -> Replacement:
    expand, axis = made_by(node.operands[0], "expand"), node.attrs["axis"]
    if not expand or expand.operands[0].rank != node.output.rank:
        return None
    (x,) = expand.operands
    if x.shape[axis] != expand.output.shape[axis]:
        return None
    return ops.stretch(ops.slice(x, **node.attrs), node.output.shape)


def outer_product(node: Node) -> Replacement:
    """A column that is repeated for a batch, times a row, as in the angles of rotary embedding."""
    column, row = node.operands
    is_outer = column.shape[-1] == row.shape[-2] == 1
    return column * row if is_outer and made_by(column, "expand") else None


def drop_sign_check(node: Node) -> Replacement:
    """Positions are never below zero."""
    x, zero = node.operands
    if x.dtype not in SIGNED or zero.scalar != 0 or not is_nonnegative(x):
        return None
    return ops.full(node.output.shape, node.op == "greater_equal", BOOL)


def join_reshapes(node: Node) -> Replacement:
    (x,) = node.operands
    if x.shape == node.output.shape:
        return x
    inner = made_by(x, "reshape")
    return ops.reshape(inner.operands[0], node.output.shape) if inner else None


def slice_then_squeeze(node: Node) -> Replacement:
    """x[i:i + 1].squeeze() is x[i]."""
    cut = made_by(node.operands[0], "slice")
    if not cut or cut.output.shape[axis := cut.attrs["axis"]] != 1:
        return None
    if node.output.shape != ops.with_size(cut.output.shape, axis):
        return None
    return ops.index(cut.operands[0], axis, cut.attrs["start"])


def split_then_squeeze(node: Node) -> Replacement:
    """As exporters spell `unbind`."""
    (part,) = node.operands
    split = made_by(part, "split")
    if not split or any(size != 1 for size in split.attrs["sizes"]):
        return None
    if node.output.shape != ops.with_size(part.shape, axis := split.attrs["axis"]):
        return None
    return ops.index(split.operands[0], axis, split.outputs.index(part))


def rejoin_parts(node: Node) -> Replacement:
    split = made_by(node.operands[0], "split")
    is_whole = (
        split and split.outputs == node.operands and split.attrs["axis"] == node.attrs["axis"]
    )
    return split.operands[0] if split and is_whole else None


def restack_items(node: Node) -> Replacement:
    """Every position of an axis, picked and stacked again in its order."""
    widened = (made_by(part, "reshape") for part in node.operands)
    picks = [reshape and made_by(reshape.operands[0], "index") for reshape in widened]
    if not picks[0] or (x := picks[0].operands[0]).shape != node.output.shape:
        return None
    axis = node.attrs["axis"]
    is_whole = len(picks) == x.shape[axis] and all(
        pick and pick.operands == [x] and pick.attrs == {"axis": axis, "position": at}
        for at, pick in enumerate(picks)
    )
    return x if is_whole else None


def index_of_new_axis(node: Node) -> Replacement:
    widened = made_by(node.operands[0], "reshape")
    is_undone = widened and widened.operands[0].shape == node.output.shape
    has_one = node.operands[0].shape[node.attrs["axis"]] == 1
    return widened.operands[0] if widened and is_undone and has_one else None


def reduce_then_squeeze(node: Node) -> Replacement:
    inner = made_by(node.operands[0], "sum", "mean", "reduce_max", "reduce_min")
    if not inner or not inner.attrs["keep"] or not used_once(inner.output):
        return None
    result = ops.reduce(inner.op, inner.operands[0], inner.attrs["axes"], keep=False)
    return result if result.shape == node.output.shape else None


def unfold_batched_transpose(node: Node) -> Replacement:
    """Leading axes merged, the last two swapped, and the leading ones split again."""
    swap, shape = made_by(node.operands[0], "transpose"), node.output.shape
    if not swap or swap.output.rank != 3 or len(shape) < 4 or shape[-2:] != swap.output.shape[1:]:
        return None
    (x,), perm = swap.operands, swap.attrs["perm"]
    if perm[2] > perm[1] or not made_by(x, "reshape"):
        return None
    unswapped = ops.transpose(x, [perm[0], perm[2], perm[1]])
    return ops.swap_axes(ops.reshape(unswapped, [*shape[:-2], shape[-1], shape[-2]]), -1, -2)


def join_transposes(node: Node) -> Replacement:
    inner = made_by(node.operands[0], "transpose")
    if not inner:
        return None
    perm = [inner.attrs["perm"][at] for at in node.attrs["perm"]]
    # Keys that also go into a cache are turned as they are there.
    is_kept = perm == [0, 2, 3, 1] and not used_once(inner.output)
    return None if is_kept else ops.transpose(inner.operands[0], perm)


def join_casts(node: Node) -> Replacement:
    """Skip a cast on the way that loses nothing."""
    inner = made_by(node.operands[0], "cast")
    if not inner:
        return None
    first, middle = inner.operands[0].dtype, inner.output.dtype
    widens = middle == FLOAT64 or (first in HALVES and middle == FLOAT32)
    if first == BOOL or (first in FLOATS and widens):
        return ops.cast(inner.operands[0], node.output.dtype)
    return None


RULES: Rules = {
    **{op: [drop_neutral, expand_afterwards] for op in (*_NEUTRAL, "xor")},
    **{op: [drop_neutral, drop_decided_logic, expand_afterwards] for op in ("and", "or")},
    **{op: [expand_afterwards] for op in (*ops.COMPARISONS, "max")},
    "add": [drop_neutral, expand_afterwards, subtract_negative],
    "min": [expand_afterwards, join_bounds],
    "not": [expand_afterwards, negate_equality],
    "where": [drop_decided_where, expand_afterwards],
    "greater_equal": [drop_sign_check, expand_afterwards],
    "less": [drop_sign_check, expand_afterwards],
    "reshape": [
        join_reshapes,
        slice_then_squeeze,
        split_then_squeeze,
        reduce_then_squeeze,
        unfold_batched_transpose,
    ],
    "exp": [exp_of_zeros],
    "transpose": [join_transposes],
    "cast": [join_casts, expand_afterwards],
    "concat": [rejoin_parts, restack_items],
    "index": [index_of_new_axis],
    "slice": [slice_before_expand],
    "matmul": [outer_product],
}
