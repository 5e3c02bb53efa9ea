"""Validation from start to end."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from unonnx.locations import find_location, location_fault
from unonnx.processes.failures import HostFailed
from unonnx.report import InputSetResult, Latency, NextStep, Report
from unonnx.sources.external_data import locations_in
from unonnx.validation.classical.strings import numeric_form
from unonnx.validation.compare import compare_output, differs
from unonnx.validation.deadlines import Deadlines
from unonnx.validation.declining import declined_condition, is_as_generated
from unonnx.validation.dequantized import add_distance
from unonnx.validation.edges.batches import excuse_amplified, joined
from unonnx.validation.errors import NotRun, OutOfTime
from unonnx.validation.helpers import Helpers
from unonnx.validation.input_sets import InputSet, check_pins
from unonnx.validation.noise import measure_noise, nudged_runs
from unonnx.validation.open_inputs import completed
from unonnx.validation.planning import Plan, plan_sets
from unonnx.validation.reference import Reference, ReferenceFailed, load_reference
from unonnx.validation.running import BundleFailed, Run, Runner
from unonnx.validation.running.burn import BurnRunner
from unonnx.validation.running.pytorch import TorchRunner
from unonnx.validation.shapes import shapes_of
from unonnx.validation.signature import Signature, read_signature
from unonnx.validation.tensors import Tensors, type_of
from unonnx.validation.unordered import in_order
from unonnx.validation.verdict import conclude, proving_runs

_TIMING_SECONDS = 1.0
_TIMING_RUNS = 5

Case = tuple[InputSet, Run, InputSetResult]


def validate(
    model: Path,
    bundle: Path,
    report: Report,
    helpers: Helpers,
    inputs: Sequence[Path] = (),
    on_stage: Callable[[str], None] = lambda stage: None,
    quantized: Path | None = None,
    examples: Sequence[Path] = (),
) -> Report:
    """Run the bundle against the model, and return its report with the outcome filled in.

    `quantized` is the file that the model is the float form of. It has no say in the verdict.
    A fault of the machine is raised, as HostFailed or as whatever a library makes of it.
    """
    report = report.model_copy(deep=True)
    options, deadlines = report.options, Deadlines(report.options.run_timeout)
    with tempfile.TemporaryDirectory() as folder:
        try:
            _check_locations(model)
            numeric = numeric_form(model, Path(folder) / "numeric")
            signature = numeric.with_words(read_signature(model := numeric.file))
            signature = completed(signature, model, options, to_generate=not inputs)
            numeric.check_constants(bundle / options.source_file(report.target))
            report.is_random = signature.is_random
            check_pins(options.dims, signature)
            runner: Runner
            if report.target == "pytorch":
                runner = TorchRunner(
                    helpers.torch,
                    bundle / options.source_file("pytorch"),
                    options.device,
                    signature.outputs,
                    Path(folder),
                    deadlines,
                    signature.ports,
                )
            else:
                runner = BurnRunner(bundle, options, Path(folder), on_stage)
            # Threads share out a forest's trees, and the order of its sum decides tied votes.
            threads = 1 if signature.pipeline and signature.pipeline.has_forest else 0
            reference = load_reference(
                model, helpers.reference, deadlines, numeric.original, threads
            )
            report.reference = reference.name
            report.versions["onnxruntime"] = reference.onnxruntime_version
            batch, decoder = report.batch, report.decoder
            plan = plan_sets(
                model, signature, inputs, options.dims, reference, batch, examples, decoder
            )
            check = _Check(model, bundle, report, signature, reference, runner, deadlines, on_stage)
            try:
                cases = check.run(plan)
                if quantized:
                    runs = [(s.inputs, r.outputs) for s, r, _ in cases if r.outputs and not s.edge]
                    add_distance(report, quantized, runs, helpers.reference, deadlines)
            finally:
                report.versions |= runner.versions
                report.notes = list(dict.fromkeys(report.notes + plan.notes + runner.notes))
        except NotRun as error:
            report.verdict, report.reason, report.next_step = "not_run", str(error), error.next_step
            # What was found until then is unexamined, and would read as a mismatch.
            report.input_sets, report.draws, report.divergence = [], [], None
        except BundleFailed as error:
            report.verdict, report.reason = "mismatch", str(error)
            report.next_step = NextStep(
                action="fix_source", file=options.source_file(report.target)
            )
    return report


def _check_locations(model: Path) -> None:
    """A bundle may be validated against a file that the compiler hasn't checked."""
    for location in sorted(find_location(model.parent, name) for name in locations_in(model)):
        if fault := location_fault(model, location):
            raise NotRun(f"The external data file {location[:100]!r} {fault}.", "check_yourself")


