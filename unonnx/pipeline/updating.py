"""The child's side of an update: write the new file, and say what is to be proved."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from unonnx.codegen.frontend.loading import mended_file
from unonnx.options import Options
from unonnx.pipeline.digests import sha256_of
from unonnx.pipeline.messages import Job
from unonnx.pipeline.preparing import prepared
from unonnx.report import Update
from unonnx.updating.update import update_file
from unonnx.validation.deadlines import Deadlines
from unonnx.validation.errors import NotRun
from unonnx.validation.helpers import Helpers
from unonnx.validation.input_sets import generated_sets, given_sets
from unonnx.validation.reference import ReferenceFailed, load_reference
from unonnx.validation.saturation import outgrown_ranges, saturation
from unonnx.validation.signature import read_signature

_MOST_NAMED = 3


@contextmanager
def updated(job: Job, helpers: Helpers) -> Iterator[Job]:
    """The job of validating the new file against a copy of the bundle that has the new weights."""
    assert job.update and job.report
    out, report = job.update.out, job.report.model_copy(deep=True)
    with tempfile.TemporaryDirectory() as folder, prepared(job.model, (), Options()) as given:
        made = update_file(given.model, job.bundle, job.update.weights, report, out, Path(folder))
        report.update, report.model_sha256 = made.summary, sha256_of(out)
        if made.summary.requantized and made.float_form:
            with suppress(NotRun, ReferenceFailed):
                made.summary.requantized.outgrown_ranges = _outgrown(job, given.model, helpers)
        report.notes += _notes(made.summary)
        changes = {
            "model": made.float_form or out,
            "quantized": out if made.float_form else None,
            "bundle": made.bundle,
            "report": report,
            # The float form is there already.
            "options": job.options.model_copy(update={"dequantize": False}),
        }
        yield job.model_copy(update=changes)


def _outgrown(job: Job, original: Path, helpers: Helpers) -> dict[str, float] | None:
    """None if the file stores no range."""
    assert job.update
    deadlines, shares, sets = Deadlines(job.options.run_timeout), [], None
    for file in (original, job.update.out):
        with tempfile.TemporaryDirectory() as folder:
            model = mended_file(file, Path(folder))
            reference = load_reference(model, helpers.reference, deadlines)
            if sets is None:
                signature = read_signature(model)
                sets = given_sets(job.inputs, signature, reference)
                sets = sets or generated_sets(signature, job.options.dims, reference)
            shares.append(saturation(model, reference, [each.inputs for each in sets]))
        if not shares[0]:
            return None
    return outgrown_ranges(*shares)


def _notes(update: Update) -> Iterator[str]:
    if update.changed_keys:
        yield f"{update.changed_keys:,} of the bundle's {update.keys:,} tensors have new values."
    else:
        yield "No weight differs from the original's."
    if update.resized_keys:
        yield f"These have a new shape, as the outputs do: {', '.join(update.resized_keys)}."
    if count := len(update.added_tensors):
        yield (
            f"The original stores equal weights once. {count:,} of them now differ, "
            "and have initializers of their own."
        )
    if not (rounded := update.requantized):
        return
    yield (
        f"{rounded.tensors:,} weights were quantised again, with new scales. That moves them by at "
        f"most {rounded.rms_relative:.2g} of their size (RMS), in {rounded.worst!r}."
    )
    if outgrown := rounded.outgrown_ranges:
        worst = sorted(outgrown, key=outgrown.__getitem__, reverse=True)[:_MOST_NAMED]
        shares = ", ".join(f"{outgrown[name]:.0%} of {name!r}" for name in worst)
        yield (
            f"The stored ranges of {len(outgrown):,} activations no longer fit, and cut off "
            f"{shares}. Calibrate the file again."
        )
    elif outgrown is not None:
        yield "The stored ranges of activations fit these inputs as well as they did before."
