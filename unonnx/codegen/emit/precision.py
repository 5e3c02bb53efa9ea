"""Which weights `--precision half` stores as float16."""

from collections.abc import Iterable, Set

import numpy as np

from unonnx.codegen.emit.fields import Stored
from unonnx.codegen.ir.dtypes import FLOAT16, FLOAT32
from unonnx.codegen.ir.graph import Value

_RANGE = np.finfo(np.float16)


def halved_weights(tensors: Iterable[Stored], trainable: Set[Value]) -> set[Value]:
    """Trained float32 weights that float16 can hold. Masks, statistics and scales stay exact."""
    values = {stored.value for stored in tensors}
    # A loader couldn't tell the model's own float16 tensors from those that it has to widen.
    if any(value.dtype == FLOAT16 for value in values):
        return set()
    return {v for v in values & trainable if v.dtype == FLOAT32 and v.size != 0 and _fits(v)}


def _fits(value: Value) -> bool:
    assert value.constant
    array = value.constant.load()
    peak = max(float(array.max()), -float(array.min()))
    return peak == 0 or float(_RANGE.smallest_normal) <= peak <= float(_RANGE.max)
