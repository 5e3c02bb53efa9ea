"""What a widened weight was made of, which is all that it takes to round it again."""

from dataclasses import dataclass
from typing import Any, TypeAlias

# How a tensor follows from one that the file stores, as a source in weights_map.json does.
Trace: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class Coding:
    codes: Trace
    scale: Trace
    zero_point: Trace | None = None
    axis: int = 1
    block_size: int = 0
    # If several codes share a byte, along the last axis.
    packed_bits: int = 0
    # The weight is the transpose of what the codes stand for.
    is_transposed: bool = False
    # For a bias that has no scale of its own: `scale` is its weight's, and is multiplied by this.
    factor: float | None = None
    # The file stores floats, and rounds them to this type in each run.
    rounded_to: str | None = None


def reshaped(trace: Trace, shape: tuple[int, ...]) -> Trace:
    return {"op": "reshape", "shape": list(shape), "of": [trace]}
