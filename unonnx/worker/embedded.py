"""Run jobs from the API process, one at a time, with no broker."""

from unonnx.store.records import QUEUES
from unonnx.store.state import Store
from unonnx.worker.executor import Executor
from unonnx.worker.runner import Runner
from unonnx.worker.stopping import Stopping


class EmbeddedRunner(Runner):
    def __init__(self, store: Store, stopping: Stopping | None = None) -> None:
        super().__init__(store)
        self._stopping = stopping or Stopping()
        self._executor = Executor(store, QUEUES, self._stopping)

    def start(self) -> None:
        self._executor.start()
        super().start()

    def stop(self) -> None:
        if not self._stopping.begun:
            self._stopping.begin(0)
        super().stop()
        self._executor.stop()

    def _dispatch(self) -> None:
        while self._executor.run_next():
            pass
