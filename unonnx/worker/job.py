"""The job function, which both runners call: claim a job, and record how its attempt ended."""

import errno
import logging
import os
import random
import time
from collections.abc import Callable
from datetime import timedelta
from functools import partial

from unonnx.config.logs import about
from unonnx.config.settings import Settings
from unonnx.errors import ConversionError, UsageError
from unonnx.pipeline import Crashed, HostFailed, Stopped, TimedOut
from unonnx.processes import progress
from unonnx.processes.failures import fault_of_error
from unonnx.processes.lifetime import Starter
from unonnx.report import HostFault
from unonnx.schemas import Problem, ProblemKind
from unonnx.store.blobs import StorageError, StorageFull
from unonnx.store.database import UNAVAILABLE
from unonnx.store.jobs import crashed
from unonnx.store.records import Job
from unonnx.store.state import Store
from unonnx.worker import scratch
from unonnx.worker.attempt import Attempt
from unonnx.worker.gpus import GpuPool
from unonnx.worker.lease import Lease
from unonnx.worker.room import SCRATCH, MustWait, NeverFits, Room
from unonnx.worker.stopping import Stopping

_log = logging.getLogger(__name__)

_LONGEST_PAUSE_SECONDS = 60
# A model can run a process out of descriptors or threads too, so that isn't waited out for ever.
_WAITS_FOR_THE_SYSTEM = 10
# A signal that is sent to every process may reach the job a moment before its worker.
_SIGNAL_SECONDS = 0.3


def run_job(
    store: Store,
    id: str,
    stopping: Stopping | None = None,
    starter: Starter | None = None,
    gpus: GpuPool | None = None,
) -> bool:
    """Run a queued job. False, and nothing happens, if it isn't one any more."""
    job = store.jobs.claim(id)
    if job is None:
        return False
    about(_log, id).info("attempt %d started", job.attempt)
    stopping = stopping or Stopping()
    with stopping.awaiting_a_job(), Lease(store.jobs, job, stopping) as lease:
        try:
            with (gpus or GpuPool()).serving(job.conversion):
                _attempt(store, job, lease, starter)
        except Exception as error:
            lease.insist(_ending(store, job, error, stopping))
    return True


def _attempt(store: Store, job: Job, lease: Lease, starter: Starter | None) -> None:
    if scratch.is_unusable():
        raise MustWait("the worker's TMPDIR, which can't be written")
    room = Room(store, job)
    room.require_scratch(job.upload_size)
    try:
        with scratch.scratch_folder() as folder, progress.watched(lease.count_steps):
            Attempt(store, job, folder, lease, room, starter).run()
    except (HostFailed, OSError) as error:
        fault = fault_of_error(error)
        if fault is None or fault.cause != "disk_full":
            raise
        # A quota says nothing about the size of the disk.
        is_the_disk = os.strerror(errno.ENOSPC) in fault.detail
        raise (room.scratch_ran_out() if is_the_disk else MustWait(SCRATCH)) from None


def _ending(store: Store, job: Job, error: Exception, stopping: Stopping) -> Callable[[], bool]:
    """The write that records a failed attempt."""
    log, jobs = about(_log, job.id), store.jobs
    fault = fault_of_error(error) if isinstance(error, HostFailed | OSError) else None
    if fault and fault.cause == "killed":
        time.sleep(_SIGNAL_SECONDS)
    if isinstance(error, Stopped) or (isinstance(error, Crashed) and stopping.begun):
        log.info("attempt %d stopped", job.attempt)
        return partial(jobs.hand_back, job)
    if (problem := _lasting_problem(error, job, store.settings)) is not None:
        log.info("failed: %s", problem.title)
        return partial(jobs.fail, job, scratch.without_paths(problem))
    if (waiting_for := _passing_fault(store, job, error, fault)) is not None:
        pause = min(2 ** min(job.waits, 10), _LONGEST_PAUSE_SECONDS) * random.uniform(0.7, 1)
        log.warning("waits %.0f s for %s: %r", pause, waiting_for, error.__cause__ or error)
        return partial(jobs.put_off, job, waiting_for, timedelta(seconds=pause))
    if isinstance(error, NeverFits):
        # The next attempt may go to a worker with a larger disk.
        log.warning("%s", error)
        return partial(jobs.record_crash, job, ProblemKind.OUT_OF_DISK.problem(str(error)))
    log.error("attempt %d crashed", job.attempt, exc_info=error)
    # The child knows nothing of the service. The worker's own errors may name hosts and users.
    problem = crashed(str(error)) if isinstance(error, Crashed) else crashed()
    return partial(jobs.record_crash, job, scratch.without_paths(problem))


def _lasting_problem(error: Exception, job: Job, settings: Settings) -> Problem | None:
    """The problem that another attempt would only run into again."""
    if isinstance(error, ConversionError):
        return ProblemKind.MODEL_REFUSED.problem(str(error), blockers=error.blockers)
    if isinstance(error, UsageError) and job.conversion.kind == "update":
        return ProblemKind.INVALID_WEIGHTS.problem(str(error))
    if isinstance(error, UsageError):
        return ProblemKind.INVALID_INPUTS.problem(str(error))
    if isinstance(error, TimedOut):
        return ProblemKind.TIMED_OUT.problem(
            f"The job was stopped after {settings.job_timeout:g} seconds, "
            "the server's UNONNX_JOB_TIMEOUT."
        )
    if isinstance(error, HostFailed) and error.fault.cause == "out_of_memory":
        return ProblemKind.OUT_OF_MEMORY.problem(
            f"The job needs more than {settings.job_memory_bytes} bytes, "
            f"the server's UNONNX_JOB_MEMORY_BYTES. {error}"
        )
    return None


def _passing_fault(store: Store, job: Job, error: Exception, fault: HostFault | None) -> str | None:
    """What the job has to wait for, if the fault is its host's."""
    if isinstance(error, MustWait):
        return error.waiting_for
    if isinstance(error, UNAVAILABLE):
        return "the database, which is unavailable"
    if isinstance(error, StorageError) and _is_down(store):
        return "the storage, which is unavailable"
    lacks_resources = isinstance(error, BlockingIOError) or (fault and fault.cause != "killed")
    if lacks_resources and job.waits < _WAITS_FOR_THE_SYSTEM:
        return "the worker's system, which is failing or out of resources"
    return None


def _is_down(store: Store) -> bool:
    try:
        store.blobs.check()
    except StorageError as error:
        return not isinstance(error, StorageFull)
    return False
