"""How far outputs may be from the reference's, once every layer is known to be right.

Right layers can add up to wrong outputs: a sum overflows midway, or the model is chaotic. So the
outputs must also resemble the reference's, and stay near the distance that it has from itself.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from unonnx.report import ROUNDING_LEEWAYS, Outcome, Unrounded
from unonnx.validation.compare import compare
from unonnx.validation.distances import MOST_DISTANCE, Gap, from_unrounded, gap_between
from unonnx.validation.layers.flat_graph import Part
from unonnx.validation.layers.leeway import Range
from unonnx.validation.noise import nudged_runs
from unonnx.validation.tensors import Array, Tensors

# Another implementation's rounding may move an output this much more than a nudge does.
_MARGIN = 4
# Up to here, it may be a rare step such as a tie that the nudges happened not to reach.
_DOUBT = 50
_PAIRS = 4
# Float32 values move by this many times their last bit in the second round: what a layer may add.
_WIDE_NUDGE = 16


@dataclass
class Bound:
    """What is known about one output."""

    distance: float
    """From the reference's own result."""
    gap: Gap
    """From the nearest result that is right."""
    is_explained: bool = False
    """It is within tolerance of another right result."""
    noise: Gap = field(default_factory=Gap)
    """The reference against itself, when last bits change."""
    allowed: Gap = field(default_factory=Gap)
    is_measured: bool = False
    unrounded: Unrounded | None = None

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


def _start(name: str, expected: Array, actual: Array, leeway: Range | None) -> Bound:
    gap = gap_between(expected, actual)
    bound = Bound(gap.distance, gap)
    if leeway and (nearest := leeway.nearest(name, actual)) is not None:
        bound.is_explained = compare("", nearest, actual).verdict == "match"
        bound.gap = min(bound.gap, gap_between(nearest, actual), key=lambda gap: gap.distance)
        bound.allowed = gap_between(*(end[name] for end in leeway.ends[:2]))
        if not ROUNDING_LEEWAYS.isdisjoint(leeway.kinds):
            bound.unrounded = from_unrounded(leeway.ends[0][name], expected, actual)
        if "bfloat16_kernel" in leeway.kinds:
            # The bundle and its imitation part at the first tie, and onnxruntime rounds as well.
            bound.allowed = bound.allowed.widened(gap_between(leeway.ends[0][name], expected))
    return bound


def _variants(whole: Part) -> Iterator[tuple[Tensors, bool]]:
    for width in (1, _WIDE_NUDGE):
        for variant in nudged_runs(whole.run, whole.inputs, _PAIRS, width):
            yield variant, width > 1
