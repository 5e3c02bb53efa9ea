"""Validates a new bundle, and makes it again if a fusion is what went wrong."""

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from unonnx.errors import ConversionError
from unonnx.pipeline.bundle import generate_bundle
from unonnx.pipeline.messages import Job
from unonnx.report import Report
from unonnx.validation.helpers import Helpers
from unonnx.validation.validate import validate

_MAX_ATTEMPTS = 3


def prove(job: Job, report: Report, on_stage: Callable[[str], None], helpers: Helpers) -> Report:
    report = validate(
        job.model, job.bundle, report, helpers, job.inputs, on_stage, job.quantized, job.examples
    )
    # A bundle that was there before may hold the user's edits, so it is never replaced.
    if job.report is None:
        return _without_faulty_fusions(job, report, on_stage, helpers) or report
    return report


def _without_faulty_fusions(
    job: Job, report: Report, on_stage: Callable[[str], None], helpers: Helpers
) -> Report | None:
    """Replaces the bundle, but only by one that matches."""
    disabled: list[str] = []
    nodes = []
    for _ in range(_MAX_ATTEMPTS):
        if report.divergence is None or not report.divergence.fusions:
            break
        on_stage("regenerate")
        disabled += report.divergence.fusions
        nodes.append(repr(report.divergence.node))
        with tempfile.TemporaryDirectory() as folder:
            # A level down, since copying a temporary folder would pass on its private mode.
            bundle = Path(folder) / "bundle"
            bundle.mkdir()
            try:
                report = generate_bundle(job.model, bundle, job.target, job.options, disabled)
            except ConversionError:
                break
            report = validate(
                job.model,
                bundle,
                report,
                helpers,
                job.inputs,
                quantized=job.quantized,
                examples=job.examples,
            )
            if report.verdict == "match":
                shutil.copytree(bundle, job.bundle, dirs_exist_ok=True)
                report.notes.append(
                    f"The first bundle differed at node {', '.join(nodes)}, so it was generated "
                    f"again without these fusions: {', '.join(disabled)}."
                )
                return report
    return None
