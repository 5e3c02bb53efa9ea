"""The job function, which both runners call: claim a job, and record how its attempt ended."""

import logging
import os
import time
from collections.abc import Callable

from unonnx.config.logs import about
from unonnx.config.settings import Settings
from unonnx.errors import ConversionError, UsageError
from unonnx.pipeline import Crashed, Stopped, TimedOut
from unonnx.processes.lifetime import Starter
from unonnx.schemas import Problem, ProblemKind
from unonnx.store.blobs import NO_ROOM, StorageError, StorageFull
from unonnx.store.records import Job
from unonnx.store.state import Store
from unonnx.worker.attempt import Attempt
from unonnx.worker.lease import Lease
from unonnx.worker.scratch import scratch_folder

_log = logging.getLogger(__name__)

_STORAGE_PAUSE_SECONDS = 2


def run_job(
    store: Store,
    id: str,
    shutting_down: Callable[[], bool] = lambda: False,
    starter: Starter | None = None,
) -> None:
    """Run a queued job. Any other id is ignored, so a job may be delivered twice."""
    job = store.jobs.claim(id)
    if job is None:
        return
    log = about(_log, id)
    log.info("attempt %d started", job.attempt)
    try:
        with Lease(store.jobs, job) as lease, scratch_folder() as folder:
            Attempt(store, job, folder, lease, shutting_down, starter).run()
    except Stopped:
        log.info("attempt %d stopped", job.attempt)
        store.jobs.hand_back(job)
    except Exception as error:
        _record_failure(store, job, error)


def _record_failure(store: Store, job: Job, error: Exception) -> None:
    log = about(_log, job.id)
    if (problem := _lasting_problem(error, store.settings)) is not None:
        log.info("failed: %s", problem.title)
        store.jobs.fail(job, problem)
    elif isinstance(error, StorageError) and _is_down(store):
        log.warning("the storage is unavailable, so the job waits: %s", error)
        time.sleep(_STORAGE_PAUSE_SECONDS)
        store.jobs.hand_back(job)
    else:
        # A killed child or a full disk may well be gone at the next attempt.
        log.error("attempt %d crashed", job.attempt, exc_info=error)
        store.jobs.record_crash(job, _cause_for_users(error))


def _lasting_problem(error: Exception, settings: Settings) -> Problem | None:
    """The problem that another attempt would only run into again."""
    if isinstance(error, ConversionError):
        return ProblemKind.MODEL_REFUSED.problem(str(error), blockers=error.blockers)
    if isinstance(error, UsageError):
        return ProblemKind.INVALID_INPUTS.problem(str(error))
    if isinstance(error, TimedOut):
        return ProblemKind.TIMED_OUT.problem(
            f"The job was stopped after {settings.job_timeout:g} seconds, "
            "the server's UNONNX_JOB_TIMEOUT."
        )
    if isinstance(error, Crashed) and "MemoryError" in str(error):
        return ProblemKind.OUT_OF_MEMORY.problem(
            f"The job needs more than {settings.job_memory_bytes} bytes, "
            f"the server's UNONNX_JOB_MEMORY_BYTES. {error}"
        )
    return None


def _is_down(store: Store) -> bool:
    try:
        store.blobs.check()
    except StorageError as error:
        return not isinstance(error, StorageFull)
    return False


def _cause_for_users(error: Exception) -> str:
    if isinstance(error, StorageFull):
        return "The server's storage is full."
    if any(os.strerror(number) in str(error) for number in NO_ROOM):
        return "The worker's disk is full."
    # The child knows nothing of the service. The worker's own errors may name hosts and users.
    return str(error) if isinstance(error, Crashed) else "The server's log has the cause."
