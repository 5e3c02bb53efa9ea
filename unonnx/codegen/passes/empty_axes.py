"""Give an answer where an axis is empty and neither target's own operator has one.

Each rule applies only if nothing in the graph rules the empty axis out.
"""

from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.builder import add_node, cursor
from unonnx.codegen.ir.dims import Dim
from unonnx.codegen.ir.dtypes import BOOL
from unonnx.codegen.ir.emptiness import is_filled, may_be_empty, zero_factors
from unonnx.codegen.ir.graph import Block, Node, Value
from unonnx.codegen.ir.ops.recurrent import GATES
from unonnx.codegen.passes.rewriting import Replacement, Rule, Rules, first_match, rewrite


def allow_empty_axes(body: Block, own_rule: Rule) -> None:
    """`own_rule` is for the operators that only this target needs help with."""
    shared = first_match(_RULES)
    rewrite(body, lambda node: shared(node) or own_rule(node))


def filled_unless(condition: Dim, node: Node, fill: float = 0) -> Replacement:
    """`node` as it is where `condition` holds, and tensors of `fill` elsewhere."""

    def as_it_is() -> list[Value]:
        results = [Value(value.dtype, value.shape, name=value.name) for value in node.outputs]
        return add_node(node.op, node.inputs, results, **node.attrs).outputs

    def filled() -> list[Value]:
        return [ops.made_full(value.shape, fill, value.dtype) for value in node.outputs]

    return None if condition == 1 else ops.branch(condition, as_it_is, filled)


def _reduced_sizes(node: Node) -> list[Dim]:
    return [node.operands[0].shape[axis] for axis in node.attrs["axes"]]


def _extreme(node: Node) -> Replacement:
    dtype = node.output.dtype
    if dtype == BOOL:  # Both targets know `any` and `all` of nothing.
        return None
    unsure = (n for n in _reduced_sizes(node) if not zero_factors(n) <= cursor().block.filled)
    return filled_unless(is_filled(*unsure), node, ops.of_nothing(node.op, dtype))


def _mean(node: Node) -> Replacement:
    """Of nothing it is 0, as in onnxruntime."""
    (x,), sizes = node.operands, _reduced_sizes(node)
    if not may_be_empty(*sizes):
        return None
    total = ops.reduce("sum", ops.widened(x), **node.attrs)
    return ops.cast(ops.divide_by_count(total, dims.maximum(dims.product(sizes), 1)), x.dtype)


def _position(node: Node) -> Replacement:
    """An empty axis is valid here only if there is no result to give either."""
    return filled_unless(is_filled(node.operands[0].shape[node.attrs["axis"]]), node)


def _recurrent(node: Node) -> Replacement:
    """After no steps onnxruntime's states are zeros, whatever they began as."""
    x, is_batch_first = node.operands[0], node.attrs["cell"].batch_first
    return filled_unless(is_filled(x.shape[is_batch_first]), node)


def _fourier(node: Node) -> Replacement:
    return filled_unless(is_filled(node.attrs["length"]), node)


def _interpolate(node: Node) -> Replacement:
    return filled_unless(is_filled(*node.output.shape[1:]), node)


def _group_norm(node: Node) -> Replacement:
    """One with stored weights becomes a layer, whose call each target guards itself."""
    x, *weights = node.operands
    if weights and all(weight.is_stored for weight in weights):
        return None
    return filled_unless(is_filled(*x.shape[1:]), node)


def _pool(node: Node) -> Replacement:
    """The result is empty when the window falls short by a whole stride."""
    (x,), window = node.operands, node.attrs["window"]
    axes = zip(x.shape[2:], node.output.shape[2:], window.pads, window.spans, strict=True)
    fits: Dim = 1
    for (size, count, pads, span), stride in zip(axes, window.strides, strict=True):
        if may_be_empty(count):
            fits = dims.both(fits, dims.at_least(size + sum(pads) + stride, span + 1))
    return filled_unless(fits, node)


def _convolution(node: Node) -> Replacement:
    """Padding, or the reach of a transposed kernel, can make something of an empty input.

    A zero in its place adds nothing to the result but length.
    """
    (x, weight, bias), window = node.inputs, node.attrs["window"]
    assert x and weight
    pads: list[tuple[Dim, Dim]] = []
    for size, edges, span in zip(x.shape[2:], window.pads, window.spans, strict=True):
        has_result = node.op == "conv_transpose" or sum(edges) >= span
        pads.append((0, 1 - is_filled(size) if has_result else 0))
    if (padded := ops.pad(x, pads)) is x:
        return None
    result: Value = getattr(ops, node.op)(padded, weight, bias, **node.attrs)
    for axis, size in enumerate(node.output.shape):
        result = ops.slice(result, axis, 0, size)
    return result


_RULES: Rules = {
    "reduce_max": [_extreme],
    "reduce_min": [_extreme],
    "mean": [_mean],
    "fourier": [_fourier],
    "argmax": [_position],
    "argmin": [_position],
    **{kind: [_recurrent] for kind in GATES},
    "interpolate": [_interpolate],
    "group_norm": [_group_norm],
    **{op: [_pool] for op in ("max_pool", "avg_pool", "max_positions")},
    **{op: [_convolution] for op in ("conv", "conv_transpose")},
}
