"""Settles the runs whose outputs alone don't prove the bundle right."""

import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx

from unonnx.report import Divergence, InputSetResult, Place, Report
from unonnx.validation.compare import compare_output, differs
from unonnx.validation.input_sets import InputSet
from unonnx.validation.layers.containers import with_tensors_only
from unonnx.validation.layers.draws import check_uniformity
from unonnx.validation.layers.journal import Journal, read_journal
from unonnx.validation.layers.probed import ProbedSource
from unonnx.validation.layers.replay import Original, Replay, Taking
from unonnx.validation.layers.settling import Settlement, set_aside
from unonnx.validation.reference import Reference
from unonnx.validation.running import BundleFailed, Run, Runner
from unonnx.validation.tensors import Array, Tensors

_WANTED_DRAWS = 500
_MAX_EXTRA_RUNS = 64
_PROBED_SLOWDOWN = 10
_RAISES = re.compile(r"\b(raise|assert)\s|\b(assert\w*|panic)!")


class Examiner:
    """Revises results in place, and adds the divergence and the draws to the report."""

    def __init__(
        self,
        model: Path,
        bundle: Path,
        report: Report,
        reference: Reference,
        runner: Runner,
        deadline: float,
    ) -> None:
        self._report, self._runner, self._deadline = report, runner, deadline
        self._file = bundle / report.options.source_file(report.target)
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
                self._check_layers(input_set, journal, outputs, result, delivered.line)

    def check_draws(self, sets: Sequence[InputSet]) -> None:
        """Nodes that make few draws at a time get more runs first."""
        for _ in range(_MAX_EXTRA_RUNS // max(len(sets), 1)):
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
                run = self._runner.run(
                    input_set.inputs, _PROBED_SLOWDOWN * self._deadline, Path(folder)
                )
                if run.error is None or delivered.error is not None:
                    yield run, read_journal(Path(folder))
                    return
                self._report.notes.append(f"A run with probes failed. {run.error}")
            yield delivered, Journal()

    def _replay(self, input_set: InputSet, journal: Journal, taking: Taking) -> Replay:
        edge = input_set.edge if taking == "everything" else None
        model = with_tensors_only(self._original.model, input_set.inputs, input_set.expected)
        original = replace(self._original, model=model)
        replay = Replay(original, self._source, journal, taking, self._is_half, edge)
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
        self,
        input_set: InputSet,
        journal: Journal,
        outputs: Tensors | None,
        result: InputSetResult,
        error_line: int | None,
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
        if replay.undefined:
            set_aside(result, replay.undefined)
        elif not self._blame_a_step(replay, journal, result.name, error_line) and outputs:
            own_run = partial(self._replay, input_set, journal, "draws")
            settlement = Settlement(
                self._report, result, input_set.expected, outputs, replay, own_run
            )
            if blame := settlement.settle():
                self._blame(blame[0], result.name, blame[1])

    def _may_be_right(self, result: InputSetResult) -> bool:
        # An edge set can be too small to show noise that the model has.
        runs = self._report.input_sets if result.edge else [result]
        noises = (output.reference_noise for run in runs for output in run.outputs)
        return bool(self._report.is_random) or any(n and n.exceeds_tolerance for n in noises)

    def _blame_a_step(
        self, replay: Replay, journal: Journal, input_set: str, error_line: int | None
    ) -> bool:
        wrong = replay.wrong_steps
        first = next((step for step in wrong if not step.is_within_tolerance), None)
        crash = self._source.crash_site(journal)
        if not first and error_line and (not crash or self._raises_at(error_line)):
            self._blame(self._source.place_at(error_line), input_set, "raises an error")
            return True
        if not first and crash:
            place, probe = crash
            self._blame(place, input_set, "fails to run", (), probe.fusions)
            return True
        if step := first or max(wrong, key=lambda s: s.result.rms_relative or 0, default=None):
            reason = step.result.reason or ""
            self._blame(step.result, input_set, reason, step.covered_nodes, step.fusions)
        return step is not None

    def _raises_at(self, line: int) -> bool:
        lines = self._file.read_text(encoding="utf-8", errors="replace").split("\n")
        return any(map(_RAISES.search, lines[line - 1 : line]))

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
