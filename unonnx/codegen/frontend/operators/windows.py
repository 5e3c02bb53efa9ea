"""Convolution and pooling."""

from collections.abc import Sequence

from unonnx.codegen.frontend.registry import choice, fixed, operator
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.dims import Dim
from unonnx.codegen.ir.dtypes import lowest
from unonnx.codegen.ir.graph import Invalid, Unsupported, Value

Ints = Sequence[int] | None
Pads = list[tuple[Dim, Dim]]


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
    return ops.conv(ops.pad(x, extra), weight, bias, window, group)


@operator("MaxPool")
def max_pool(
    x: Value,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    storage_order: int = 0,
    strides: Ints = None,
) -> Value:
    window, extra = window_of(x, kernel_shape, strides, dilations, pads, auto_pad)
    window = window._replace(ceil_mode=bool(ceil_mode) and not auto_pad.startswith("SAME"))
    return ops.max_pool(ops.pad(x, extra, value=lowest(x.dtype)), window)


@operator("AveragePool")
def average_pool(
    x: Value,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    window, extra = window_of(x, kernel_shape, strides, dilations, pads, auto_pad)
    window = window._replace(ceil_mode=bool(ceil_mode) and not auto_pad.startswith("SAME"))
    mean = ops.avg_pool(ops.pad(x, extra), window, bool(count_include_pad))
    if not extra or count_include_pad:
        return mean
    inside = ops.pad(ops.full([1, 1, *x.shape[2:]], 1, x.dtype), extra)
    return mean / ops.avg_pool(inside, window, True)


@operator("GlobalAveragePool")
def global_average_pool(x: Value) -> Value:
    return ops.reduce("mean", x, range(2, x.rank))


@operator("GlobalMaxPool")
def global_max_pool(x: Value) -> Value:
    return ops.reduce("reduce_max", x, range(2, x.rank))
