"""What outputs that differ come to, when none of the layers before them is wrong."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from unonnx.report import InputSetResult, Noise, Outcome, OutputResult, Place, Report
from unonnx.validation.compare import differs
from unonnx.validation.layers.bounds import Bound, bound_outputs
from unonnx.validation.layers.replay import Replay
from unonnx.validation.reference import ReferenceFailed
from unonnx.validation.tensors import Tensors
from unonnx.validation.verdict import is_unexplained

# An RMS relative error as large as what float16's tolerance allows one element.
_MOST_HALF_PRECISION_COST = 2**-7


@dataclass(frozen=True)
class _Finding:
    verdict: Outcome
    reason: str
    place: Place | None = None
    reason_at_place: str = "is where rounding errors exceed the tolerance"


@dataclass(frozen=True)
class Settlement:
    report: Report
    result: InputSetResult
    expected: Tensors
    actual: Tensors
    checked: Replay
    """The run in which the reference checked each layer."""
    own_run: Callable[[], Replay]
    """One in which it takes nothing from the bundle but its draws."""

    def settle(self) -> tuple[Place, str] | None:
        """Revise the result. For a mismatch, returns its place and what goes wrong there."""
        result, blames = self.result, []
        differing = [output for output in result.outputs if output.verdict == "mismatch"]
        result.leeway = list(dict.fromkeys(self.checked.leeway))
        findings = self._findings(differing)
        if all(finding.verdict == "match" for finding in findings):
            result.method = "layer_by_layer"
        may_set_aside = result.edge is not None and not self._is_binding
        for output, finding in zip(differing, findings, strict=True):
            is_minor = self._is_slight(output) or self._is_usual_drift(output)
            if finding.verdict == "mismatch" and may_set_aside and is_minor:
                finding = _Finding("inconclusive", "but by less than the ordinary sets may be")
            if finding.verdict == "mismatch":
                place = finding.place or self.checked.place_of_output(output.name)
                blames.append((place, finding.reason_at_place))
            output.verdict, output.reason = finding.verdict, f"{output.reason}, {finding.reason}"
            if finding.verdict == "match" and not np.isfinite(self.actual[output.name]).any():
                output.verdict, output.reason = "inconclusive", "has no finite value"
        unexplained = [output for output in differing if is_unexplained(result, output)]
        if may_set_aside and unexplained and not differs(result):
            set_aside(result, f"output {unexplained[0].name!r} {unexplained[0].reason}")
        return next(iter(blames), None)

    @property
    def _is_binding(self) -> bool:
        """A tolerance that the user chose is a demand on the outputs."""
        return (self.report.options.rtol, self.report.options.atol) != (None, None)

    def _findings(self, differing: list[OutputResult]) -> list[_Finding]:
        finding = self._unchecked_layers() or self._by_the_options(differing)
        return [finding] * len(differing) if finding else self._by_the_noise(differing)

    def _unchecked_layers(self) -> _Finding | None:
        replay = self.checked
        for output in self.result.outputs:
            # However rounding led there, a bundle that gives NaN for numbers is of no use.
            if output.actual_nonfinite and not output.expected_nonfinite:
                place = replay.first_nan.result if replay.first_nan else None
                reason = "is where rounding errors turn into NaN or Inf"
                return _Finding("mismatch", "as a result of rounding", place, reason)
            has_nonfinite = output.errors and output.errors.nonfinite_mismatches
            if has_nonfinite and not replay.has_unwritten_rows:
                return _Finding("inconclusive", "and the reference gives NaN or Inf itself")
        if replay.failure is not None:
            return _Finding("inconclusive", f"and the layers can't be checked: {replay.failure}")
        for step in replay.steps:
            if step.result.verdict == "inconclusive":
                reason = f"but the value of node {step.result.node!r} {step.result.reason}"
                return _Finding("inconclusive", reason)
        return None

    def _by_the_options(self, differing: list[OutputResult]) -> _Finding | None:
        is_half = self.report.half_precision is not None
        if not is_half and not self._is_binding:
            return None
        # The original doesn't round its weights, so what a model makes of that has a fixed limit.
        costs = (out.errors.rms_relative or 0 if out.errors else math.inf for out in differing)
        if not self._is_binding and max(costs) <= _MOST_HALF_PRECISION_COST:
            return _Finding("match", "but no layer adds more error than rounding does")
        if all(out.reference_noise and out.reference_noise.exceeds_tolerance for out in differing):
            return _Finding("inconclusive", "but the reference misses that tolerance itself")
        cause = "the rounding of its weights to float16" if is_half else "rounding alone"
        return _Finding("mismatch", f"through {cause}")

    def _by_the_noise(self, differing: list[OutputResult]) -> list[_Finding]:
        actual = {output.name: self.actual[output.name] for output in differing}
        try:
            is_rounded = "bfloat16_kernel" in self.checked.leeway
            whole, leeway = self.own_run().whole(list(actual), is_rounded)
            expected = whole.run(whole.inputs) if self.report.is_random else self.expected
            bounds = bound_outputs(whole, expected, actual, leeway)
        except ReferenceFailed as error:
            unknown = _Finding("inconclusive", f"and its noise can't be measured: {error}")
            return [unknown] * len(differing)
        if leeway and all(bound.is_explained for bound in bounds.values()):
            self.result.leeway = self.result.leeway or leeway.kinds
        findings = []
        for output in differing:
            _add_distances(output, bounds[output.name])
            verdict, reason = bounds[output.name].judgement()
            if verdict == "mismatch" and self.checked.has_chance_nan:
                verdict, reason = "inconclusive", "after a quotient of two rounding errors"
            findings.append(_Finding(verdict, reason))
        return findings

    def _is_usual_drift(self, output: OutputResult) -> bool:
        """One token has few values, so the reference's own trials may miss a tie in rounding."""
        if self.result.edge != "decoding" or output.distance is None:
            return False
        if output.errors is None or output.errors.nonfinite_mismatches:
            return False
        ordinary = (run for run in self.report.input_sets if run.edge is None)
        proved = (run for run in ordinary if run.method == "layer_by_layer")
        distances = (other.distance or 0 for run in proved for other in run.outputs)
        return output.distance <= max(distances, default=0)

    def _is_slight(self, output: OutputResult) -> bool:
        """An edge can make an output vanish, and its tolerance with it."""
        ordinary = (run for run in self.report.input_sets if run.edge is None)
        others = (other for run in ordinary for other in run.outputs if other.name == output.name)
        allowed = min((other.tolerance.absolute for other in others if other.tolerance), default=0)
        if output.errors is None or output.errors.nonfinite_mismatches:
            return False
        return (output.errors.max_absolute or 0) <= allowed


def set_aside(result: InputSetResult, reason: str) -> None:
    """Count an edge set neither for the bundle nor against it."""
    result.set_aside, result.error = reason, None
    for output in result.outputs:
        if output.verdict == "mismatch":
            output.verdict = "inconclusive"


def _add_distances(output: OutputResult, bound: Bound) -> None:
    output.unrounded = bound.unrounded
    if math.isfinite(bound.distance):
        output.distance = bound.distance
    if bound.is_measured and math.isfinite(bound.allowed.distance):
        noise = output.reference_noise or Noise(max_absolute=0, exceeds_tolerance=False)
        noise.distance = bound.allowed.distance
        noise.max_absolute = max(noise.max_absolute or 0, bound.allowed.largest)
        noise.exceeds_tolerance |= bound.is_near and not bound.is_explained
        output.reference_noise = noise
