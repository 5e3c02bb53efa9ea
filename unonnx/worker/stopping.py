"""How the service stops: its jobs get a while to finish, and nothing holds it up for longer."""

import logging
import math
import os
import queue
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.1


class Stopping:
    def __init__(self) -> None:
        self._deadline = math.inf
        self._jobs: set[object] = set()
        # Unlike an Event, it may be used in a signal handler.
        self._requests = queue.SimpleQueue[None]()

    @property
    def begun(self) -> bool:
        """No more jobs start."""
        return self._deadline < math.inf

    @property
    def overdue(self) -> bool:
        """Those that run are to be handed back."""
        return time.monotonic() >= self._deadline

    def begin(self, seconds: float) -> None:
        """Safe in a signal handler."""
        self._deadline = min(self._deadline, time.monotonic() + seconds)
        self._requests.put(None)

    @contextmanager
    def awaiting_a_job(self) -> Iterator[None]:
        self._jobs.add(job := object())
        try:
            yield
        finally:
            self._jobs.remove(job)

    def exit_if_stuck_for(self, seconds: float) -> None:
        """Counted from the end of the drain. Being cut off loses no more than being killed does."""

        def watch() -> None:
            self._requests.get()
            while self._jobs and not self.overdue:
                time.sleep(_POLL_SECONDS)
            time.sleep(seconds)
            log.warning("exiting without waiting longer for the database, the storage or Redis")
            os._exit(0)

        threading.Thread(target=watch, name="bound the stop", daemon=True).start()
