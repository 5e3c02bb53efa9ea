"""Resize and Upsample."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache, reduce

import numpy as np

from unonnx.codegen.frontend.registry import Translations, choice, sized
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.dims import Dim
from unonnx.codegen.ir.dtypes import FLOAT32, FLOATS
from unonnx.codegen.ir.graph import Invalid, Value
from unonnx.codegen.ir.ops import sampling, vision
from unonnx.codegen.ir.ops.resizing import (
    LONGEST_AXIS,
    Method,
    Stretch,
    as_float,
    resize_axis,
    source_coordinates,
)

operator = Translations()

_CENTRED = ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric")
_TRANSFORMS = (*_CENTRED, "align_corners", "asymmetric", "tf_half_pixel_for_nn")
_HALF_ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil")


def _elements(vector: Value) -> list[Value]:
    """The elements as float32 of rank 0. Those that are fixed stay so, even if others aren't."""
    if vector.constant:
        return [ops.constant(number, FLOAT32) for number in vector.constant.load().flat]
    if vector.producer and vector.producer.op == "concat" and isinstance(vector.size, int):
        return [element for part in vector.producer.operands for element in _elements(part)]
    if not isinstance(count := vector.size, int):
        raise ops.LengthUnknown(count)
    return [ops.index(ops.cast(vector, FLOAT32), 0, at) for at in range(count)]


