"""How far outputs may be from the reference's, once every layer is known to be right.

Right layers can add up to wrong outputs: a sum overflows midway, or the model is chaotic. So the
outputs must also resemble the reference's, and stay near the distance that it has from itself.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from unonnx.report import Outcome
from unonnx.validation.compare import compare, rms, unmasked
from unonnx.validation.layers.flat_graph import Part
from unonnx.validation.layers.leeway import Range
from unonnx.validation.noise import nudged_runs
from unonnx.validation.tensors import Array, Tensors, is_float, type_of

# At this distance the correlation is about 0.87. Zeros are at 1, and unrelated values at 1.4.
MOST_DISTANCE = 0.5
# Another implementation's rounding may move an output this much more than a nudge does.
_MARGIN = 4
# Up to here, it may be a rare step such as a tie that the nudges happened not to reach.
_DOUBT = 50
_PAIRS = 4
# Float32 values move by this many times their last bit in the second round: what a layer may add.
_WIDE_NUDGE = 16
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


@dataclass
class Bound:
    """What is known about one output."""

    distance: float
    """From the reference's own result."""
    gap: Gap
    """From the nearest result that is right."""
    is_explained: bool = False
    """It is within tolerance of another right result."""
    noise: Gap = Gap()
    """The reference against itself, when last bits change."""
    allowed: Gap = Gap()
    is_measured: bool = False

    @property
    def is_near(self) -> bool:
        return self.is_explained or self.gap.is_within(_MARGIN, self.allowed)

    def judgement(self) -> tuple[Outcome, str]:
        resembles = self.gap.distance <= MOST_DISTANCE
        if self.is_explained:
            return "match", "but is within tolerance of another result that is right"
        if self.noise.distance > MOST_DISTANCE or (self.is_near and not resembles):
            return "inconclusive", (
                "and the model is chaotic: the reference moves about as far from itself when "
                "last bits change"
            )
        if self.is_near:
            return "match", "but no layer adds more error than rounding does"
        far = "though no single layer is wrong, which is"
        if not self.is_measured:
            return "inconclusive", f"{far} more than the reference can be shown to move"
        if resembles and self.gap.is_within(_DOUBT, self.allowed):
            return "inconclusive", f"{far} more than the reference was seen to move by rounding"
        return "mismatch", f"{far} far more than the reference moves by rounding"


def bound_outputs(
    whole: Part, expected: Tensors, actual: Tensors, leeway: Range | None
) -> dict[str, Bound]:
    """`whole` computes `expected` from the inputs and the weights."""
    bounds = {name: _start(name, expected[name], value, leeway) for name, value in actual.items()}
    if not all(bound.is_explained for bound in bounds.values()):
        unmoved = whole.run(whole.inputs)
        for count, (variant, is_wide) in enumerate(_variants(whole), 1):
            for name, bound in bounds.items():
                gap = gap_between(unmoved[name], variant[name])
                bound.allowed, bound.is_measured = bound.allowed.widened(gap), True
                bound.noise = bound.noise if is_wide else bound.noise.widened(gap)
            if count >= 2 and all(bound.is_near for bound in bounds.values()):
                break
    return bounds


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


def _start(name: str, expected: Array, actual: Array, leeway: Range | None) -> Bound:
    gap = gap_between(expected, actual)
    bound = Bound(gap.distance, gap)
    if leeway and (nearest := leeway.nearest(name, actual)) is not None:
        bound.is_explained = compare("", nearest, actual).verdict == "match"
        bound.gap = min(bound.gap, gap_between(nearest, actual), key=lambda gap: gap.distance)
        bound.allowed = gap_between(*(end[name] for end in leeway.ends[:2]))
        if "bfloat16_kernel" in leeway.kinds:
            # The bundle and its imitation part at the first tie, and onnxruntime rounds as well.
            bound.allowed = bound.allowed.widened(gap_between(leeway.ends[0][name], expected))
    return bound


def _variants(whole: Part) -> Iterator[tuple[Tensors, bool]]:
    for width in (1, _WIDE_NUDGE):
        for variant in nudged_runs(whole.run, whole.inputs, _PAIRS, width):
            yield variant, width > 1


def _spread(values: Array) -> float:
    """Around their mean, or an offset would make any two outputs look alike."""
    centred = rms(values - values.mean()) if values.size >= _MIN_SPREAD_SIZE else 0
    return centred or rms(values)


def _disagreement(expected: Array, actual: Array) -> float:
    """The share of labels that differ, over the share that would by chance."""
    shares = np.unique(expected, return_counts=True)[1] / expected.size
    by_chance = 1 - float(np.sum(shares**2))
    return float(np.mean(expected != actual)) / by_chance if by_chance else math.inf
