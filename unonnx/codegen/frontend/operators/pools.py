"""Pools, and their inverse."""

from collections.abc import Sequence

from unonnx.codegen.frontend.operators.padding import Pads
from unonnx.codegen.frontend.operators.windows import Ints, window_of
from unonnx.codegen.frontend.registry import Translations, sized
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.dims import Shape
from unonnx.codegen.ir.dtypes import lowest
from unonnx.codegen.ir.graph import Invalid, Unsupported, Value
from unonnx.codegen.ir.ops import vision
from unonnx.codegen.ir.ops.sampling import widened
from unonnx.codegen.ir.ops.windows import full_pads, overhang, plain, search_windows

operator = Translations()


def pool_window(
    x: Value,
    kernel: Sequence[int],
    strides: Ints,
    dilations: Ints,
    pads: Ints,
    auto_pad: str,
    ceil_mode: int,
) -> tuple[ops.Window, Pads]:
    window, extra = window_of(x, kernel, strides, dilations, pads, auto_pad)
    if any(max(pair) >= span for pair, span in zip(window.pads, window.spans, strict=True)):
        raise Invalid("its pads must be smaller than its kernel")
    ops.not_empty(*x.shape[1:])
    return window._replace(ceil_mode=bool(ceil_mode) and not auto_pad.startswith("SAME")), extra


def _column_major(places: Value, sizes: Shape) -> Value:
    result = ops.binary("mod", places, sizes[-1])
    for axis in reversed(range(len(sizes) - 1)):
        places = places / sizes[axis + 1]
        result = result * sizes[axis] + ops.binary("mod", places, sizes[axis])
    return result


@operator("MaxPool")
def max_pool(
    x: Value,
    *,
    outputs: list[bool],
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    storage_order: int = 0,
    strides: Ints = None,
) -> tuple[Value, ...]:
    window, extra = pool_window(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    greatest = ops.max_pool(ops.pad(x, extra, value=lowest(x.dtype)), window)
    if not any(outputs[1:]):
        return (greatest,)
    places = search_windows(x, window, extra) if extra else vision.max_positions(x, window)
    if storage_order:
        places = _column_major(places, x.shape[2:])
    # ONNX counts through the whole tensor, not through one channel.
    planes = ops.reshape(ops.arange(0, x.shape[0] * x.shape[1]), [*x.shape[:2], *[1] * window.rank])
    return greatest, places + planes * dims.product(x.shape[2:])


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
    window, extra = pool_window(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    beyond = zip(overhang(x.shape[2:], window), window.dilations, strict=True)
    if count_include_pad and any(pair != (0, 0) and dilation > 1 for pair, dilation in beyond):
        raise Unsupported(
            "with dilations, ceil_mode and count_include_pad together, onnxruntime and the "
            "standard's own test divide the last window by different counts; turn one of them off"
        )
    return window_means(x, window, extra, bool(count_include_pad))


def window_means(x: Value, window: ops.Window, extra: Pads, count_pads: bool) -> Value:
    mean = ops.avg_pool(ops.pad(x, extra), window, count_pads)
    if not extra or count_pads:
        return mean
    inside = ops.pad(ops.full([1, 1, *x.shape[2:]], 1, x.dtype), extra)
    return mean / ops.avg_pool(inside, window, True)


def _power(x: Value, p: float) -> Value:
    if p == 2:
        return ops.binary("pow", x, 2)
    return ops.unary("abs", x) if p == 1 else ops.binary("pow", ops.unary("abs", x), p)


def _root(x: Value, p: float) -> Value:
    if p == 2:
        return ops.unary("sqrt", x)
    return x if p == 1 else ops.binary("pow", x, 1 / p)


def lp_norm(x: Value, p: float, axes: Sequence[int]) -> Value:
    return _root(ops.reduce("sum", _power(x, p), axes), p)


@operator("LpPool")
def lp_pool(
    x: Value,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    p: float = 2,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    window, extra = pool_window(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    powers = ops.pad(_power(widened(x), p), extra)
    if window.ceil_mode:  # Every window must be a whole one for its mean to give its sum.
        powers, window = ops.pad(powers, full_pads(x.shape[2:], window)), plain(window)
    total = ops.avg_pool(powers, window, True) * dims.product(window.kernel)
    return ops.cast(_root(total, p), x.dtype)


@operator("GlobalAveragePool")
def global_average_pool(x: Value) -> Value:
    ops.not_empty(*x.shape[1:])
    return ops.reduce("mean", x, range(2, x.rank))


@operator("GlobalMaxPool")
def global_max_pool(x: Value) -> Value:
    ops.not_empty(*x.shape[1:])
    return ops.reduce("reduce_max", x, range(2, x.rank))


@operator("GlobalLpPool")
def global_lp_pool(x: Value, *, p: float = 2) -> Value:
    ops.not_empty(*x.shape[1:])
    return ops.cast(lp_norm(widened(x), p, range(2, x.rank)), x.dtype)


@operator("MaxUnpool")
def max_unpool(
    x: Value,
    indices: Value,
    output_shape: Value | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    window, _ = window_of(x, kernel_shape, strides, None, pads, "NOTSET")
    axes = zip(x.shape[2:], window.strides, window.kernel, window.pads, strict=True)
    shape = [*x.shape[:2], *((size - 1) * s + k - sum(pair) for size, s, k, pair in axes)]
    if output_shape:
        shape = ops.read_ints(sized(output_shape, x.rank), 0, dims.MAX_SIZE)
    blank = ops.full([dims.product(shape)], 0, x.dtype)
    filled = ops.scatter_along(blank, ops.flatten(indices), ops.flatten(x), 0, "none")
    return ops.reshape(filled, shape)
