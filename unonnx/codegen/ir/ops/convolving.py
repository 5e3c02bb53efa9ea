"""Convolutions that no layer does: with a kernel of run-time size, or over more than three axes.

None of them pads its input or trims its result.
"""

from functools import reduce
from typing import NamedTuple

from unonnx.codegen.ir import ops
from unonnx.codegen.ir.builder import emit
from unonnx.codegen.ir.dims import Shape
from unonnx.codegen.ir.graph import Unsupported, Value

MOST_AXES = 3


class Steps(NamedTuple):
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    groups: int
    is_transposed: bool

    def spans(self, kernel: Shape) -> Shape:
        return tuple((size - 1) * gap + 1 for size, gap in zip(kernel, self.dilations, strict=True))


def convolve(x: Value, weight: Value, steps: Steps) -> Value:
    if x.rank - 2 > MOST_AXES:
        with ops.function("convolve_by_planes"):
            return _by_planes(x, weight, steps)
    ops.same_type(x, weight)
    axes = zip(x.shape[2:], steps.spans(weight.shape[2:]), steps.strides, strict=True)
    if steps.is_transposed:
        ops.merge_sizes(x.shape[1], weight.shape[0])
        channels = weight.shape[1] * steps.groups
        sizes = [(size - 1) * stride + span for size, span, stride in axes]
    else:
        ops.merge_sizes(x.shape[1], weight.shape[1] * steps.groups)
        channels = weight.shape[0]
        sizes = [(size - span + stride) // stride for size, span, stride in axes]
    ops.not_empty(*sizes, *weight.shape[2:])
    return emit("convolve", [x, weight], x.dtype, (x.shape[0], channels, *sizes), steps=steps)


def _by_planes(x: Value, weight: Value, steps: Steps) -> Value:
    """The first spatial axis joins the batch, and each plane of the kernel adds its share."""
    count, length = weight.shape[2], x.shape[2]
    if not isinstance(count, int):
        raise Unsupported("over more than three axes, its kernel's size must be fixed; see --shape")
    (stride, *strides), (gap, *gaps) = steps.strides, steps.dilations
    inner = steps._replace(strides=tuple(strides), dilations=tuple(gaps))

    def share(at: int) -> Value:
        before, after = at * gap, (count - 1 - at) * gap
        met = x if steps.is_transposed else ops.slice(x, 2, before, length - after, stride)
        batch, channels, rows, *rest = met.shape
        planes = ops.reshape(ops.swap_axes(met, 1, 2), [batch * rows, channels, *rest])
        result = convolve(planes, ops.index(weight, 2, at), inner)
        result = ops.swap_axes(ops.reshape(result, [batch, rows, *result.shape[1:]]), 1, 2)
        if not steps.is_transposed:
            return result
        return ops.pad(_spread(result, stride), [(before, after), *[(0, 0)] * len(rest)])

    return reduce(lambda a, b: a + b, map(share, range(count)))


def _spread(x: Value, stride: int) -> Value:
    """With zeros between the elements of axis 2, so that they lie `stride` apart."""
    length = x.shape[2]
    padded = ops.pad(ops.unsqueeze(x, 3), [(0, stride - 1), *[(0, 0)] * (x.rank - 3)])
    spread = ops.reshape(padded, ops.with_size(x.shape, 2, length * stride))
    return ops.slice(spread, 2, 0, (length - 1) * stride + 1)
