"""A thread that does one thing again and again, whatever goes wrong."""

import logging
import threading
from collections.abc import Callable

log = logging.getLogger(__name__)

_PAUSE_SECONDS = 5.0


class Repeater:
    def __init__(self, purpose: str, action: Callable[[], None]) -> None:
        self._purpose = purpose
        self._action = action
        self._stopping = False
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
        """Returns once the action in hand has ended."""
        self._stopping = True
        self._wake.set()
        self._thread.join()

    def _loop(self) -> None:
        while not self._stopping:
            try:
                self._action()
            except Exception as error:
                log.error("can't %s, will try again: %r", self._purpose, error)
            self._wake.wait(_PAUSE_SECONDS)
            self._wake.clear()
