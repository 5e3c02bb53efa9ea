"""Run jobs from the API process, one at a time, with no broker."""

from unonnx.worker.job import run_job
from unonnx.worker.runner import Runner


class EmbeddedRunner(Runner):
    def submit(self, id: str) -> None:
        self._wake.set()

    def _dispatch(self) -> None:
        for id in self._store.jobs.queued(limit=1):
            run_job(self._store, id, self._stopping.is_set)
            # More may be waiting.
            self._wake.set()
