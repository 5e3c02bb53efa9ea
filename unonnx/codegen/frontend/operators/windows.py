"""Convolutions, and the windows that they share with pools."""

from collections.abc import Sequence

from unonnx.codegen.frontend.operators.padding import Pads, added, cropped
from unonnx.codegen.frontend.registry import Translations, choice, fixed
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.dims import Dim
from unonnx.codegen.ir.graph import Invalid, Unsupported, Value
from unonnx.codegen.ir.ops import sampling
from unonnx.codegen.ir.ops.windows import window_places

operator = Translations()

Ints = Sequence[int] | None


def window_of(
    x: Value, kernel: Sequence[Dim], strides: Ints, dilations: Ints, pads: Ints, auto_pad: str
) -> tuple[ops.Window, Pads]:
    """The window, and the padding that it can't hold because that depends on the input's size."""
    choice("auto_pad", auto_pad, "", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    sizes, rank = fixed(kernel), len(kernel)
    if sizes is None:
        raise Unsupported("the size of its kernel is known only at run time")
    if x.rank != rank + 2:
        raise Invalid(f"its kernel has {rank} axes, and its input has rank {x.rank}")
    edges = [0] * 2 * rank if not pads or auto_pad == "VALID" else pads
    window = ops.Window(
        tuple(sizes),
        tuple(strides or [1] * rank),
        tuple(dilations or [1] * rank),
        tuple(zip(edges[:rank], edges[rank:], strict=True)),
    )
    if min(*window.kernel, *window.strides, *window.dilations) < 1 or min(edges) < 0:
        raise Invalid("its kernel, strides and dilations must be positive, and no pad negative")
    if not auto_pad.startswith("SAME"):
        return window, []
    same: Pads = []
    for size, span, stride in zip(x.shape[2:], window.spans, window.strides, strict=True):
        total = dims.maximum(span - 1 - (size + stride - 1) % stride, 0)
        less, more = total // 2, total - total // 2
        same.append((less, more) if auto_pad == "SAME_UPPER" else (more, less))
    known = fixed([edge for pair in same for edge in pair])
    if known is None:
        return window.unpadded(), same
    return window._replace(pads=tuple(zip(known[::2], known[1::2], strict=True))), []


def _centred(x: Value, window: ops.Window, auto_pad: str) -> Value:
    """If SAME would leave the end unread, onnxruntime moves about half of that to the start."""
    if auto_pad.startswith("SAME"):
        for axis, (span, stride) in enumerate(zip(window.spans, window.strides, strict=True), 2):
            unread = (x.shape[axis] + stride - 1) % stride + 1 - span
            skipped = dims.maximum((unread - 1 - (auto_pad == "SAME_LOWER")) // 2, 0)
            x = ops.slice(x, axis, skipped, x.shape[axis])
    return x


@operator("Conv")
def conv(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    window, extra = window_of(
        x, kernel_shape or weight.shape[2:], strides, dilations, pads, auto_pad
    )
    return ops.conv(ops.pad(_centred(x, window, auto_pad), extra), weight, bias, window, group)


def _activate(x: Value, name: str, numbers: Sequence[float]) -> Value:
    choice("activation", name, "", "Relu", "Sigmoid", "Tanh", "LeakyRelu", "HardSigmoid", "Clip")
    if name == "Clip":
        return ops.clip(x, numbers[0], numbers[1])
    if name == "LeakyRelu":
        return ops.unary("leaky_relu", x, alpha=numbers[0])
    if name == "HardSigmoid":
        return ops.unary("hard_sigmoid", x, alpha=numbers[0], beta=numbers[1])
    return ops.unary(name.lower(), x) if name else x


@operator("FusedConv", domain="com.microsoft")
def fused_conv(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    residual: Value | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    window, extra = window_of(
        x, kernel_shape or weight.shape[2:], strides, dilations, pads, auto_pad
    )
    result = ops.conv(ops.pad(_centred(x, window, auto_pad), extra), weight, bias, window, group)
    return _activate(result + residual if residual else result, activation, activation_params)


def _trims(
    x: Value, window: ops.Window, extras: Sequence[int], output_shape: Ints, auto_pad: str
) -> Pads:
    """What a transposed convolution cuts from each end of its whole result. It may be negative."""
    trims: Pads = []
    for at, (size, extra) in enumerate(zip(x.shape[2:], extras, strict=True)):
        stride, span = window.strides[at], window.spans[at]
        before: Dim
        after: Dim
        if output_shape or auto_pad.startswith("SAME"):
            whole = (size - 1) * stride + span + extra
            # onnxruntime doesn't lengthen a result that is too short for SAME.
            wanted = output_shape[at - window.rank] if output_shape else size * stride
            total = whole - wanted if output_shape else dims.maximum(whole - wanted, 0)
            before = (dims.maximum(total, 0) + (auto_pad != "SAME_UPPER")) // 2
            after = total - before
        else:
            before, after = window.pads[at]
        trims.append((before, after - extra))
    return trims


def _own_trim(before: Dim, after: Dim, stride: int) -> tuple[int, int]:
    """The padding and output padding with which a layer does as much of a trim as it can."""
    if not isinstance(before, int) or not isinstance(after, int):
        return 0, 0
    padding = max(min(before, after + stride - 1), 0)
    return padding, min(max(padding - after, 0), stride - 1)


@operator("ConvTranspose")
def conv_transpose(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    output_padding: Ints = None,
    output_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    window, _ = window_of(x, kernel_shape or weight.shape[2:], strides, dilations, pads, auto_pad)
    trims = _trims(x, window, output_padding or [0] * window.rank, output_shape, auto_pad)
    own = [_own_trim(*trim, stride) for trim, stride in zip(trims, window.strides, strict=True)]
    window = window._replace(pads=tuple((padding, padding) for padding, _ in own))
    rest: Pads = [
        (padding - before, padding - extra - after)
        for (before, after), (padding, extra) in zip(trims, own, strict=True)
    ]
    # Elements that are added afterwards get the bias too.
    late_bias = bias if any(pair != (0, 0) for pair in added(rest)) else None
    extras = tuple(extra for _, extra in own)
    result = ops.conv_transpose(x, weight, None if late_bias else bias, window, group, extras)
    result = ops.pad(cropped(result, rest), added(rest))
    return result + ops.along(late_bias, 1, x.rank) if late_bias else result


def _deformed_patches(x: Value, offset: Value, window: ops.Window, groups: int) -> Value:
    """What each element of each window reads, as [batch, groups, channels, kernel * windows]."""
    (batch, channels, *space), counts = x.shape, window.output_sizes(x.shape[2:])
    taps, windows = dims.product(window.kernel), dims.product(counts)
    shifts = ops.reshape(offset, [batch * groups, taps, window.rank, windows])
    axes = []
    for at, size in enumerate(space):
        places = window_places(at, window.kernel, counts, window.strides, window.dilations)
        places = ops.expand(ops.cast(places - window.pads[at][0], x.dtype), window.kernel + counts)
        moved = ops.index(shifts, 2, at) + ops.reshape(places, [taps, windows])
        coordinates = ops.reshape(moved, [batch * groups, taps * windows])
        axes.append(sampling.without_outside(sampling.kernel_taps(coordinates, "linear"), size))
    images = ops.reshape(x, [batch * groups, channels // groups, *space])
    patches = sampling.blend_points(images, axes)
    return ops.reshape(patches, [batch, groups, channels // groups, taps * windows])


@operator("DeformConv")
def deform_conv(
    x: Value,
    weight: Value,
    offset: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    offset_group: int = 1,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    window, _ = window_of(x, kernel_shape or weight.shape[2:], strides, dilations, pads, "NOTSET")
    batch, counts = x.shape[0], window.output_sizes(x.shape[2:])
    with ops.function("deform_patches"):
        wide = sampling.widened(x), sampling.widened(offset)
        patches = ops.cast(_deformed_patches(*wide, window, offset_group), x.dtype)
        if mask:
            patches = patches * ops.reshape(mask, [batch, offset_group, 1, patches.shape[3]])
    inputs = dims.product(weight.shape[1:])
    filters = ops.reshape(weight, [group, weight.shape[0] // group, inputs])
    columns = ops.reshape(patches, [batch, group, inputs, dims.product(counts)])
    result = ops.reshape(ops.matmul(filters, columns), [batch, weight.shape[0], *counts])
    return result + ops.along(bias, 1, x.rank) if bias else result
