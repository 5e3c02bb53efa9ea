"""Whether a target's nearest-neighbour resize picks the same elements as onnxruntime.

onnxruntime divides by the scale in float32, and the targets multiply by its inverse. Where the
true quotient is whole, either may fall just short of it and so pick the element before.
"""

from functools import lru_cache

import numpy as np

from unonnx.codegen.ir.graph import Node
from unonnx.codegen.ir.ops.resizing import LONGEST_AXIS


@lru_cache(maxsize=256)
def _picks_alike(old: int, new: int, precision: str) -> bool:
    if not old or not 0 < new <= LONGEST_AXIS:
        return False
    theirs = np.arange(new, dtype=np.float32) / np.float32(new / old)
    ours = np.arange(new, dtype=precision) * np.array(old / new, precision)
    return bool((np.floor(theirs) == np.floor(ours)).all())


def rounds_alike(node: Node, precision: str) -> bool:
    """For an "interpolate" node, and a target that works out positions in `precision`."""
    olds, news, factors = node.operands[0].shape[2:], node.attrs["sizes"], node.attrs["factors"]
    for at, (old, new) in enumerate(zip(olds, news, strict=True)):
        if old == new or (factors and factors[at] < 1):  # Powers of two are exact.
            continue
        if factors and not isinstance(old, int):
            old = LONGEST_AXIS // int(factors[at])
            new = old * int(factors[at])
        if not (
            isinstance(old, int) and isinstance(new, int) and _picks_alike(old, new, precision)
        ):
            return False
    return True


def is_nearest_by_sizes(node: Node) -> bool:
    """Whether an "interpolate" node picks elements by no more than the ratios of its sizes."""
    factors = node.attrs["factors"] or ()
    return node.attrs["mode"] == "nearest" and all(factor >= 1 for factor in factors)
