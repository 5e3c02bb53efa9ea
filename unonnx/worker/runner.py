"""What the two runners have in common: the threads that move jobs along and tidy up."""

from abc import ABC, abstractmethod

from unonnx.store.state import Store
from unonnx.worker.housekeeping import tidy
from unonnx.worker.repeater import Repeater
from unonnx.worker.sweeper import SWEEP_SECONDS, Sweeper

_DISPATCH_SECONDS = 1
_TIDY_SECONDS = 5


class Runner(ABC):
    def __init__(self, store: Store) -> None:
        self._store = store
        self._dispatcher = Repeater("dispatch jobs", self._dispatch, _DISPATCH_SECONDS)
        self._housekeeper = Repeater("tidy up", self._tidy, _TIDY_SECONDS)
        sweeper = Repeater("look for lost jobs", Sweeper(store).sweep, SWEEP_SECONDS)
        self._repeaters = (self._dispatcher, self._housekeeper, sweeper)

    def start(self) -> None:
        for repeater in self._repeaters:
            repeater.start()

    def stop(self) -> None:
        for repeater in self._repeaters:
            repeater.stop()
        for repeater in self._repeaters:
            repeater.join()

    def wake(self) -> None:
        """There is a new job. This only saves time: the next round would find it."""
        self._dispatcher.wake()

    def check(self) -> None:
        """Raise if jobs can't be started now."""
        if not self._dispatcher.running:
            raise RuntimeError("the runner's thread is not running")

    @abstractmethod
    def _dispatch(self) -> None:
        """See to it that the queued jobs get run."""

    def _tidy(self) -> None:
        tidy(self._store, lambda: self._housekeeper.stopping)
