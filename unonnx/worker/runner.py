"""What the two runners have in common: a thread in the API process that moves jobs along."""

import logging
import threading
from abc import ABC, abstractmethod

from unonnx.store.state import Store

log = logging.getLogger(__name__)

_SWEEP_SECONDS = 5.0


class Runner(ABC):
    def __init__(self, store: Store) -> None:
        self._store = store
        self._stopping = threading.Event()
        self._wake = threading.Event()
        self._thread = threading.Thread(target=self._loop, name="runner", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._wake.set()
        self._thread.join()

    @abstractmethod
    def submit(self, id: str) -> None:
        """Announce a new job. This only saves time: the next sweep would find it."""

    def check(self) -> None:
        """Raise if jobs can't be started now."""
        if not self._thread.is_alive():
            raise RuntimeError("the runner's thread is not running")

    @abstractmethod
    def _dispatch(self) -> None:
        """See to it that the queued jobs get run."""

    def _loop(self) -> None:
        while not self._stopping.is_set():
            try:
                if self._store.jobs.recover_expired():
                    log.warning("recovered jobs whose worker had gone silent")
                self._dispatch()
            except Exception as error:
                log.error("can't dispatch jobs, will try again: %r", error)
            self._wake.wait(_SWEEP_SECONDS)
            self._wake.clear()
