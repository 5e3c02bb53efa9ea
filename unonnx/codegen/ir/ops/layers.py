"""Operators that become layers when their weights are stored, and function calls otherwise."""

from collections.abc import Sequence
from typing import NamedTuple

from unonnx.codegen.ir import dims
from unonnx.codegen.ir.builder import emit, not_empty
from unonnx.codegen.ir.dims import Dim, Shape
from unonnx.codegen.ir.graph import Invalid, Value
from unonnx.codegen.ir.ops.elementwise import broadcast_shapes, same_type
from unonnx.codegen.ir.ops.layout import merge_sizes

# For each, the name that a layer gets when the model gives it none. All but the first operand
# are its weights.
LAYERS = {
    "linear": "linear",
    "block_linear": "linear",
    "int8_linear": "linear",
    "embedding": "embedding",
    "conv": "conv",
    "conv_transpose": "deconv",
    "max_pool": "pool",
    "avg_pool": "pool",
    "batch_norm": "norm",
    "layer_norm": "norm",
    "rms_norm": "norm",
    "group_norm": "norm",
    "prelu": "prelu",
    **{kind: kind for kind in ("lstm", "gru", "rnn")},
}


class Window(NamedTuple):
    """How a kernel moves over the spatial axes."""

    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: tuple[tuple[int, int], ...]
    ceil_mode: bool = False

    @property
    def rank(self) -> int:
        return len(self.kernel)

    @property
    def spans(self) -> tuple[int, ...]:
        """How far the dilated kernel reaches."""
        return tuple((k - 1) * d + 1 for k, d in zip(self.kernel, self.dilations, strict=True))

    @property
    def is_symmetric(self) -> bool:
        return all(before == after for before, after in self.pads)

    @property
    def padding(self) -> tuple[int, ...]:
        """The padding of a symmetric window."""
        return tuple(before for before, _ in self.pads)

    def unpadded(self) -> "Window":
        return self._replace(pads=((0, 0),) * self.rank)

    def output_sizes(self, sizes: Sequence[Dim]) -> Shape:
        if len(sizes) != self.rank:
            raise Invalid(
                f"its kernel has {self.rank} axes and its input {len(sizes)} spatial ones"
            )
        result = []
        for size, span, stride, (before, after) in zip(
            sizes, self.spans, self.strides, self.pads, strict=True
        ):
            room = size + before + after - span
            if self.ceil_mode:  # A last window that would start in the padding is dropped.
                room = dims.minimum(room + stride - 1, size + before - 1)
            result.append((room + stride) // stride)
        return tuple(result)


def _check_types(*values: Value | None) -> None:
    same_type(*(value for value in values if value is not None))


def linear(x: Value, weight: Value, bias: Value | None = None, transposed: bool = False) -> Value:
    """`weight` is [out, in], or [in, out] when `transposed`. `bias` is [out]."""
    _check_types(x, weight, bias)
    outputs, inputs = reversed(weight.shape) if transposed else weight.shape
    merge_sizes(x.shape[-1], inputs)
    shape = (*x.shape[:-1], outputs)
    return emit("linear", [x, weight, bias], x.dtype, shape, transposed=transposed)


def embedding(indices: Value, table: Value) -> Value:
    """Rows of a matrix. The indices are int64, and not negative."""
    return emit("embedding", [indices, table], table.dtype, (*indices.shape, table.shape[1]))


def conv(x: Value, weight: Value, bias: Value | None, window: Window, groups: int = 1) -> Value:
    _check_types(x, weight, bias)
    sizes = window.output_sizes(x.shape[2:])
    merge_sizes(x.shape[1], weight.shape[1] * groups)
    not_empty(*sizes)
    shape = (x.shape[0], weight.shape[0], *sizes)
    return emit("conv", [x, weight, bias], x.dtype, shape, window=window, groups=groups)


def conv_transpose(
    x: Value,
    weight: Value,
    bias: Value | None,
    window: Window,
    groups: int,
    output_padding: tuple[int, ...],
) -> Value:
    """The window is symmetric, and each output padding is less than its stride."""
    _check_types(x, weight, bias)
    merge_sizes(x.shape[1], weight.shape[0])
    axes = zip(
        x.shape[2:], window.strides, window.spans, window.padding, output_padding, strict=True
    )
    sizes = [
        (size - 1) * stride + span - 2 * pad + extra for size, stride, span, pad, extra in axes
    ]
    not_empty(*sizes)
    return emit(
        "conv_transpose",
        [x, weight, bias],
        x.dtype,
        (x.shape[0], weight.shape[1] * groups, *sizes),
        window=window,
        groups=groups,
        output_padding=output_padding,
    )


def max_pool(x: Value, window: Window) -> Value:
    shape = (*x.shape[:2], *window.output_sizes(x.shape[2:]))
    return emit("max_pool", [x], x.dtype, shape, window=window)


def avg_pool(x: Value, window: Window, count_pads: bool) -> Value:
    """What a window of `ceil_mode` reaches beyond the padding is never counted."""
    shape = (*x.shape[:2], *window.output_sizes(x.shape[2:]))
    count_pads = count_pads or window == window.unpadded()
    return emit("avg_pool", [x], x.dtype, shape, window=window, count_pads=count_pads)


def batch_norm(
    x: Value, weight: Value, bias: Value, mean: Value, variance: Value, epsilon: float
) -> Value:
    """Over axis 1, with stored statistics."""
    inputs = [x, weight, bias, mean, variance]
    _check_types(*inputs)
    return emit("batch_norm", inputs, x.dtype, x.shape, epsilon=epsilon)


def layer_norm(
    x: Value, weight: Value | None, bias: Value | None, count: int, epsilon: float
) -> Value:
    """Over the last `count` axes, whose shape `weight` and `bias` have."""
    _check_types(x, weight, bias)
    return emit("layer_norm", [x, weight, bias], x.dtype, x.shape, count=count, epsilon=epsilon)


def rms_norm(x: Value, weight: Value | None, count: int, epsilon: float) -> Value:
    """Over the last `count` axes, whose shape `weight` has."""
    _check_types(x, weight)
    return emit("rms_norm", [x, weight], x.dtype, x.shape, count=count, epsilon=epsilon)


def group_norm(
    x: Value, weight: Value | None, bias: Value | None, groups: Dim, epsilon: float
) -> Value:
    """`weight` and `bias` have one element per channel. Both are given, or neither."""
    _check_types(x, weight, bias)
    return emit("group_norm", [x, weight, bias], x.dtype, x.shape, groups=groups, epsilon=epsilon)


def attention(
    query: Value, key: Value, value: Value, mask: Value | None, scale: float | None
) -> Value:
    """softmax(query @ key.T * scale + mask) @ value, on [batch, heads, length, width].

    A bool mask says which keys are seen. A query that sees none gives zeros. `scale` None is
    1 / sqrt(width). All four broadcast over the batch and the heads, and the mask over the queries.
    """
    _check_types(query, key, value)
    merge_sizes(key.shape[2], value.shape[2])
    leading = [query.shape[:3], *((*x.shape[:2], 1) for x in (key, value))]
    rows = broadcast_shapes(*leading, mask.shape[:-1] if mask else ())
    shape = (*rows, value.shape[-1])
    return emit("attention", [query, key, value, mask], query.dtype, shape, scale=scale)
