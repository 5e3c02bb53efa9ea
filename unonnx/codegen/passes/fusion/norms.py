"""Layer, RMS, group and batch normalisation."""

from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.builder import cursor
from unonnx.codegen.ir.dtypes import FLOAT32, HALVES
from unonnx.codegen.ir.graph import Node, Value
from unonnx.codegen.ir.paths import path_of
from unonnx.codegen.passes.fusion.matching import (
    either_order,
    number,
    per_axis,
    plus_number,
    product_of,
)
from unonnx.codegen.passes.rewriting import Replacement, Rules, made_by, used_once
from unonnx.codegen.passes.tidy import uniform


def _root(value: Value, inverse: bool) -> tuple[Value, float] | None:
    """v and epsilon, where `value` is sqrt(v + epsilon), or with `inverse` one over that."""
    node = value.producer
    if node is None:
        return None
    if node.op == "pow" and number(node.operands[1], value) == (-0.5 if inverse else 0.5):
        return plus_number(node.operands[0])
    if not inverse:
        return plus_number(node.operands[0]) if node.op == "sqrt" else None
    if node.op == "reciprocal" or (node.op == "div" and number(node.operands[0], value) == 1):
        return _root(node.operands[-1], False)
    return None


def _trailing_mean(value: Value) -> tuple[Value, int] | None:
    """x and n, where `value` is the mean of x over its last n axes."""
    node = made_by(value, "mean")
    if not node or not node.attrs["keep"]:
        return None
    count = len(node.attrs["axes"])
    return (node.operands[0], count) if node.attrs["axes"][0] == value.rank - count else None


def _centred(value: Value, count: int) -> Value | None:
    """x, where `value` is x - mean(x)."""
    node = made_by(value, "sub")
    return (
        node.operands[0]
        if node and _trailing_mean(node.operands[1]) == (node.operands[0], count)
        else None
    )


def _mean_square(value: Value) -> tuple[Value, int] | None:
    mean = _trailing_mean(value)
    if not mean:
        return None
    square = product_of(mean[0], depth=1)
    base = square.factors[0]
    return (base, mean[1]) if square.is_only(1, base, base) else None


def divided_by_spread(node: Node) -> Replacement:
    """x / sqrt(mean(x^2) + epsilon), where x may have been centred."""
    pairs = either_order(node) if node.op == "mul" else [(node.operands[0], node.operands[1])]
    for x, spread in pairs:
        root = _root(spread, inverse=node.op == "mul")
        square = root and _mean_square(root[0])
        if not root or not square or root[1] <= 0:
            continue
        base, count = square
        if (source := _centred(x, count)) and source is _centred(base, count):
            return ops.layer_norm(source, None, None, count, root[1])
        if x is base:
            return ops.rms_norm(x, None, count, root[1])
    return None


def keras_layer_norm(node: Node) -> Replacement:
    """x * k + (bias - mean * k), with k = rsqrt(variance + epsilon) * weight."""
    for stretched, shift in either_order(node):
        offset = made_by(shift, "sub", "add")
        for x, factor in either_order(made_by(stretched, "mul")) if offset else ():
            for inverse, weight in either_order(made_by(factor, "mul")):
                root = _root(inverse, inverse=True)
                square = root and _mean_square(root[0])
                if not root or not square or square[1] != 1 or _centred(square[0], 1) is not x:
                    continue
                assert offset
                bias = _bias_beside_mean(offset, x, factor)
                if bias and root[1] > 0 and per_axis(weight, x, -1) and per_axis(bias, x, -1):
                    return ops.layer_norm(x, ops.flatten(weight), ops.flatten(bias), 1, root[1])
    return None


def _bias_beside_mean(offset: Node, x: Value, factor: Value) -> Value | None:
    """bias, where `offset` is bias - mean(x) * factor or -mean(x) * factor + bias."""
    for bias, term in list(either_order(offset))[: 1 if offset.op == "sub" else 2]:
        for mean, other in either_order(made_by(term, "mul")):
            negated = made_by(mean, "neg")
            is_mean = _trailing_mean(negated.operands[0] if negated else mean) == (x, 1)
            if is_mean and bool(negated) == (offset.op == "add") and other is factor:
                return bias
    return None


def _fit(weight: Value, norm: Node) -> Value | None:
    """`weight` in the shape that `norm` takes, if it scales or shifts as the layer's own would."""
    x = norm.output
    if norm.op == "group_norm":
        return ops.flatten(weight) if per_axis(weight, x, 1) else None
    shape = x.shape[-norm.attrs["count"] :]
    fits = weight.is_stored and weight.rank <= x.rank and weight.shape[-len(shape) :] == shape
    if not fits or weight.size != dims.product(shape) or weight.size == 1:
        return None
    return ops.reshape(weight, shape)


