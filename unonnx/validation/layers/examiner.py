"""Settles the runs whose outputs alone don't prove the bundle right."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from unonnx.report import Divergence, InputSetResult, Outcome, Place, Report
from unonnx.validation.compare import compare_output
from unonnx.validation.input_sets import InputSet
from unonnx.validation.layers.draws import check_uniformity
from unonnx.validation.layers.journal import Journal, read_journal
from unonnx.validation.layers.probed import ProbedSource
from unonnx.validation.layers.replay import Original, Replay, Taking
from unonnx.validation.reference import Reference
from unonnx.validation.running import BundleFailed, Run, Runner
from unonnx.validation.tensors import Array, Tensors

_WANTED_DRAWS = 500
_MAX_EXTRA_RUNS = 64
# An RMS relative error as large as what float16's tolerance allows one element.
_MOST_HALF_PRECISION_COST = 2**-7


@dataclass(frozen=True)
class _Finding:
    verdict: Outcome
    reason: str
    place: Place | None = None
    reason_at_place: str = "is where rounding errors exceed the tolerance"


class Examiner:
    """Revises results in place, and adds the divergence and the draws to the report."""

    def __init__(
        self, model: Path, bundle: Path, report: Report, reference: Reference, runner: Runner
    ) -> None:
        self._report, self._runner = report, runner
        self._is_half = report.half_precision is not None
        proto = onnx.load(model, format="protobuf", load_external_data=False)
        self._original = Original(proto, model.parent, reference)
        self._source = ProbedSource(model, bundle, report)
        report.notes += self._source.notes
        self._quantiles: dict[tuple[str, str], list[Array]] = defaultdict(list)
        self._draw_places: dict[str, Place] = {}
        self._has_probes = False
        if self._source.text is not None:
            try:
                runner.load(self._source.text)
                self._has_probes = True
            except BundleFailed as error:
                report.notes.append(
                    f"The source can't be probed, so it counts as one layer. {error}"
                )

    def examine(self, input_set: InputSet, delivered: Run, result: InputSetResult) -> None:
        with self._recorded(input_set, delivered) as (run, journal):
            # Without draws the last check is on the delivered files' outputs, not the copy's.
            outputs = run.outputs if self._report.is_random else delivered.outputs
            if self._report.is_random and outputs is not None and result.error is None:
                self._share_draws(input_set, journal, outputs, result)
            if result.error or self._report.options.layers or differs(result):
                self._check_layers(input_set, journal, outputs, result)

    def check_draws(self, sets: Sequence[InputSet]) -> None:
        """Nodes that make few draws at a time get more runs first."""
        for _ in range(_MAX_EXTRA_RUNS // len(sets)):
            scarce = self._scarce_draws()
            for input_set in sets if scarce else ():
                with self._recorded(input_set, Run()) as (_, journal):
                    self._keep_draws(self._replay(input_set, journal, "draws"))
            if self._scarce_draws() == scarce:
                break
        for (node, operator), values in self._quantiles.items():
            if result := check_uniformity(node, operator, np.concatenate(values)):
                self._report.draws.append(result)
                if result.verdict == "mismatch":
                    self._blame(self._draw_places[node], "", "draws from another distribution")

    @contextmanager
    def _recorded(self, input_set: InputSet, delivered: Run) -> Iterator[tuple[Run, Journal]]:
        with tempfile.TemporaryDirectory() as folder:
            if self._has_probes:
                run = self._runner.run(input_set.inputs, Path(folder))
                if run.error is None or delivered.error is not None:
                    yield run, read_journal(Path(folder))
                    return
                self._report.notes.append(f"A run with probes failed. {run.error}")
            yield delivered, Journal()

    def _replay(self, input_set: InputSet, journal: Journal, taking: Taking) -> Replay:
        replay = Replay(self._original, self._source, journal, taking, self._is_half)
        replay.follow(input_set.inputs)
        return replay

    def _scarce_draws(self) -> dict[tuple[str, str], int]:
        counts = {key: sum(map(len, values)) for key, values in self._quantiles.items()}
        return {key: count for key, count in counts.items() if 0 < count < _WANTED_DRAWS}

    def _keep_draws(self, replay: Replay) -> None:
        self._draw_places |= replay.draw_places
        for key, values in replay.quantiles.items():
            self._quantiles[key] += values

    def _share_draws(
        self, input_set: InputSet, journal: Journal, outputs: Tensors, result: InputSetResult
    ) -> None:
        replay = self._replay(input_set, journal, "draws")
        expected = replay.outputs()
        if expected is not None and all(step.result.verdict == "match" for step in replay.steps):
            self._keep_draws(replay)
            result.outputs = [
                compare_output(name, value, outputs.get(name), self._report)
                for name, value in expected.items()
            ]
        else:
            # An agreement between different draws is chance, so the layers must decide.
            for output in result.outputs:
                output.verdict, output.reason = "mismatch", output.reason or "depends on draws"

    def _check_layers(
        self, input_set: InputSet, journal: Journal, outputs: Tensors | None, result: InputSetResult
    ) -> None:
        if outputs is not None and not outputs.keys() >= input_set.expected.keys():
            outputs = None
        replay = self._replay(input_set, journal, "everything")
        replay.check_outputs(outputs or {})
        if outputs and replay.wrong_steps and self._may_be_right(result):
            # An edit can change a value and undo that later, as moving a factor does.
            second = self._replay(input_set, journal, "what matches")
            second.check_outputs(outputs)
            if not second.failure and all(s.result.verdict == "match" for s in second.steps):
                replay = second
        result.layers = [step.result for step in replay.steps]
        # Draws that were shared already aren't counted twice.
        if not replay.quantiles.keys() <= self._quantiles.keys():
            self._keep_draws(replay)
        if not differs(result) and result.error is None:
            return
        if not self._blame_a_step(replay, journal, result.name) and outputs and not result.error:
            self._revise_outputs(replay, outputs, result)

    def _may_be_right(self, result: InputSetResult) -> bool:
        noises = (output.reference_noise for output in result.outputs)
        return bool(self._report.is_random) or any(n and n.exceeds_tolerance for n in noises)

    def _blame_a_step(self, replay: Replay, journal: Journal, input_set: str) -> bool:
        wrong = replay.wrong_steps
        first = next((step for step in wrong if not step.is_within_tolerance), None)
        if not first and (crash := self._source.crash_site(journal)):
            place, probe = crash
            self._blame(place, input_set, "fails to run", (), probe.fusions)
            return True
        if step := first or max(wrong, key=lambda s: s.result.rms_relative or 0, default=None):
            reason = step.result.reason or ""
            self._blame(step.result, input_set, reason, step.covered_nodes, step.fusions)
        return step is not None

    def _revise_outputs(self, replay: Replay, outputs: Tensors, result: InputSetResult) -> None:
        finding = self._without_a_wrong_layer(replay, result)
        differing = [output for output in result.outputs if output.verdict == "mismatch"]
        if finding.verdict == "match":
            result.method = "layer_by_layer"
        elif finding.verdict == "mismatch":
            place = finding.place or replay.place_of_output(differing[0].name)
            self._blame(place, result.name, finding.reason_at_place)
        for output in differing:
            output.verdict, output.reason = finding.verdict, f"{output.reason}, {finding.reason}"
            if finding.verdict == "match" and not np.isfinite(outputs[output.name]).any():
                output.verdict, output.reason = "inconclusive", "has no finite value"

    def _without_a_wrong_layer(self, replay: Replay, result: InputSetResult) -> _Finding:
        for output in result.outputs:
            # However rounding led there, a bundle that gives NaN for numbers is of no use.
            if output.actual_nonfinite and not output.expected_nonfinite:
                place = replay.first_nan.result if replay.first_nan else None
                reason = "is where rounding errors turn into NaN or Inf"
                return _Finding("mismatch", "as a result of rounding", place, reason)
            if output.errors and output.errors.nonfinite_mismatches:
                return _Finding("inconclusive", "and the reference gives NaN or Inf itself")
        if replay.failure is not None:
            return _Finding("inconclusive", f"and the layers can't be checked: {replay.failure}")
        for step in replay.steps:
            if step.result.verdict == "inconclusive":
                reason = f"but the value of node {step.result.node!r} {step.result.reason}"
                return _Finding("inconclusive", reason)
        options = self._report.options
        if options.rtol is None and options.atol is None and not self._costs_too_much(result):
            return _Finding("match", "but no layer adds more error than rounding does")
        # A tolerance that the user chose is a demand on the outputs.
        noises = (out.reference_noise for out in result.outputs if out.verdict == "mismatch")
        if all(noise and noise.exceeds_tolerance for noise in noises):
            return _Finding("inconclusive", "but the reference misses that tolerance itself")
        cause = "the rounding of its weights to float16" if self._is_half else "rounding alone"
        return _Finding("mismatch", f"through {cause}")

    def _costs_too_much(self, result: InputSetResult) -> bool:
        """The original doesn't round its weights, so what a model makes of that has a limit."""
        errors = [output.errors for output in result.outputs if output.verdict == "mismatch"]
        return self._is_half and any(
            error is None or (error.rms_relative or 0) > _MOST_HALF_PRECISION_COST
            for error in errors
        )

    def _blame(
        self,
        place: Place,
        input_set: str,
        reason: str,
        covered_nodes: Sequence[str] = (),
        fusions: Sequence[str] = (),
    ) -> None:
        self._report.divergence = self._report.divergence or Divergence(
            **place.model_dump(include=set(Place.model_fields)),
            input_set=input_set,
            reason=reason,
            covered_nodes=list(covered_nodes) or [place.node],
            fusions=list(dict.fromkeys(fusions)),
        )


def differs(result: InputSetResult) -> bool:
    return any(output.verdict == "mismatch" for output in result.outputs)
