"""Keep a claimed job alive, and notice when it has been taken away."""

import logging
import threading
from typing import Self

from unonnx.config.logs import about
from unonnx.store.jobs import Jobs
from unonnx.store.records import Job

log = logging.getLogger(__name__)

# Far shorter than the lease needs, because it is also how long a cancel takes to arrive.
HEARTBEAT_SECONDS = 1.0


class Lease:
    """While entered, a thread renews the job's lease."""

    def __init__(self, jobs: Jobs, job: Job) -> None:
        self.lost = False
        self._jobs = jobs
        self._job = job
        self._stage: str | None = None
        self._writing = threading.Lock()
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._keep_beating, name="heartbeat", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._done.set()
        self._thread.join()

    def enter_stage(self, stage: str) -> None:
        about(log, self._job.id).info("stage %s", stage)
        self._stage = stage
        self._beat()

    def _keep_beating(self) -> None:
        while not self.lost and not self._done.wait(HEARTBEAT_SECONDS):
            self._beat()

    def _beat(self) -> None:
        try:
            with self._writing:
                if not self._jobs.heartbeat(self._job, self._stage):
                    self.lost = True
        except Exception as error:
            # The work goes on. If the lease runs out meanwhile, its result won't count.
            about(log, self._job.id).warning("heartbeat failed: %s", error)
