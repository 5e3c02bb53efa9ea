"""A thread that does one thing again and again, whatever goes wrong."""

import logging
import threading
from collections.abc import Callable

from unonnx.store.database import cause_of

log = logging.getLogger(__name__)


class Repeater:
    def __init__(self, purpose: str, action: Callable[[], None], pause: float) -> None:
        self.stopping = False
        self._purpose = purpose
        self._action = action
        self._pause = pause
        self._wake = threading.Event()
        self._thread = threading.Thread(target=self._loop, name=purpose, daemon=True)

    @property
    def running(self) -> bool:
        return self._thread.is_alive()

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        self._wake.set()

    def stop(self) -> None:
        """The action in hand goes on, and `join` waits for it."""
        self.stopping = True
        self._wake.set()

    def join(self) -> None:
        self._thread.join()

    def _loop(self) -> None:
        reported = None
        while not self.stopping:
            try:
                self._action()
                reported = None
            except Exception as error:
                if (cause := repr(cause_of(error))) != reported:
                    log.error("can't %s, will try again: %s", self._purpose, cause)
                reported = cause
            self._wake.wait(self._pause)
            self._wake.clear()
