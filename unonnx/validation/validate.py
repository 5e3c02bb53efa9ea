"""Validation from start to end."""

import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import onnxruntime

from unonnx.report import InputSetResult, Latency, Report
from unonnx.validation import NotRun
from unonnx.validation.compare import compare_output
from unonnx.validation.input_sets import InputSet, check_pins, generated_sets, given_sets
from unonnx.validation.noise import measure_noise, nudged_runs
from unonnx.validation.reference import Reference, ReferenceFailed, load_optimized, load_reference
from unonnx.validation.running import BundleFailed, Run, Runner
from unonnx.validation.running.burn import BurnRunner
from unonnx.validation.running.pytorch import TorchProcess, TorchRunner
from unonnx.validation.signature import read_signature
from unonnx.validation.tensors import Tensors, type_of
from unonnx.validation.verdict import decide

_TIMING_SECONDS = 1.0
_TIMING_RUNS = 5


def validate(
    model: Path,
    bundle: Path,
    report: Report,
    inputs: Sequence[Path] = (),
    on_stage: Callable[[str], None] = lambda stage: None,
    torch: TorchProcess | None = None,
) -> Report:
    """Run the bundle against the model, and return its report with the outcome filled in.

    A caller with several PyTorch bundles to check can lend one `torch` process for all.
    """
    report = report.model_copy(deep=True, update={"next_step": None})
    with ExitStack() as resources:
        scratch = Path(resources.enter_context(tempfile.TemporaryDirectory()))
        try:
            signature = read_signature(model)
            report.is_random = signature.is_random
            check_pins(report.options.dims, signature)
            runner: Runner
            if report.target == "pytorch":
                # Started now, so that it imports torch while the reference runs.
                torch = torch or resources.enter_context(TorchProcess())
                runner = TorchRunner(
                    torch, bundle, report.options.device, signature.outputs, scratch
                )
            else:
                runner = BurnRunner(bundle, report.options, scratch, on_stage)
            reference = load_reference(model)
            report.reference = reference.name
            report.versions["onnxruntime"] = onnxruntime.__version__
            if inputs:
                sets = given_sets(inputs, signature, reference)
            else:
                sets = generated_sets(signature, report.options.dims, reference)
            try:
                _check(model, bundle, report, sets, reference, runner, on_stage)
            finally:
                report.versions |= runner.versions
                report.notes = list(dict.fromkeys(report.notes + runner.notes))
        except NotRun as error:
            report.verdict, report.reason = "not_run", str(error)
        except BundleFailed as error:
            report.verdict, report.reason = "mismatch", str(error)
    return report


def _check(
    model: Path,
    bundle: Path,
    report: Report,
    sets: Sequence[InputSet],
    reference: Reference,
    runner: Runner,
    on_stage: Callable[[str], None],
) -> None:
    if report.target == "pytorch":
        on_stage("run")
    runner.load()
    on_stage("run")
    runs = [runner.run(input_set.inputs) for input_set in sets]
    report.device = ", ".join(dict.fromkeys(run.device for run in runs))

    on_stage("compare")
    optimized = load_optimized(model)
    doubtful = []
    for input_set, run in zip(sets, runs, strict=True):
        result = _compare_outputs(input_set, run, report)
        report.input_sets.append(result)
        variants, result.latency.onnxruntime = _timed(optimized, input_set.inputs)
        differs = any(output.verdict == "mismatch" for output in result.outputs)
        if differs and not report.is_random:
            variants += nudged_runs(reference.run, input_set.inputs, pairs=1)
            for output in result.outputs:
                output.reference_noise = measure_noise(
                    input_set.expected[output.name],
                    [variant[output.name] for variant in variants],
                    report,
                )
        if differs or run.error or report.is_random or report.options.layers:
            doubtful.append((input_set, run, result))
    del optimized

    if doubtful:
        on_stage("layers")
        # Imported late, since it loads the compiler and most runs never get here.
        from unonnx.validation.layers.examiner import Examiner

        examiner = Examiner(model, bundle, report, reference, runner)
        for case in doubtful:
            examiner.examine(*case)
        examiner.check_draws(sets)
    report.verdict, report.reason = decide(report.input_sets, report.draws)
    _add_cost_of_half_precision(report)
    if report.verdict == "match":
        by_layer = any(result.method == "layer_by_layer" for result in report.input_sets)
        report.method = "layer_by_layer" if by_layer else "end_to_end"


def _add_cost_of_half_precision(report: Report) -> None:
    outputs = (output for result in report.input_sets for output in result.outputs)
    errors = [output.errors for output in outputs if output.errors]
    if (half := report.half_precision) and errors:
        half.max_absolute = max(error.max_absolute or 0 for error in errors)
        half.rms_relative = max(error.rms_relative or 0 for error in errors)
        report.notes.append(
            f"Float16 weights save {half.bytes_saved:,} bytes. With them an output is off by at "
            f"most {half.max_absolute:.2g}, and by {half.rms_relative:.2g} of its size (RMS)."
        )


def _compare_outputs(input_set: InputSet, run: Run, report: Report) -> InputSetResult:
    result = InputSetResult(
        name=input_set.name,
        seed=input_set.seed,
        inputs={name: type_of(array) for name, array in input_set.inputs.items()},
        error=run.error,
        latency=Latency(bundle=run.seconds),
    )
    if run.outputs is not None:
        result.outputs = [
            compare_output(name, value, run.outputs.get(name), report)
            for name, value in input_set.expected.items()
        ]
    return result


def _timed(session: Reference | None, inputs: Tensors) -> tuple[list[Tensors], float | None]:
    """The session's outputs, if it gives any, and the seconds that its quickest run took."""
    outputs: list[Tensors] = []
    times: list[float] = []
    with suppress(ReferenceFailed):
        while session and len(times) < _TIMING_RUNS and sum(times) < _TIMING_SECONDS:
            start = time.perf_counter()
            outputs = [session.run(inputs)]
            times.append(time.perf_counter() - start)
    return outputs, min(times, default=None)
