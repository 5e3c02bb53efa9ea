"""Settles the runs whose outputs alone don't prove the bundle right."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from unonnx.report import Divergence, InputSetResult, Outcome, Place, Report
from unonnx.validation.compare import compare
from unonnx.validation.input_sets import InputSet
from unonnx.validation.layers.draws import check_uniformity
from unonnx.validation.layers.journal import Journal, read_journal
from unonnx.validation.layers.probed import ProbedSource
from unonnx.validation.layers.replay import Original, Replay, Step
from unonnx.validation.reference import Reference
from unonnx.validation.running import BundleFailed, Run, Runner
from unonnx.validation.tensors import Array, Tensors

_WANTED_DRAWS = 2000
_MAX_EXTRA_RUNS = 32


@dataclass(frozen=True)
class _Finding:
    verdict: Outcome
    reason: str


class Examiner:
    """Revises results in place, and adds the divergence and the draws to the report."""

    def __init__(
        self, model: Path, bundle: Path, report: Report, reference: Reference, runner: Runner
    ) -> None:
        self._report, self._runner = report, runner
        proto = onnx.load(model, format="protobuf", load_external_data=False)
        self._original = Original(proto, model.parent, reference)
        self._source = ProbedSource(model, bundle, report)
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

    def draw_more(self, input_set: InputSet) -> None:
        """Run again, for the nodes that make too few draws at a time to test them."""
        for _ in range(_MAX_EXTRA_RUNS):
            before = self._draw_counts()
            with_few = [key for key, count in before.items() if 0 < count < _WANTED_DRAWS]
            if not with_few:
                break
            with self._recorded(input_set, Run()) as (_, journal):
                self._keep_draws(self._replay(input_set, journal, draws_only=True))
            if all(self._draw_counts()[key] == before[key] for key in with_few):
                break

    def check_draws(self) -> None:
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

    def _replay(self, input_set: InputSet, journal: Journal, *, draws_only: bool) -> Replay:
        replay = Replay(self._original, self._source, journal)
        replay.follow(input_set.inputs, draws_only=draws_only)
        return replay

    def _draw_counts(self) -> dict[tuple[str, str], int]:
        return {key: sum(map(len, values)) for key, values in self._quantiles.items()}

    def _keep_draws(self, replay: Replay) -> None:
        self._draw_places |= replay.draw_places
        for key, values in replay.quantiles.items():
            self._quantiles[key] += values

    def _share_draws(
        self, input_set: InputSet, journal: Journal, outputs: Tensors, result: InputSetResult
    ) -> None:
        replay = self._replay(input_set, journal, draws_only=True)
        expected = replay.outputs()
        if expected is not None and all(step.result.verdict == "match" for step in replay.steps):
            self._keep_draws(replay)
            rtol, atol = self._report.options.rtol, self._report.options.atol
            result.outputs = [
                compare(name, value, outputs.get(name), rtol, atol)
                for name, value in expected.items()
            ]
        else:
            # An agreement between different draws is chance, so the layers must decide.
            for output in result.outputs:
                output.verdict, output.reason = "mismatch", output.reason or "depends on draws"

    def _check_layers(
        self, input_set: InputSet, journal: Journal, outputs: Tensors | None, result: InputSetResult
    ) -> None:
        replay = self._replay(input_set, journal, draws_only=False)
        is_complete = outputs is not None and outputs.keys() >= input_set.expected.keys()
        if outputs is not None and is_complete:
            replay.check_outputs(outputs)
        result.layers = [step.result for step in replay.steps]
        # Draws that were shared already aren't counted twice.
        if not replay.quantiles.keys() <= self._quantiles.keys():
            self._keep_draws(replay)
        differing = [output for output in result.outputs if output.verdict == "mismatch"]
        if not differing and result.error is None:
            return

        wrong = [step for step in replay.steps if step.result.verdict == "mismatch"]
        first = next((step for step in wrong if not step.is_within_tolerance), None)
        if not first and (crash := self._source.crash_site(journal)):
            self._blame(crash[0], result.name, "fails to run", [crash[0].node], crash[1].fusions)
        elif step := first or max(wrong, key=_error_of, default=None):
            reason = step.result.reason or ""
            self._blame(step.result, result.name, reason, step.covered_nodes, step.fusions)
        elif is_complete and result.error is None:
            finding = self._without_a_wrong_layer(replay, result)
            if finding.verdict == "match":
                result.method = "layer_by_layer"
            for output in differing:
                output.verdict = finding.verdict
                output.reason = f"{output.reason}, {finding.reason}"
                assert outputs is not None
                if finding.verdict == "match" and not np.isfinite(outputs[output.name]).any():
                    output.verdict, output.reason = "inconclusive", "has no finite value"
            if finding.verdict == "mismatch":
                place = replay.place_of_output(differing[0].name)
                self._blame(place, result.name, "is where rounding errors exceed your tolerance")

    def _without_a_wrong_layer(self, replay: Replay, result: InputSetResult) -> _Finding:
        if replay.failure is not None:
            return _Finding("inconclusive", f"and the layers can't be checked: {replay.failure}")
        for step in replay.steps:
            if step.result.verdict == "inconclusive":
                reason = f"but the value of node {step.result.node!r} {step.result.reason}"
                return _Finding("inconclusive", reason)
        options = self._report.options
        if options.rtol is None and options.atol is None:
            return _Finding("match", "but no layer adds more error than rounding does")
        # A tolerance that the user chose is a demand on the outputs.
        noises = (out.reference_noise for out in result.outputs if out.verdict == "mismatch")
        if all(noise and noise.exceeds_tolerance for noise in noises):
            return _Finding("inconclusive", "but the reference misses your tolerance itself")
        return _Finding("mismatch", "through rounding alone")

    def _blame(
        self,
        place: Place,
        input_set: str,
        reason: str,
        covered_nodes: list[str] | None = None,
        fusions: list[str] | tuple[str, ...] = (),
    ) -> None:
        self._report.divergence = self._report.divergence or Divergence(
            **place.model_dump(include=set(Place.model_fields)),
            input_set=input_set,
            reason=reason,
            covered_nodes=covered_nodes or [place.node],
            fusions=list(dict.fromkeys(fusions)),
        )


def differs(result: InputSetResult) -> bool:
    return any(output.verdict == "mismatch" for output in result.outputs)


def _error_of(step: Step) -> float:
    return step.result.rms_relative or 0
