"""How far a dequantised bundle is from the quantised file that it was made of."""

from collections.abc import Sequence
from pathlib import Path

from unonnx.processes.helper import Helper
from unonnx.report import Dequantized, Report
from unonnx.validation.compare import compare_output
from unonnx.validation.deadlines import Deadlines
from unonnx.validation.errors import NotRun
from unonnx.validation.reference import ReferenceFailed, load_reference
from unonnx.validation.tensors import Tensors, is_float


def add_distance(
    report: Report,
    quantized: Path,
    runs: Sequence[tuple[Tensors, Tensors]],
    helper: Helper,
    deadlines: Deadlines,
) -> None:
    """`runs` are inputs, each with the bundle's outputs."""
    note = "The verdict is against the file with its weights widened."
    try:
        reference = load_reference(quantized, helper, deadlines)
        results = [
            compare_output(name, expected, outputs.get(name), report)
            for inputs, outputs in ([] if report.is_random else runs)
            for name, expected in reference.run(inputs).items()
            if is_float(expected.dtype)
        ]
    except (NotRun, ReferenceFailed):
        results = []
    errors = [r.errors for r in results if r.errors and r.errors.max_absolute is not None]
    if not errors:
        report.notes.append(f"{note} The quantised file gave no float output to compare with.")
        return
    report.dequantized = distance = Dequantized(
        max_absolute=max(error.max_absolute or 0 for error in errors),
        rms_relative=max(error.rms_relative or 0 for error in errors),
        cosine=min((error.cosine for error in errors if error.cosine is not None), default=None),
    )
    report.notes.append(
        f"{note} From the quantised file's, an output is off by at most "
        f"{distance.max_absolute:.2g}, and by {distance.rms_relative:.2g} of its size (RMS)."
    )