def affine(node: Node) -> Replacement:
    """A norm that has no weight yet times a weight, or one that has no bias yet plus a bias."""
    slot = 1 if node.op == "mul" else 2
    for normed, stored in either_order(node):
        norm = made_by(normed, "layer_norm", "rms_norm")
        if not norm or not used_once(normed) or len(norm.inputs) <= slot:
            continue
        if len(norm.operands) == slot and (weight := _fit(stored, norm)):
            inputs = [*norm.operands, weight, None][: len(norm.inputs)]
            cursor().origin = norm.origin
            return getattr(ops, norm.op)(*inputs, **norm.attrs)  # type: ignore[no-any-return]
    return None


def widened_norm(node: Node) -> Replacement:
    """Half precision cast up for a norm and down again, which the layers do by themselves."""
    norm = made_by(node.operands[0], "layer_norm", "rms_norm")
    widened = norm and len(norm.operands) == 1 and made_by(norm.operands[0], "cast")
    if not norm or not widened or norm.output.dtype != FLOAT32:
        return None
    (x,) = widened.operands
    if x.dtype != node.output.dtype or x.dtype not in HALVES:
        return None
    return getattr(ops, norm.op)(x, *norm.inputs[1:], **norm.attrs)  # type: ignore[no-any-return]


def _is_all(value: Value | None, expected: int) -> bool:
    if value is None or uniform(value) == expected:
        return True
    return bool(value.constant and (value.constant.load() == expected).all())


def grouped_instance_norm(node: Node) -> Replacement:
    """Channels reshaped into groups, each normalised, and reshaped back."""
    norm = made_by(node.operands[0], "group_norm")
    grouped = norm and made_by(norm.operands[0], "reshape")
    if not norm or not grouped or not (_is_all(norm.inputs[1], 1) and _is_all(norm.inputs[2], 0)):
        return None
    x, groups = grouped.operands[0], norm.attrs["groups"]
    if (
        x.shape != node.output.shape
        or x.rank < 3
        or grouped.output.shape[:2] != (x.shape[0], groups)
    ):
        return None
    if not isinstance(groups, int) or x.shape[1] % groups != 0:
        return None
    return ops.group_norm(x, None, None, groups, norm.attrs["epsilon"])


def group_affine(node: Node) -> Replacement:
    """A group norm without weights, times a weight per channel, plus a bias per channel."""
    for stretched, bias in either_order(node):
        for normed, weight in either_order(made_by(stretched, "mul")):
            norm = made_by(normed, "group_norm")
            if norm and len(norm.operands) == 1 and used_once(normed) and used_once(stretched):
                vectors = _fit(weight, norm), _fit(bias, norm)
                if all(vectors):
                    return ops.group_norm(norm.operands[0], *vectors, **norm.attrs)
    return None


def spelled_batch_norm(node: Node) -> Replacement:
    """(x - mean) / deviation * weight + bias, with all four stored per channel."""
    for stretched, bias in either_order(node):
        for normed, weight in either_order(made_by(stretched, "mul")):
            division = made_by(normed, "div")
            centred = division and made_by(division.operands[0], "sub")
            if not division or not centred or centred.operands[0].rank < 2:
                continue
            (x, mean), deviation = centred.operands, division.operands[1]
            stored = (weight, bias, mean, deviation)
            if x.dtype != FLOAT32 or not all(per_axis(value, x, 1) for value in stored):
                continue
            if path_of(deviation):  # Its key must hold it, and not its square.
                continue
            assert deviation.constant
            spread = deviation.constant.load().astype(float).ravel()
            # The exporter folded sqrt(variance + epsilon). Any epsilon below the least will do.
            epsilon = 1e-5
            if spread.min() > 0 and spread.min() ** 2 >= epsilon:
                variance = ops.constant(spread**2 - epsilon, FLOAT32)
                weight, bias, mean = (ops.flatten(value) for value in stored[:3])
                return ops.batch_norm(x, weight, bias, mean, variance, epsilon)
    return None


RULES: Rules = {
    "div": [divided_by_spread],
    "mul": [divided_by_spread, affine],
    "add": [affine, group_affine, keras_layer_norm, spelled_batch_norm],
    "cast": [widened_norm],
    "reshape": [grouped_instance_norm],
}
