"""onnxruntime's own spellings of what the standard has too, mostly from before it did."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from unonnx.codegen.frontend.operators import (
    arithmetic,
    creation,
    fused_layers,
    images,
    matrices,
    padding,
    pools,
    quantized_layers,
    shapes,
    slicing,
    sorting,
)
from unonnx.codegen.frontend.operators.quantization import MICROSOFT
from unonnx.codegen.frontend.operators.windows import Ints
from unonnx.codegen.frontend.registry import Translations
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.dtypes import FLOAT64, INT32, INT64
from unonnx.codegen.ir.graph import Invalid, Value
from unonnx.codegen.ir.ops.fourier import frames

operator = Translations()
contrib = partial(operator, domain=MICROSOFT)

contrib("ExpandDims")(shapes.unsqueeze)
contrib("GatherND")(slicing.gather_nd)
contrib("GridSample")(images.grid_sample)
contrib("SampleOp")(arithmetic.identity)
contrib("TransposeMatMul")(fused_layers.fused_matmul)
contrib("Trilu")(matrices.trilu)


@contrib("Pad")
def pad(x: Value, pads: Value, fill: Value | None = None, *, mode: str = "constant") -> Value:
    return padding.pad(x, ops.flatten(pads), fill, mode=mode)


@contrib("Range")
def arange(start: Value, limit: Value, delta: Value | None = None) -> Value:
    return creation.arange(start, limit, delta or ops.constant(1, start.dtype))


@contrib("Unique")
def unique(x: Value) -> tuple[Value, ...]:
    values, _, inverse, counts = sorting.unique(x, sorted=0)
    return values, inverse, counts


@contrib("UnfoldTensor")
def unfold(x: Value, *, size: int, dim: int = -1, step: int = 1) -> Value:
    axis = ops.axis_of(dim, x.rank)
    if min(size, step) < 1:
        raise Invalid("its size and step must be positive")
    ops.require(dims.at_least(x.shape[axis], size), "the axis is shorter than one window")
    return ops.move_axis(frames(ops.move_axis(x, axis, -1), size, step), -2, axis)


@contrib("MatMulInteger16")
def matmul_integer16(a: Value, b: Value) -> Value:
    """Float64 holds the sums exactly. Those beyond int32 wrap around."""
    sums = ops.matmul(ops.convert(a, FLOAT64), ops.convert(b, FLOAT64))
    return ops.cast(ops.cast(sums, INT64), INT32)


@contrib("NhwcMaxPool")
def channels_last_max_pool(
    x: Value,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    (pooled,) = pools.max_pool(
        ops.move_axis(x, -1, 1),
        outputs=[True],
        kernel_shape=kernel_shape,
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
        dilations=dilations,
        pads=pads,
        strides=strides,
    )
    return ops.move_axis(pooled, 1, -1)


@contrib("QLinearConv")
def qlinear_conv(
    x: Value,
    *others: Any,
    auto_pad: str = "NOTSET",
    channels_last: int = 0,
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    channels = -1 if channels_last else 1
    result = quantized_layers.qlinear_conv(
        ops.move_axis(x, channels, 1),
        *others,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    return ops.move_axis(result, 1, channels)
