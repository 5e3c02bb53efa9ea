"""Convolutions, and the windows that they share with pools."""

from collections.abc import Sequence
from typing import NamedTuple

from unonnx.codegen.frontend.operators.padding import Pads, added, cropped
from unonnx.codegen.frontend.registry import Translations, choice, fixed, sized
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.dims import Dim, Shape
from unonnx.codegen.ir.graph import Invalid, Unsupported, Value
from unonnx.codegen.ir.ops import sampling
from unonnx.codegen.ir.ops.convolving import MOST_AXES, Steps, convolve
from unonnx.codegen.ir.ops.windows import window_places

operator = Translations()

Ints = Sequence[int] | None

_PLAIN_ACTIVATIONS = {
    "HardSwish": "hard_swish",
    "Relu": "relu",
    "Sigmoid": "sigmoid",
    "Tanh": "tanh",
}


class _Layout(NamedTuple):
    """How a kernel of any size moves. `pads` follow the input's size under SAME."""

    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    spans: Shape
    pads: Pads


def _layout(
    x: Value,
    kernel: Sequence[Dim],
    strides: Ints,
    dilations: Ints,
    pads: Sequence[Dim] | None,
    auto_pad: str,
) -> _Layout:
    choice("auto_pad", auto_pad, "", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    rank = len(kernel)
    if x.rank != rank + 2:
        raise Invalid(f"its kernel has {rank} axes, and its input has rank {x.rank}")
    steps, gaps = tuple(strides or [1] * rank), tuple(dilations or [1] * rank)
    edges = [0] * 2 * rank if not pads or auto_pad == "VALID" else pads
    too_small = [dims.less(n, 1) for n in (*kernel, *steps, *gaps)]
    if 1 in (*too_small, *(dims.less(edge, 0) for edge in edges)):
        raise Invalid("its kernel, strides and dilations must be positive, and no pad negative")
    spans = tuple((size - 1) * gap + 1 for size, gap in zip(kernel, gaps, strict=True))
    if not auto_pad.startswith("SAME"):
        return _Layout(steps, gaps, spans, list(zip(edges[:rank], edges[rank:], strict=True)))
    same: Pads = []
    for size, span, stride in zip(x.shape[2:], spans, steps, strict=True):
        total = dims.maximum(span - 1 - (size + stride - 1) % stride, 0)
        less, more = total // 2, total - total // 2
        same.append((less, more) if auto_pad == "SAME_UPPER" else (more, less))
    return _Layout(steps, gaps, spans, same)


def _window(kernel: Sequence[Dim], layout: _Layout) -> tuple[ops.Window, Pads]:
    if (sizes := fixed(kernel)) is None:
        raise Unsupported("the size of its kernel is known only at run time; fix it with --shape")
    known = fixed([edge for pair in layout.pads for edge in pair])
    edges = known or [0] * 2 * len(sizes)
    pads = tuple(zip(edges[::2], edges[1::2], strict=True))
    window = ops.Window(tuple(sizes), layout.strides, layout.dilations, pads)
    return window, layout.pads if known is None else []


def window_of(
    x: Value, kernel: Sequence[Dim], strides: Ints, dilations: Ints, pads: Ints, auto_pad: str
) -> tuple[ops.Window, Pads]:
    """The window, and the padding that it can't hold because that depends on the input's size."""
    return _window(kernel, _layout(x, kernel, strides, dilations, pads, auto_pad))


def _is_layer(kernel: Sequence[Dim]) -> bool:
    return len(kernel) <= MOST_AXES and fixed(kernel) is not None


def _centred(x: Value, layout: _Layout, auto_pad: str) -> Value:
    """If SAME would leave the end unread, onnxruntime moves about half of that to the start."""
    if auto_pad.startswith("SAME"):
        for axis, (span, stride) in enumerate(zip(layout.spans, layout.strides, strict=True), 2):
            unread = (x.shape[axis] + stride - 1) % stride + 1 - span
            skipped = dims.maximum((unread - 1 - (auto_pad == "SAME_LOWER")) // 2, 0)
            x = ops.slice(x, axis, skipped, x.shape[axis])
    return x


def _biased(x: Value, bias: Value | None) -> Value:
    return x + ops.along(bias, 1, x.rank) if bias else x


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
    kernel = kernel_shape or weight.shape[2:]
    layout = _layout(x, kernel, strides, dilations, pads, auto_pad)
    x = _centred(x, layout, auto_pad)
    if not _is_layer(kernel):
        steps = Steps(layout.strides, layout.dilations, group, is_transposed=False)
        return _biased(convolve(ops.pad(x, layout.pads), weight, steps), bias)
    window, extra = _window(kernel, layout)
    return ops.conv(ops.pad(x, extra), weight, bias, window, group)


def _activate(x: Value, name: str, numbers: Sequence[float]) -> Value:
    choice("activation", name, "", *_PLAIN_ACTIVATIONS, "Clip", "HardSigmoid", "LeakyRelu")
    if name == "Clip":
        return ops.clip(x, numbers[0], numbers[1])
    if name == "LeakyRelu":
        return ops.unary("leaky_relu", x, alpha=numbers[0])
    if name == "HardSigmoid":
        return ops.unary("hard_sigmoid", x, alpha=numbers[0], beta=numbers[1])
    return ops.unary(_PLAIN_ACTIVATIONS[name], x) if name else x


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
    result = conv(
        x,
        weight,
        bias,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    return _activate(result + residual if residual else result, activation, activation_params)


def _trims(
    x: Value, layout: _Layout, extras: Sequence[int], output_shape: Ints, auto_pad: str
) -> Pads:
    """What a transposed convolution cuts from each end of its whole result. It may be negative."""
    trims: Pads = []
    for at, (size, extra) in enumerate(zip(x.shape[2:], extras, strict=True)):
        stride, span = layout.strides[at], layout.spans[at]
        before: Dim
        after: Dim
        if output_shape or auto_pad.startswith("SAME"):
            whole = (size - 1) * stride + span + extra
            # onnxruntime doesn't lengthen a result that is too short for SAME.
            wanted = output_shape[at - len(extras)] if output_shape else size * stride
            total = whole - wanted if output_shape else dims.maximum(whole - wanted, 0)
            before = (dims.maximum(total, 0) + (auto_pad != "SAME_UPPER")) // 2
            after = total - before
        else:
            before, after = layout.pads[at]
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
    pads: Sequence[Dim] | None = None,
    strides: Ints = None,
) -> Value:
    kernel = kernel_shape or weight.shape[2:]
    layout = _layout(x, kernel, strides, dilations, pads, auto_pad)
    trims = _trims(x, layout, output_padding or [0] * len(kernel), output_shape, auto_pad)
    if not _is_layer(kernel):
        steps = Steps(layout.strides, layout.dilations, group, is_transposed=True)
        whole, cuts = convolve(x, weight, steps), [(-before, -after) for before, after in trims]
        return _biased(ops.pad(cropped(whole, cuts), added(cuts)), bias)
    window, _ = _window(kernel, layout)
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
    return _biased(ops.pad(cropped(result, rest), added(rest)), late_bias)


@operator("ConvTransposeWithDynamicPads", domain="com.microsoft")
def conv_transpose_with_dynamic_pads(
    x: Value,
    weight: Value,
    pads: Value | None = None,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    output_padding: Ints = None,
    strides: Ints = None,
) -> Value:
    return conv_transpose(
        x,
        weight,
        bias,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        output_padding=output_padding,
        pads=ops.read_ints(sized(pads, 2 * (x.rank - 2)), 0, dims.MAX_SIZE) if pads else None,
        strides=strides,
    )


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
    return _biased(result, bias)
