"""Validation from start to end."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import onnxruntime

from unonnx.report import InputSetResult, Report
from unonnx.validation import NotRun
from unonnx.validation.compare import compare
from unonnx.validation.input_sets import InputSet, check_pins, generated_sets, given_sets
from unonnx.validation.reference import load_reference
from unonnx.validation.runners import BundleFailed, run_burn, run_pytorch
from unonnx.validation.signature import Signature, read_signature
from unonnx.validation.tensors import Tensors, type_of
from unonnx.validation.verdict import decide


def validate(
    model: Path,
    bundle: Path,
    report: Report,
    inputs: Sequence[Path] = (),
    on_stage: Callable[[str], None] = lambda stage: None,
) -> Report:
    """Run the bundle against the model, and return its report with the outcome filled in."""
    report = report.model_copy(deep=True)
    try:
        signature = read_signature(model)
        if report.is_random is None:
            report.is_random = signature.is_random
        sets = _run_reference(model, signature, inputs, report)
        outputs = _run_bundle(bundle, signature, sets, report, on_stage)
    except NotRun as error:
        report.verdict, report.reason = "not_run", str(error)
    except BundleFailed as error:
        report.verdict, report.reason = "mismatch", str(error)
    else:
        on_stage("compare")
        report.input_sets = [_judge(*run) for run in zip(sets, outputs, strict=True)]
        report.verdict, report.reason = decide(report.input_sets, is_random=bool(report.is_random))
    return report


def _run_reference(
    model: Path, signature: Signature, files: Sequence[Path], report: Report
) -> list[InputSet]:
    check_pins(report.options.dims, signature)
    reference = load_reference(model)
    report.reference = reference.name
    report.versions["onnxruntime"] = onnxruntime.__version__
    if files:
        return given_sets(files, signature, reference)
    return generated_sets(signature, report.options.dims, reference)


def _run_bundle(
    bundle: Path,
    signature: Signature,
    sets: Sequence[InputSet],
    report: Report,
    on_stage: Callable[[str], None],
) -> list[Tensors | str]:
    inputs = [input_set.inputs for input_set in sets]
    with tempfile.TemporaryDirectory() as scratch:
        if report.target == "pytorch":
            execution = run_pytorch(bundle, inputs, signature.outputs, Path(scratch), on_stage)
        else:
            execution = run_burn(bundle, inputs, Path(scratch), on_stage)
    report.device = execution.device
    report.versions |= execution.versions
    return execution.outputs


def _judge(input_set: InputSet, actual: Tensors | str) -> InputSetResult:
    result = InputSetResult(
        name=input_set.name,
        seed=input_set.seed,
        inputs={name: type_of(array) for name, array in input_set.inputs.items()},
    )
    if isinstance(actual, str):
        result.error = actual
    else:
        result.outputs = [
            compare(name, expected, actual.get(name))
            for name, expected in input_set.expected.items()
        ]
    return result
