"""Pad and CenterCropPad."""

from collections.abc import Sequence

from unonnx.codegen.frontend.registry import Translations, choice, ints, sized
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.dims import Dim
from unonnx.codegen.ir.graph import Invalid, Value

operator = Translations()

Pads = list[tuple[Dim, Dim]]


def added(pads: Pads) -> Pads:
    return [(dims.maximum(before, 0), dims.maximum(after, 0)) for before, after in pads]


def cropped(x: Value, pads: Pads) -> Value:
    """`x` without what the negative pads of its last axes remove."""
    for axis, (before, after) in enumerate(pads, x.rank - len(pads)):
        x = ops.slice(x, axis, dims.maximum(-before, 0), x.shape[axis] + dims.minimum(after, 0))
    return x


def _for_every_axis(pairs: Pads, axes: Sequence[Dim], rank: int) -> Pads:
    """The axes may arrive at run time."""
    result: Pads = [(0, 0)] * rank
    for listed, (before, after) in zip(axes, pairs, strict=True):
        own = ops.axis_of(listed, rank) if isinstance(listed, int) else dims.wrap(listed, rank)
        for axis, old in enumerate(result):
            is_this = dims.equal(own, axis)
            result[axis] = dims.select(is_this, before, old[0]), dims.select(is_this, after, old[1])
    return result


def _pad_with_tensor(x: Value, pads: Pads, fill: Value) -> Value:
    for axis, pair in enumerate(pads):
        before, after = (ops.expand(fill, ops.with_size(x.shape, axis, width)) for width in pair)
        x = ops.concat([before, x, after], axis)
    return x


@operator("Pad")
def pad(
    x: Value,
    pads_operand: Value | None = None,
    fill: Value | None = None,
    axes: Value | None = None,
    *,
    mode: str = "constant",
    pads: Sequence[int] | None = None,
    value: float = 0.0,
) -> Value:
    choice("mode", mode, "constant", "reflect", "edge", "wrap")
    if axes and not isinstance(axes.size, int):
        raise ops.LengthUnknown(axes.size, range(1, max(x.rank, 1) + 1))
    listed = ints(axes) or range(x.rank)
    edges = ints(pads_operand and sized(pads_operand, 2 * len(listed)), pads) or []
    if len(edges) != 2 * len(listed):
        raise Invalid(f"it has {len(edges)} pads for {len(listed)} axes")
    pairs = list(zip(edges[: len(listed)], edges[len(listed) :], strict=True))
    widths = _for_every_axis(pairs, listed, x.rank)
    if mode != "constant":  # Only what is left after cropping is repeated.
        return ops.pad(cropped(x, widths), added(widths), mode)
    # Here cropping comes last, since it may reach into the fill on the other side.
    if fill and fill.size != 0:
        if not fill.constant:
            return cropped(_pad_with_tensor(x, added(widths), ops.reshape(fill, [])), widths)
        value = fill.constant.load().item()
    return cropped(ops.pad(x, added(widths), value=value), widths)


@operator("CenterCropPad")
def center_crop_pad(x: Value, shape: Value, *, axes: Sequence[int] | None = None) -> Value:
    """An odd element is removed from the end, or added to it."""
    pads: Pads = [(0, 0)] * x.rank
    listed = axes or range(x.rank)
    for axis, size in zip(listed, ops.read_ints(sized(shape, len(listed)), 0), strict=True):
        kept = dims.minimum(x.shape[axis], size)
        start, before = (x.shape[axis] - kept) // 2, (size - kept) // 2
        x = ops.slice(x, axis, start, start + kept)
        pads[axis] = (before, size - kept - before)
    return ops.pad(x, pads)
