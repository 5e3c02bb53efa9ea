"""A process's part as one that runs jobs: saying how it is, and taking the next one."""

import logging
import sys
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from unonnx.config.settings import Settings
from unonnx.errors import UsageError
from unonnx.pipeline.warm import ForkServer
from unonnx.sandbox import missing_protections
from unonnx.store.database import UNAVAILABLE, cause_of
from unonnx.store.records import Queue
from unonnx.store.state import Store
from unonnx.store.workers import Worker
from unonnx.worker import scratch
from unonnx.worker.gpus import GpuPool, check_at_start
from unonnx.worker.job import run_job
from unonnx.worker.repeater import Repeater
from unonnx.worker.stopping import Stopping

log = logging.getLogger(__name__)

_ANNOUNCE_SECONDS = 2


class Executor:
    def __init__(self, store: Store, queues: Sequence[Queue], stopping: Stopping) -> None:
        self._store = store
        self._stopping = stopping
        self._worker = Worker(uuid.uuid4().hex, queues, _check_sandbox(store.settings))
        self._presence = Repeater("announce this worker", self._announce, _ANNOUNCE_SECONDS)
        self._forks = ForkServer(confined=store.settings.sandbox != "off")
        self._gpus = GpuPool()

    def start(self, expects_a_gpu: bool = False) -> None:
        scratch.keep_to_tmpdir()
        found = check_at_start(self._store.settings, expects_a_gpu)
        self._gpus = GpuPool(found.working)
        names = [gpu.name for gpu in found.working]
        self._worker = replace(self._worker, gpus=names, gpu_faults=found.faults)
        with suppress(*UNAVAILABLE):  # The thread tries again, and says why it can't.
            self._announce()
        self._presence.start()

    def run_next(self, queue: Queue | None = None) -> bool:
        """Run the job whose turn it is. False if there is none."""
        # Other systems' libraries don't survive a fork.
        starter = self._forks.fork if sys.platform == "linux" else None
        while not self._stopping.begun and (id := self._store.backlog.next_in_turn(queue)):
            if run_job(self._store, id, self._stopping, starter, self._gpus):
                return True
        return False

    def stop(self) -> None:
        self._presence.stop()
        self._forks.stop()
        self._presence.join()
        try:
            self._store.workers.withdraw(self._worker)
        except UNAVAILABLE as error:
            log.warning("can't withdraw this worker: %s", cause_of(error))

    def _announce(self) -> None:
        # First, because a full disk may be what keeps the database from writing.
        scratch.remove_abandoned()
        self._store.workers.announce(replace(self._worker, trouble=scratch.trouble()))


def _check_sandbox(settings: Settings) -> list[str]:
    off = ["Jobs are not confined: UNONNX_SANDBOX is off."]
    missing = off if settings.sandbox == "off" else missing_protections(settings.data_dir)
    if missing and settings.sandbox == "required":
        raise UsageError(" ".join(["UNONNX_SANDBOX is `required`, but:", *missing]))
    for gap in missing:
        log.warning("%s", gap)
    return missing
