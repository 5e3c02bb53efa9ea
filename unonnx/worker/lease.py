"""Keep a claimed job alive, and notice when it has been taken away."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Self, TypeVar

from unonnx.config.logs import about
from unonnx.store.database import UNAVAILABLE, cause_of
from unonnx.store.jobs import Jobs
from unonnx.store.records import Job
from unonnx.worker.stopping import Stopping

log = logging.getLogger(__name__)

# Far shorter than the lease needs, because it is also how long a cancel takes to arrive.
HEARTBEAT_SECONDS = 1.0
_RETRY_SECONDS = 0.5

_Result = TypeVar("_Result")


class Lease:
    """While entered, a thread renews the job's lease."""

    def __init__(self, jobs: Jobs, job: Job, stopping: Stopping) -> None:
        self._lost = False
        self._failing = False
        self._stopping = stopping
        self._jobs = jobs
        self._job = job
        self._stage: str | None = None
        self._steps: tuple[int, int] | None = None
        self._writing = threading.Lock()
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._keep_beating, name="heartbeat", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._done.set()
        self._thread.join()

    @property
    def is_draining(self) -> bool:
        return self._stopping.begun

    def should_stop(self) -> bool:
        return self._lost or self._stopping.overdue

    def enter_stage(self, stage: str) -> None:
        about(log, self._job.id).info("stage %s", stage)
        self._steps, self._stage = None, stage
        # Waiting for a database that is away would use up the job's time.
        if not self._failing:
            self._beat()

    def count_steps(self, done: int, total: int) -> None:
        """The next heartbeat carries them."""
        self._steps = done, total

    def insist(self, step: Callable[[], _Result]) -> _Result:
        """Repeat a step until the database takes it, or this process has to stop."""
        while True:
            try:
                return step()
            except UNAVAILABLE:
                if self._stopping.overdue:
                    raise
            time.sleep(_RETRY_SECONDS)

    def _keep_beating(self) -> None:
        while not self._lost and not self._done.wait(HEARTBEAT_SECONDS):
            self._beat()

    def _beat(self) -> None:
        try:
            with self._writing:
                if not self._jobs.heartbeat(self._job, self._stage, self._steps):
                    self._lost = True
        except Exception as error:
            # The work goes on, and counts unless another attempt has begun.
            if not self._failing:
                about(log, self._job.id).warning("heartbeat failed: %s", cause_of(error))
            self._failing = True
        else:
            self._failing = False