@lru_cache(maxsize=64)
def _as_fraction(scale: float) -> Fraction | None:
    """A fraction that gives the same sizes as multiplying by `scale` in float32 does."""
    fraction = Fraction(scale).limit_denominator(1024)
    if fraction == scale and fraction.numerator < 1024:
        return fraction
    sizes = np.arange(LONGEST_AXIS)
    scaled = np.floor(sizes.astype(np.float32) * np.float32(scale))
    is_same = (scaled == sizes * fraction.numerator // fraction.denominator).all()
    return fraction if is_same else None


def _read_size(whole: Value) -> Dim:
    return ops.read_int(whole, 0, dims.MAX_SIZE)


def _scaled(old: Dim, scale: Value) -> Dim:
    if scale.scalar is not None:
        if not 0 < scale.scalar < dims.MAX_SIZE:
            raise Invalid("its scales must be positive")
        if not isinstance(old, int) and (fraction := _as_fraction(scale.scalar)):
            return old * fraction.numerator // fraction.denominator
    return _read_size(sampling.floor(scale * old))


def _by_scales(x: Value, axes: Sequence[int], scales: Value) -> list[Stretch]:
    pairs = zip(axes, _elements(sized(scales, len(axes))), strict=True)
    return [Stretch(axis, _scaled(x.shape[axis], scale), scale) for axis, scale in pairs]


def _by_sizes(x: Value, axes: Sequence[int], sizes: Value, policy: str) -> list[Stretch]:
    pairs = list(zip(axes, ops.read_ints(sized(sizes, len(axes)), 0, dims.MAX_SIZE), strict=True))
    if policy == "stretch":
        return [Stretch(axis, size) for axis, size in pairs]
    ratios = (as_float(size) / as_float(x.shape[axis]) for axis, size in pairs)
    scale = reduce(ops.minimum if policy == "not_larger" else ops.maximum, ratios)
    return [
        Stretch(axis, _read_size(sampling.floor(scale * x.shape[axis] + 0.5)), scale)
        for axis in axes
    ]


def _is_ratio(old: Dim, stretch: Stretch) -> bool:
    """Whether the scale is the ratio of the sizes, so that it says nothing more than they do."""
    if stretch.scale is None:
        return True
    scale, new = stretch.scale.scalar, stretch.size
    if scale is None:
        return False
    if isinstance(old, int) and isinstance(new, int):
        return old > 0 and bool(np.float32(new / old) == scale)
    fraction = _as_fraction(scale)
    return fraction is not None and old * fraction.numerator == new * fraction.denominator


def _factor(old: Dim, stretch: Stretch) -> float | None:
    """The scale, if it is fixed, and whole or a power of a half."""
    scale = stretch.scale.scalar if stretch.scale else dims.exact_quotient(stretch.size, old)
    if not isinstance(scale, int | float) or not scale:
        return None
    numerator, denominator = scale.as_integer_ratio()
    return scale if denominator == 1 or (numerator == 1 and denominator <= 1024) else None


def _picks_as_floor(method: Method, factor: float | None) -> bool:
    """Whether "nearest" takes element i from i / scale rounded down, as the targets' own does."""
    is_whole = factor is not None and factor >= 1
    if method.transform == "asymmetric":
        is_floor = method.rounding == "floor" or (method.rounding == "outward" and is_whole)
        return is_floor or (method.rounding == "round_prefer_floor" and factor == 2)
    if method.transform == "tf_half_pixel_for_nn":
        return is_whole and method.rounding == "floor"
    return is_whole and method.transform in _CENTRED and method.rounding in _HALF_ROUNDINGS


def _is_native(old: Dim, stretch: Stretch, method: Method) -> bool:
    factor = _factor(old, stretch)
    if stretch.axis < 2 or stretch.region:
        return False
    if method.mode == "nearest":
        return _picks_as_floor(method, factor)
    if method.antialias and dims.at_least(stretch.size, old) != 1:
        return False
    if method.mode == "cubic" and (method.exclude_outside or method.slope != sampling.CUBIC_SLOPE):
        return False
    if method.transform == "half_pixel_symmetric":
        return _is_ratio(old, stretch)
    return method.transform in (*_CENTRED, "align_corners")


def _native(x: Value, stretches: list[Stretch], method: Method) -> Value | None:
    """The resize as the targets' own interpolation, if it is one."""
    if not all(_is_native(x.shape[s.axis], s, method) for s in stretches):
        return None
    given = {stretch.axis: stretch for stretch in stretches}
    spatial = [given.get(axis, Stretch(axis, x.shape[axis])) for axis in range(2, x.rank)]
    factors = [factor for s in spatial if (factor := _factor(x.shape[s.axis], s))]
    has_factors, is_aligned = len(factors) == len(spatial), method.transform == "align_corners"
    by_sizes = is_aligned or all(_is_ratio(x.shape[s.axis], s) for s in stretches)
    if method.transform == "pytorch_half_pixel" and method.mode != "nearest":
        # Despite the name, a lone result is the first element, where PyTorch's is the middle.
        for stretch in stretches:
            old, is_lone = x.shape[stretch.axis], dims.equal(stretch.size, 1)
            if is_lone != 0 and (_factor(old, stretch) or 0) < 1:
                x = ops.slice(x, stretch.axis, 0, dims.select(is_lone, 1, old))
                has_factors = False
    if not has_factors and not by_sizes:
        return None
    sizes = [stretch.size for stretch in spatial]
    return vision.interpolate(x, sizes, factors if has_factors else None, method.mode, is_aligned)


def _resize_if_needed(x: Value, stretch: Stretch, method: Method) -> Value:
    """Sizes that arrive at run time list every axis, though most stay as they are."""
    old = x.shape[stretch.axis]
    if stretch.scale and stretch.scale.scalar is None:
        is_changed = ops.read_int(ops.binary("not_equal", stretch.scale, 1))
    elif stretch.scale is None and any(s.kind == "int" for s in dims.symbols(stretch.size)):
        is_changed = 1 - dims.equal(stretch.size, old)
    else:
        is_changed = 1
    return ops.branch(is_changed, lambda: [resize_axis(x, stretch, method)], lambda: [x])[0]


def _cropped_and_resized(x: Value, stretches: list[Stretch], method: Method, fill: float) -> Value:
    result = x
    for stretch in stretches:
        result = resize_axis(result, stretch, method)
    for stretch in stretches:
        old = x.shape[stretch.axis]
        is_inside = sampling.inside(source_coordinates(old, stretch, method.transform), old)
        result = ops.where(ops.along(is_inside, stretch.axis, x.rank), result, fill)
    return result


def _is_unchanged(old: Dim, stretch: Stretch) -> bool:
    return stretch.size == old and _is_ratio(old, stretch)


def _resize(x: Value, stretches: list[Stretch], method: Method, fill: float = 0.0) -> Value:
    stretches = [s for s in stretches if not _is_unchanged(x.shape[s.axis], s)]
    if all(s.size == x.shape[s.axis] for s in stretches):
        return x  # onnxruntime ignores scales that are too near 1 to change any size.
    is_picked = method.mode == "nearest"
    if x.dtype not in FLOATS and not is_picked and (method.antialias or method.mode == "cubic"):
        # Each axis gives integers again, so the order counts. onnxruntime begins with the last.
        stretches = sorted(stretches, key=lambda stretch: -stretch.axis)
        result, method = x, replace(method, is_rounded=True)
    else:
        result = x if is_picked else sampling.widened(x)
    if method.transform == "tf_crop_and_resize":
        return ops.cast(_cropped_and_resized(result, stretches, method, fill), x.dtype)
    if not method.is_rounded and (native := _native(result, stretches, method)):
        return ops.cast(native, x.dtype)
    for stretch in stretches:
        result = _resize_if_needed(result, stretch, method)
    return ops.cast(result, x.dtype)


@operator("Upsample")
def upsample(
    x: Value, operand: Value | None = None, *, mode: str = "nearest", scales: Sequence[float] = ()
) -> Value:
    choice("mode", mode, "nearest", "linear", "cubic")
    stretches = _by_scales(x, range(x.rank), operand or ops.constant(scales, FLOAT32))
    return _resize(x, stretches, Method(mode, "asymmetric"))


@operator("Resize")
def resize(
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    opset: int,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    transform = coordinate_transformation_mode
    choice("mode", mode, "nearest", "linear", "cubic")
    choice("coordinate_transformation_mode", transform, *_TRANSFORMS, "tf_crop_and_resize")
    choice("nearest_mode", nearest_mode, *_HALF_ROUNDINGS, "floor", "ceil", "")
    policy = keep_aspect_ratio_policy
    choice("keep_aspect_ratio_policy", policy, "stretch", "not_larger", "not_smaller")
    if opset < 11:
        roi, scales, transform, nearest_mode = None, roi, "asymmetric", "outward"
    listed = [ops.axis_of(axis, x.rank) for axis in axes or range(x.rank)]
    if sizes and sizes.size != 0:
        stretches = _by_sizes(x, listed, sizes, policy)
    elif scales and scales.size != 0:
        stretches = _by_scales(x, listed, scales)
    else:
        raise Invalid("it has neither scales nor sizes")
    if transform == "tf_crop_and_resize":
        if roi is None:
            raise Invalid("it has no region to crop")
        edges = _elements(sized(roi, 2 * len(listed)))
        regions = zip(stretches, edges[: len(listed)], edges[len(listed) :], strict=True)
        stretches = [replace(stretch, region=(start, end)) for stretch, start, end in regions]
    method = Method(
        mode,
        transform,
        nearest_mode or "outward",
        cubic_coeff_a,
        bool(antialias),
        bool(exclude_outside),
    )
    return _resize(x, stretches, method, extrapolation_value)
