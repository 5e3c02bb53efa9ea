"""The job function, which both runners call."""

import logging
import tempfile
from collections.abc import Callable
from pathlib import Path

from unonnx.errors import ConversionError, UsageError
from unonnx.pipeline import Stopped, TimedOut, run_pipeline
from unonnx.store.blobs import Blobs, bundle_key
from unonnx.store.records import Bundle, Job
from unonnx.store.schemas import Problem, ProblemKind
from unonnx.store.state import Store
from unonnx.worker.archive import pack
from unonnx.worker.lease import Lease

log = logging.getLogger(__name__)


def run_job(store: Store, id: str, shutting_down: Callable[[], bool] = lambda: False) -> None:
    """Run a queued job. Any other id is ignored, so a job may be delivered twice."""
    job = store.jobs.claim(id)
    if job is None:
        return
    log.info("conversion %s: attempt %d started", id, job.attempt)
    try:
        with Lease(store.jobs, job) as lease, tempfile.TemporaryDirectory(prefix="unonnx-") as tmp:
            _convert(store, job, Path(tmp), lease, shutting_down)
    except Stopped:
        log.info("conversion %s: stopped", id)
        store.jobs.hand_back(job)
    except (ConversionError, UsageError, TimedOut) as error:
        problem = _problem(error, store.settings.job_timeout)
        log.info("conversion %s: failed: %s", id, problem.title)
        store.jobs.fail(job, problem)
    except Exception:
        # A killed child or a full disk may well be gone at the next attempt.
        log.exception("conversion %s: attempt %d crashed", id, job.attempt)
        store.jobs.record_crash(job)


def _convert(
    store: Store, job: Job, scratch: Path, lease: Lease, shutting_down: Callable[[], bool]
) -> None:
    model, inputs = _fetch_uploads(store.blobs, job, scratch)
    out = scratch / "bundle"
    out.mkdir()
    report = run_pipeline(
        model,
        out,
        job.conversion.target,
        job.conversion.options,
        inputs,
        on_stage=lease.enter_stage,
        should_stop=lambda: lease.lost or shutting_down(),
        timeout=store.settings.job_timeout,
    )

    lease.enter_stage("store")
    archive = scratch / "bundle.zip"
    files = pack(out, archive)
    bundle = Bundle(key=bundle_key(job.id, job.attempt), size=archive.stat().st_size, files=files)
    store.blobs.upload(bundle.key, archive)
    # Nothing leads to the blob until this write, so the bundle appears whole or not at all.
    if store.jobs.succeed(job, bundle, report.verdict, report.reason):
        log.info("conversion %s: succeeded with verdict %s", job.id, report.verdict)
    else:
        store.blobs.delete(bundle.key)


def _fetch_uploads(blobs: Blobs, job: Job, scratch: Path) -> tuple[Path, list[Path]]:
    """Lay the files out under their own names, which the API has checked."""
    inputs = []
    for number, file in enumerate(job.uploads):
        if file.role == "inputs":
            path = scratch / f"inputs-{number}" / file.name
            inputs.append(path)
        else:
            path = scratch / "model" / file.name
        path.parent.mkdir(parents=True, exist_ok=True)
        blobs.download(file.key, path)
    return scratch / "model" / job.conversion.name, inputs


def _problem(error: ConversionError | UsageError | TimedOut, timeout: float) -> Problem:
    if isinstance(error, ConversionError):
        return ProblemKind.MODEL_REFUSED.problem(str(error), blockers=error.blockers)
    if isinstance(error, UsageError):
        return ProblemKind.INVALID_INPUTS.problem(str(error))
    return ProblemKind.TIMED_OUT.problem(
        f"The job was stopped after {timeout:g} seconds, the server's UNONNX_JOB_TIMEOUT."
    )
