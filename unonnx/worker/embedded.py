"""Run jobs from the API process, one at a time, with no broker."""

from unonnx.store.records import QUEUES, Job
from unonnx.store.state import Store
from unonnx.worker.executor import Executor
from unonnx.worker.runner import Runner


class EmbeddedRunner(Runner):
    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._executor = Executor(store, QUEUES)

    def start(self) -> None:
        self._executor.start()
        super().start()

    def drain(self, seconds: float) -> None:
        self._executor.drain(seconds)

    def stop(self) -> None:
        if not self._executor.draining:
            self.drain(0)
        super().stop()
        self._executor.stop()

    def submit(self, job: Job) -> None:
        self._dispatcher.wake()

    def _dispatch(self) -> None:
        if self._executor.draining:
            return
        for id in self._store.jobs.queued(limit=1):
            self._executor.run(id)
            # More may be waiting.
            self._dispatcher.wake()
