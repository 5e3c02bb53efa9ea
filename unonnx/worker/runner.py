"""What the two runners have in common: the threads that move jobs along and tidy up."""

import logging
from abc import ABC, abstractmethod

from unonnx.config.logs import about
from unonnx.store.records import Job
from unonnx.store.state import Store
from unonnx.worker.housekeeping import tidy
from unonnx.worker.repeater import Repeater

log = logging.getLogger(__name__)


class Runner(ABC):
    def __init__(self, store: Store) -> None:
        self._store = store
        self._dispatcher = Repeater("dispatch jobs", self._sweep)
        self._housekeeper = Repeater("tidy up", lambda: tidy(store))

    def start(self) -> None:
        self._dispatcher.start()
        self._housekeeper.start()

    @abstractmethod
    def drain(self, seconds: float) -> None:
        """Give the jobs that run in this process so long to finish. Safe in a signal handler."""

    def stop(self) -> None:
        self._dispatcher.stop()
        self._housekeeper.stop()

    @abstractmethod
    def submit(self, job: Job) -> None:
        """Announce a new job. This only saves time: the next sweep would find it."""

    def check(self) -> None:
        """Raise if jobs can't be started now."""
        if not self._dispatcher.running:
            raise RuntimeError("the runner's thread is not running")

    @abstractmethod
    def _dispatch(self) -> None:
        """See to it that the queued jobs get run."""

    def _sweep(self) -> None:
        for id in self._store.jobs.recover_expired():
            about(log, id).warning("its worker has gone silent")
        self._dispatch()
