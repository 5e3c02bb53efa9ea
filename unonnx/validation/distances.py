"""How far two values of an output are apart, beside the spread of its elements."""

import math
from dataclasses import dataclass

import numpy as np

from unonnx.report import Unrounded
from unonnx.validation.compare import rms, unmasked
from unonnx.validation.tensors import Array, is_float, type_of

# At this distance the correlation is about 0.87. Zeros are at 1, and unrelated values at 1.4.
MOST_DISTANCE = 0.5
# Fewer values than this have no spread to speak of.
_MIN_SPREAD_SIZE = 16


@dataclass(frozen=True)
class Gap:
    """Between two values of one output. Infinite if their shapes, or their NaN and Inf, differ."""

    distance: float = 0.0
    """The RMS error over the spread of the values."""
    largest: float = 0.0

    def widened(self, other: "Gap") -> "Gap":
        return Gap(max(self.distance, other.distance), max(self.largest, other.largest))

    def is_within(self, factor: float, noise: "Gap") -> bool:
        return self.distance <= factor * noise.distance and self.largest <= factor * noise.largest


def gap_between(expected: Array, actual: Array) -> Gap:
    if type_of(expected) != type_of(actual):
        return Gap(math.inf, math.inf)
    with np.errstate(all="ignore"):
        wanted, got = expected.astype(np.float64).ravel(), actual.astype(np.float64).ravel()
        is_finite = np.isfinite(wanted)
        if not np.array_equal(wanted[~is_finite], got[~is_finite], equal_nan=True):
            return Gap(math.inf, math.inf)
        wanted, got = wanted[is_finite], got[is_finite]
        if not np.isfinite(got).all():
            return Gap(math.inf, math.inf)
        # A masked entry counts only if it is off by more than its own rounding.
        error = np.where(unmasked(wanted) | ~np.isclose(got, wanted, 1e-2), np.abs(got - wanted), 0)
        if not error.any():
            return Gap()
        spread = _spread(wanted[unmasked(wanted)])
        distance = rms(error) / spread if spread else math.inf
    if not is_float(expected.dtype):
        distance = min(distance, _disagreement(wanted, got))
    # One tie can put an index anywhere, so how far an integer is off says nothing.
    return Gap(distance, float(error.max()) if is_float(expected.dtype) else 0)


def from_unrounded(exact: Array, expected: Array, actual: Array) -> Unrounded | None:
    own, references = (gap_between(exact, each).distance for each in (actual, expected))
    is_finite = math.isfinite(own + references)
    return Unrounded(distance=own, reference_distance=references) if is_finite else None


def _spread(values: Array) -> float:
    """Around their mean, or an offset would make any two outputs look alike."""
    centred = rms(values - values.mean()) if values.size >= _MIN_SPREAD_SIZE else 0
    return centred or rms(values)


def _disagreement(expected: Array, actual: Array) -> float:
    """The share of labels that differ, over the share that would by chance."""
    shares = np.unique(expected, return_counts=True)[1] / expected.size
    by_chance = 1 - float(np.sum(shares**2))
    return float(np.mean(expected != actual)) / by_chance if by_chance else math.inf
