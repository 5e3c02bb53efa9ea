"""The tensors of a bundle's weights file."""

from collections.abc import Mapping, Set
from typing import NamedTuple

import numpy as np

from unonnx.codegen.ir.dtypes import FLOAT16, FLOAT32, DType
from unonnx.codegen.ir.graph import Value
from unonnx.codegen.source.code import Size

_RANGE = np.finfo(np.float16)


class Stored(NamedTuple):
    """A value of the graph, and what is done to it on its way into the file."""

    value: Value
    is_transposed: bool = False
    is_halved: bool = False

    @property
    def dtype(self) -> DType:
        return FLOAT16 if self.is_halved else self.value.dtype

    @property
    def shape(self) -> list[int]:
        shape = [size for size in self.value.shape if isinstance(size, int)]
        return shape[::-1] if self.is_transposed else shape


def stored_size(weight: Value, axis: int, hint: str, times: int = 1) -> Size:
    """A size of a weight, as an argument of its layer."""
    size = weight.shape[axis]
    assert isinstance(size, int)
    return Size(size * times, hint)


def halved(tensors: Mapping[str, Stored], trainable: Set[Value]) -> dict[str, Stored]:
    """Halves the trained float32 weights that fit. Masks, statistics and scales stay exact."""
    values = {stored.value for stored in tensors.values()}
    # A loader couldn't tell the model's own float16 tensors from those that it has to widen.
    candidates = set() if any(v.dtype == FLOAT16 for v in values) else values & trainable
    chosen = {v for v in candidates if v.dtype == FLOAT32 and v.size != 0 and _fits(v)}
    return {key: each._replace(is_halved=each.value in chosen) for key, each in tensors.items()}


def _fits(value: Value) -> bool:
    assert value.constant
    array = value.constant.load()
    peak = max(float(array.max()), -float(array.min()))
    return peak == 0 or float(_RANGE.smallest_normal) <= peak <= float(_RANGE.max)
