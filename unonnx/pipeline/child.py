"""The child's side of a job: generate, validate, and say how it went."""

import os
import sys
import tempfile
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path, PurePosixPath

from unonnx.errors import ConversionError, UsageError
from unonnx.locations import find_location
from unonnx.pipeline.bundle import generate_bundle
from unonnx.pipeline.messages import Event, Job
from unonnx.pipeline.preparing import Prepared, prepared
from unonnx.processes import progress
from unonnx.processes.failures import fault_of_error
from unonnx.processes.lifetime import die_with_parent
from unonnx.report import Report
from unonnx.sources.external_data import locations_in
from unonnx.sources.folders import example_files
from unonnx.validation.helpers import Helpers


def main() -> None:
    job = Job.model_validate_json(sys.stdin.buffer.readline())
    # Libraries print, so events get the real stdout to themselves. It stays open until the
    # process ends, or the parent would kill a child that is failing, and lose the cause.
    events = os.fdopen(os.dup(1), "w", encoding="utf-8", closefd=False)
    os.dup2(2, 1)

    def send(event: Event) -> None:
        print(event.model_dump_json(), file=events, flush=True)

    with Helpers() as helpers:
        try:
            if job.options.run_validation:
                # First: they may be forks, and otherwise they import during generation.
                helpers.start(job.target)
            die_with_parent()
            with ExitStack() as files:
                if job.update:
                    # Imported late, since it loads the compiler.
                    from unonnx.pipeline.updating import updated

                    job = files.enter_context(updated(job, helpers))
                preparing = prepared(job.model, job.functions, job.options, _unused(job))
                report = _work(job, files.enter_context(preparing), helpers, send)
            send(Event(finished=report))
        except ConversionError as error:
            send(Event(blockers=error.blockers))
        except UsageError as error:
            send(Event(usage_error=str(error)))
        except Exception as error:
            fault = fault_of_error(error)
            send(Event(host_fault=fault) if fault else Event(internal_error=_describe(error)))


def _work(job: Job, given: Prepared, helpers: Helpers, send: Callable[[Event], None]) -> Report:
    if job.report is None and (job.inputs or job.examples):
        from unonnx.validation.open_inputs import with_given_ranks

        options = with_given_ranks(job.options, given.model, job.inputs, job.examples)
        job = job.model_copy(update={"options": options})
    report = given.describe(
        job.report or generate_bundle(given.model, job.bundle, job.target, job.options)
    )
    if not job.options.run_validation or report.custom_functions:
        return report
    send(Event(generated=report))
    send(Event(stage="reference"))
    # Imported late, so that a conversion without validation doesn't wait for it.
    from unonnx.codegen.frontend.loading import mended_file
    from unonnx.pipeline.proving import prove

    with (
        tempfile.TemporaryDirectory() as folder,
        progress.watched(lambda done, total: send(Event(progress=(done, total)))),
    ):
        # The float form of a quantised file was written by us, and needs no mending.
        quantized = given.quantized or job.quantized
        original = mended_file(quantized or given.model, Path(folder))
        files = {"model": given.model, "quantized": original} if quantized else {"model": original}
        proved = prove(
            job.model_copy(update=files), report, lambda stage: send(Event(stage=stage)), helpers
        )
    return given.describe(proved).model_copy(update={"model_sha256": report.model_sha256})


def _unused(job: Job) -> list[str]:
    used = set()
    if job.data:
        used = {PurePosixPath(find_location(job.model.parent, n)) for n in locations_in(job.model)}
    if job.options.run_validation:
        examples = (file for example in job.examples for file in example_files(example))
        used |= {PurePosixPath(*file.parts[-2:]) for file in examples}
    inputs = [] if job.options.run_validation else job.inputs
    return [n for n in job.data if PurePosixPath(n) not in used] + [file.name for file in inputs]


def _describe(error: Exception) -> str:
    """One line that is enough for a bug report."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({Path(frame.filename).name}, line {frame.lineno})"


if __name__ == "__main__":
    main()
