"""Run jobs on Celery workers.

A message says only that a queue has a job. The worker asks the table whose turn it is, so losing a
message loses nothing, and one too many does nothing.
"""

import logging
from collections.abc import Sequence
from typing import Any

from celery import signals

from unonnx.processes.gpus import has_gpu_driver
from unonnx.store.database import UNAVAILABLE, cause_of
from unonnx.store.records import QUEUES, Queue
from unonnx.store.state import Store
from unonnx.worker.broker import TIMEOUTS, broker_name, open_celery
from unonnx.worker.executor import Executor
from unonnx.worker.runner import Runner
from unonnx.worker.stopping import Stopping

log = logging.getLogger(__name__)

_TASK = "unonnx.convert"


class CeleryRunner(Runner):
    """Keeps a message in the broker for each job that could start."""

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._celery = open_celery(store.settings)

    def check(self) -> None:
        super().check()
        with self._connect() as connection:
            _waiting_messages(connection, "cpu")

    def _dispatch(self) -> None:
        for queue, jobs in self._store.backlog.due().items():
            with self._connect() as connection:
                for _ in range(jobs - _waiting_messages(connection, queue)):
                    self._celery.send_task(
                        _TASK, [queue], queue=broker_name(queue), connection=connection, retry=False
                    )

    def _connect(self) -> Any:
        return self._celery.connection_for_write(transport_options={"max_retries": 0})


def default_queues() -> list[Queue]:
    return [queue for queue in QUEUES if queue != "gpu" or has_gpu_driver()]


def run_worker(store: Store, concurrency: int, queues: Sequence[Queue]) -> int:
    """Take jobs from the broker until SIGTERM or Ctrl-C. Returns the exit status."""
    settings, stopping = store.settings, Stopping()
    celery = open_celery(settings)
    executor = Executor(store, queues, stopping)
    # Workers sweep too, so that lost jobs start again while no API process is up.
    sweeper = CeleryRunner(store)

    def convert(queue: Queue) -> None:
        try:
            executor.run_next(queue)
        except UNAVAILABLE as error:
            log.warning("the database is unavailable: %s", cause_of(error))

    def drain(sig: str, **_: object) -> None:
        stopping.begin(settings.drain_timeout if sig == "SIGTERM" else 0)

    celery.task(convert, name=_TASK, shared=False)
    signals.worker_shutting_down.connect(drain, weak=False)
    # Threads are enough, because a job's work is done by child processes with their own timeout.
    worker = celery.Worker(
        pool_cls="threads",
        concurrency=concurrency,
        queues=[broker_name(queue) for queue in queues],
        # Celery would otherwise lower the whole process's logging to warnings.
        loglevel=logging.getLogger().level,
        quiet=True,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    )
    log.info("taking jobs from the queues: %s", ", ".join(queues))
    log.info("each of %d at once may use %d bytes", concurrency, settings.job_memory_bytes)
    stopping.exit_if_stuck_for(settings.database_timeout + TIMEOUTS["socket_timeout"])
    executor.start(expects_a_gpu="gpu" in queues)
    sweeper.start()
    try:
        worker.start()
    finally:
        sweeper.stop()
        executor.stop()
    return int(worker.exitcode or 0)


def _waiting_messages(connection: Any, queue: Queue) -> int:
    return int(connection.default_channel.queue_declare(broker_name(queue)).message_count)