@dataclass(frozen=True)
class _Check:
    model: Path
    bundle: Path
    report: Report
    signature: Signature
    reference: Reference
    runner: Runner
    deadlines: Deadlines
    on_stage: Callable[[str], None]

    def run(self, plan: Plan) -> list[Case]:
        report = self.report
        if report.target == "pytorch":
            self.on_stage("run")
        self.runner.load()
        self.on_stage("run")
        deadline = self.deadlines.bundle(max(each.seconds for each in plan.sets))
        runs = list(self._runs(plan.sets, deadline))
        report.device = ", ".join(dict.fromkeys(run.device for run in runs))
        steps = self._decode(plan.decoding.steps) if plan.decoding else None

        self.on_stage("compare")
        cases = list(map(self._compare, plan.sets, runs))
        batch = next((case for case in cases if case[0].samples), None)
        if batch:
            batch, alone = self._take_apart(batch, deadline)
            cases = [case for case in cases if not case[0].samples] + alone
        report.input_sets = [result for _, _, result in (*cases, *filter(None, [batch]))]
        self._measure_reference([case for case in cases if not case[0].edge or differs(case[2])])
        if doubtful := [case for case in cases if self._is_doubtful(case[2])]:
            self.on_stage("layers")
            # Imported late, since it loads the compiler and most runs never get here.
            from unonnx.validation.layers.examiner import Examiner

            examiner = Examiner(
                self.model, self.bundle, report, self.reference, self.runner, deadline
            )
            for case in doubtful:
                # Once a fault has its place, further edges would only take time.
                if case[0].edge is None or report.divergence is None:
                    examiner.examine(*case)
            examiner.check_draws([s for s, run, _ in cases if run.outputs and s.edge is None])
        if batch:
            excuse_amplified(batch[2], [result for _, _, result in cases])
        if plan.decoding and steps:
            plan.decoding.settle(steps[2], steps[1].outputs or {}, report)
            report.input_sets.append(steps[2])
        report.coverage = plan.coverage(s for s, _, result in cases if proving_runs([result]))
        conclude(report, is_as_generated(self.bundle, report))
        _add_cost_of_half_precision(report)
        return cases

    def _decode(self, steps: InputSet) -> Case:
        run = self.runner.decode(steps.inputs, self.deadlines.bundle(steps.seconds))
        return self._compare(steps, run)

    def _runs(self, sets: Sequence[InputSet], deadline: float) -> Iterator[Run]:
        """A bundle that fails on an ordinary set isn't run on the edges."""
        has_failed = False
        for input_set in sets:
            if has_failed and input_set.edge:
                return
            yield (run := self.runner.run(input_set.inputs, deadline, timed=not input_set.edge))
            if run.error and not input_set.edge:
                has_failed |= declined_condition(run.error, self.report) is None

    def _compare(self, input_set: InputSet, run: Run) -> Case:
        result = InputSetResult(
            name=input_set.name,
            seed=input_set.seed,
            edge=input_set.edge,
            inputs={name: type_of(array) for name, array in input_set.inputs.items()},
            latency=Latency(bundle=None if input_set.edge else run.seconds),
        )
        if run.outputs is None:
            result.declined = declined_condition(run.error or "", self.report)
            result.error = run.error if result.declined is None else None
            return input_set, run, result
        expected = in_order(input_set.expected, self.signature.unordered)
        actual = in_order(run.outputs, self.signature.unordered)
        if extra := next((name for name in actual if name not in expected), None):
            result.error = f"It gives {extra!r}, which the original doesn't."
            return input_set, replace(run, outputs=None, error=result.error), result
        result.outputs = [
            compare_output(name, value, actual.get(name), self.report)
            for name, value in expected.items()
        ]
        if input_set.stored and not self.report.options.dequantize:
            stored = in_order(input_set.expected | input_set.stored, self.signature.unordered)
            result.stored = [
                compare_output(name, stored[name], actual.get(name), self.report)
                for name in input_set.stored
            ]
        return replace(input_set, expected=expected), replace(run, outputs=actual), result

    def _take_apart(self, batch: Case, deadline: float) -> tuple[Case, list[Case]]:
        """A batch that differs is held to the bundle's own results for its samples alone.

        Those become sets of their own, since only a single sample can be followed by layers.
        """
        input_set, run, result = batch
        if not differs(result) or self.report.batch is None:
            return batch, []
        alone = [
            replace(sample, name=f"sample {number} of the batch", edge="batch")
            for number, sample in enumerate(input_set.samples, 1)
        ]
        runs = [self.runner.run(each.inputs, deadline, timed=False) for each in alone]
        outputs = [each.outputs for each in runs if each.outputs is not None]
        if len(outputs) == len(runs) and len({str(shapes_of(each)) for each in outputs}) == 1:
            with suppress(ValueError):  # An edit has taken an axis away.
                own = replace(input_set, expected=joined(outputs, self.report.batch.outputs))
                batch = self._compare(own, run)
        return batch, list(map(self._compare, alone[1:], runs[1:]))

    def _measure_reference(self, cases: Sequence[Case]) -> None:
        """Its speed, and for outputs that differ, how far it moves against itself."""
        timed: list[tuple[list[Tensors], float | None]] = [([], None) for _ in cases]
        try:
            with suppress(ReferenceFailed, OutOfTime):
                optimized = self.reference.optimized()
                timed = [_timed(optimized, input_set) for input_set, _, _ in cases]
        except HostFailed as failure:
            if failure.fault.cause != "out_of_memory":  # A verdict needs no second copy.
                raise
        for (input_set, _, result), (variants, seconds) in zip(cases, timed, strict=True):
            result.latency.onnxruntime = seconds
            if differs(result) and not self.report.is_random:
                variants += nudged_runs(self.reference.run, input_set.inputs, pairs=1)
                variants = [in_order(each, self.signature.unordered) for each in variants]
                for output in result.outputs:
                    values = [each[output.name] for each in variants if output.name in each]
                    expected = input_set.expected[output.name]
                    output.reference_noise = measure_noise(expected, values, self.report)

    def _is_doubtful(self, result: InputSetResult) -> bool:
        wants_layers = self.report.options.layers and result.edge is None
        return result.declined is None and bool(
            differs(result) or result.error or self.report.is_random or wants_layers
        )


def _add_cost_of_half_precision(report: Report) -> None:
    outputs = (output for run in report.input_sets if run.edge is None for output in run.outputs)
    errors = [output.errors for output in outputs if output.errors]
    if (half := report.half_precision) and errors:
        half.max_absolute = max(error.max_absolute or 0 for error in errors)
        half.rms_relative = max(error.rms_relative or 0 for error in errors)
        report.notes.append(
            f"Float16 weights save {half.bytes_saved:,} bytes. With them an output is off by at "
            f"most {half.max_absolute:.2g}, and by {half.rms_relative:.2g} of its size (RMS)."
        )


def _timed(session: Reference, input_set: InputSet) -> tuple[list[Tensors], float | None]:
    """The session's outputs, if it gives any, and the seconds that its quickest run took."""
    outputs: list[Tensors] = []
    times: list[float] = []
    with suppress(ReferenceFailed):
        while len(times) < _TIMING_RUNS and sum(times) < _TIMING_SECONDS:
            outputs = [session.run(input_set.inputs)]
            if input_set.edge:
                break
            times.append(session.seconds)
    return outputs, min(times, default=None)
