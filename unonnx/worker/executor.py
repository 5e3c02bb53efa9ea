"""A process's part as one that runs jobs: saying that it is there, and draining when it stops."""

import logging
import math
import sys
import time
import uuid
from collections.abc import Sequence

import sqlalchemy as sa

from unonnx.config.settings import Settings
from unonnx.errors import UsageError
from unonnx.pipeline.warm import ForkServer
from unonnx.sandbox import missing_protections
from unonnx.store.records import Queue
from unonnx.store.state import Store
from unonnx.store.workers import Worker
from unonnx.worker import scratch
from unonnx.worker.job import run_job
from unonnx.worker.repeater import Repeater

log = logging.getLogger(__name__)


class Executor:
    def __init__(self, store: Store, queues: Sequence[Queue]) -> None:
        self._store = store
        self._worker = Worker(uuid.uuid4().hex, queues, _check_sandbox(store.settings))
        self._presence = Repeater("announce this worker", self._announce)
        self._deadline = math.inf
        self._forks = ForkServer(confined=store.settings.sandbox != "off")

    @property
    def draining(self) -> bool:
        return self._deadline < math.inf

    def start(self) -> None:
        self._store.workers.announce(self._worker)
        self._presence.start()

    def run(self, id: str) -> None:
        if not self.draining:
            # Other systems' libraries don't survive a fork.
            starter = self._forks.fork if sys.platform == "linux" else None
            run_job(self._store, id, lambda: time.monotonic() >= self._deadline, starter)

    def drain(self, seconds: float) -> None:
        """Start no more jobs, and hand back those that outlast this. Safe in a signal handler."""
        self._deadline = min(self._deadline, time.monotonic() + seconds)

    def stop(self) -> None:
        self._presence.stop()
        self._forks.stop()
        try:
            self._store.workers.withdraw(self._worker)
        except sa.exc.DBAPIError as error:
            log.warning("can't withdraw this worker: %s", error.orig)

    def _announce(self) -> None:
        # First, because a full disk may be what keeps the database from writing.
        scratch.remove_abandoned()
        self._store.workers.announce(self._worker)


def _check_sandbox(settings: Settings) -> list[str]:
    off = ["Jobs are not confined: UNONNX_SANDBOX is off."]
    missing = off if settings.sandbox == "off" else missing_protections(settings.data_dir)
    if missing and settings.sandbox == "required":
        raise UsageError(" ".join(["UNONNX_SANDBOX is `required`, but:", *missing]))
    for gap in missing:
        log.warning("%s", gap)
    return missing
