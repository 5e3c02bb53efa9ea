"""Normalisation layers, and PRelu, which also has weights for each channel."""

from collections.abc import Sequence

from unonnx.codegen.frontend.operators.pools import lp_norm
from unonnx.codegen.frontend.registry import Translations, choice
from unonnx.codegen.frontend.tensors import dtype_of
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.dtypes import FLOATS
from unonnx.codegen.ir.graph import Invalid, Value
from unonnx.codegen.ir.ops import vision
from unonnx.codegen.ir.ops.sampling import widened

operator = Translations()


@operator("BatchNormalization")
def batch_normalization(
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    opset: int,
    outputs: list[bool],
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> tuple[Value, ...]:
    # Half-precision data may come with wider statistics, which the narrow type can't hold.
    given = (scale, bias, mean, variance)
    dtype = max((value.dtype for value in (x, *given)), key=lambda dtype: dtype.itemsize)
    stored = [ops.cast(ops.flatten(value), dtype) for value in given]
    rows = ops.cast(x, dtype)
    if x.rank == 1 or (not spatial and scale.rank > 1):  # Every element of a sample is a channel.
        rows = ops.reshape(rows, [x.shape[0], dims.product(x.shape[1:])])
    # Before opset 14, asking for statistics is what turns training on.
    if not (training_mode or (opset < 14 and any(outputs[1:]))):
        scale, bias, mean, variance = stored
        result = ops.batch_norm(rows, scale, bias, mean, variance, epsilon)
        return (ops.cast(ops.reshape(result, x.shape), x.dtype),)
    axes = [0, *range(2, rows.rank)]
    batch_mean = ops.reduce("mean", rows, axes)
    centred = rows - batch_mean
    batch_variance = ops.reduce("mean", centred * centred, axes)
    scale, bias = (ops.along(value, 1, rows.rank) for value in stored[:2])
    deviation = ops.unary("sqrt", batch_variance + epsilon)
    result = centred / deviation * scale + bias
    running = (
        old * momentum + ops.cast(ops.flatten(new), old.dtype) * (1 - momentum)
        for old, new in ((mean, batch_mean), (variance, batch_variance))
    )
    saved = [ops.flatten(batch_mean), 1 / ops.flatten(deviation)] if opset < 14 else []
    return ops.cast(ops.reshape(result, x.shape), x.dtype), *running, *saved


def _fitted(weight: Value | None, x: Value, count: int) -> Value | None:
    """`weight`, if it has the shape of the last `count` axes of `x`, as a layer's must."""
    if weight is None or weight.dtype != x.dtype or weight.rank != count:
        return None
    sizes = zip(weight.shape, x.shape[-count:], strict=True)
    return weight if all(a == b or (a != 1 and not isinstance(b, int)) for a, b in sizes) else None


@operator("LayerNormalization")
def layer_normalization(
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    outputs: list[bool],
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    **_: object,
) -> tuple[Value, ...]:
    first = ops.axis_of(axis, x.rank)
    count = x.rank - first
    weight = _fitted(scale, x, count)
    shift = _fitted(bias, x, count) if weight else None
    result = ops.layer_norm(x, weight, shift, count, epsilon)
    result = result if weight else result * scale
    result = result + bias if bias and not shift else result
    if not any(outputs[1:]):
        return (result,)
    wide, axes = ops.cast(x, dtype_of(stash_type)), range(first, x.rank)
    mean = ops.reduce("mean", wide, axes)
    centred = wide - mean
    variance = ops.reduce("mean", centred * centred, axes)
    return result, mean, 1 / ops.unary("sqrt", variance + epsilon)


@operator("RMSNormalization")
def rms_normalization(
    x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    """Both targets widen half precision themselves, which is what `stash_type` asks for."""
    count = x.rank - ops.axis_of(axis, x.rank)
    weight = _fitted(scale, x, count)
    result = ops.rms_norm(x, weight, count, epsilon)
    return result if weight else ops.cast(result, scale.dtype) * scale


@operator("InstanceNormalization")
def instance_normalization(x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    return ops.group_norm(x, scale, bias, ops.merge_sizes(x.shape[1], scale.size), epsilon)


@operator("GroupNormalization")
def group_normalization(
    x: Value,
    scale: Value,
    bias: Value,
    *,
    opset: int,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    if opset < 21:  # One weight for each group, not for each channel.
        shape = [num_groups, x.shape[1] // num_groups]
        scale, bias = (ops.flatten(ops.expand(ops.along(w, 0, 2), shape)) for w in (scale, bias))
    return ops.group_norm(x, scale, bias, num_groups, epsilon)


@operator("LRN")
def local_response_normalization(
    x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    if size < 1 or x.rank < 2:
        raise Invalid("it needs a positive size, and an input with channels")
    return ops.cast(vision.response_norm(widened(x), size, alpha, beta, bias), x.dtype)


@operator("LpNormalization")
def lp_normalization(x: Value, *, axis: int = -1, p: int = 2) -> Value:
    choice("p", p, 1, 2)
    wide = widened(x)
    norm = lp_norm(wide, p, [axis])
    return ops.cast(wide / ops.where(ops.equal(norm, 0), 1, norm), x.dtype)


@operator("MeanVarianceNormalization")
def mean_variance_normalization(
    x: Value,
    *,
    across_channels: int = 0,
    axes: Sequence[int] = (0, 2, 3),
    epsilon: float = 1e-9,
    normalize_variance: int = 1,
) -> Value:
    """The two flags are from before opset 9."""
    wide, over = widened(x), axes if axes and not across_channels else range(x.rank)
    centred = wide - ops.reduce("mean", wide, over)
    if not normalize_variance:
        return ops.cast(centred, x.dtype)
    deviation = ops.unary("sqrt", ops.reduce("mean", centred * centred, over))
    return ops.cast(centred / (deviation + epsilon), x.dtype)


@operator("PRelu")
def prelu(x: Value, slope: Value) -> Value:
    sizes = (1,) * (x.rank - slope.rank) + slope.shape
    is_per_channel = all(size == 1 for axis, size in enumerate(sizes) if axis != 1)
    if x.dtype in FLOATS and is_per_channel and 0 < x.rank == len(sizes):
        return vision.prelu(x, ops.flatten(slope))
    return ops.where(x < 0, x * slope, x)
