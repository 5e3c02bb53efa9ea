"""Run jobs on Celery workers. A message is only a job's id, and losing one loses nothing."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from celery import Celery, signals

from unonnx.config.logs import about
from unonnx.config.settings import Settings
from unonnx.errors import UsageError
from unonnx.store.records import QUEUES, Job, Queue
from unonnx.store.state import Store
from unonnx.worker.executor import Executor
from unonnx.worker.runner import Runner

log = logging.getLogger(__name__)

_TASK = "unonnx.convert"
# Without these, a frozen Redis blocks a request for good.
_IMPATIENT = {"socket_timeout": 2, "socket_connect_timeout": 2, "max_retries": 0}


class CeleryRunner(Runner):
    """Publishes the ids of queued jobs."""

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._celery = _celery(store.settings)

    def drain(self, seconds: float) -> None:
        """It runs no job itself."""

    def submit(self, job: Job) -> None:
        try:
            with self._connect() as connection:
                self._publish(connection, job.queue, job.id)
        except Exception as error:
            about(log, job.id).warning("can't reach the broker, will try again: %s", error)

    def check(self) -> None:
        super().check()
        with self._connect() as connection:
            _waiting_messages(connection, "cpu")

    def _dispatch(self) -> None:
        for queue in QUEUES:
            if not (queued := self._store.jobs.queued(queue=queue)):
                continue
            with self._connect() as connection:
                # Some job has no message. There is no telling which, and a duplicate is harmless.
                if _waiting_messages(connection, queue) < len(queued):
                    for id in queued:
                        self._publish(connection, queue, id)

    def _connect(self) -> Any:
        return self._celery.connection_for_write(transport_options=_IMPATIENT)

    def _publish(self, connection: Any, queue: Queue, id: str) -> None:
        self._celery.send_task(
            _TASK, args=[id], queue=_broker_name(queue), connection=connection, retry=False
        )


def default_queues() -> list[Queue]:
    has_gpu = any(Path(device).exists() for device in ("/dev/nvidiactl", "/dev/dxg"))
    return [queue for queue in QUEUES if queue != "gpu" or has_gpu]


def run_worker(store: Store, concurrency: int, queues: Sequence[Queue]) -> int:
    """Take jobs from the broker until SIGTERM or Ctrl-C. Returns the exit status."""
    celery = _celery(store.settings)
    executor = Executor(store, queues)
    # Workers sweep too, so that lost jobs start again while no API process is up.
    sweeper = CeleryRunner(store)

    def convert(id: str) -> None:
        executor.run(id)

    def drain(sig: str, **_: object) -> None:
        executor.drain(store.settings.drain_timeout if sig == "SIGTERM" else 0)

    celery.task(convert, name=_TASK, shared=False)
    signals.worker_shutting_down.connect(drain, weak=False)
    # Threads are enough, because a job's work is done by child processes with their own timeout.
    worker = celery.Worker(
        pool_cls="threads",
        concurrency=concurrency,
        queues=[_broker_name(queue) for queue in queues],
        # Celery would otherwise lower the whole process's logging to warnings.
        loglevel=logging.getLogger().level,
        quiet=True,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    )
    log.info("taking jobs from the queues: %s", ", ".join(queues))
    executor.start()
    sweeper.start()
    try:
        worker.start()
    finally:
        sweeper.stop()
        executor.stop()
    return int(worker.exitcode or 0)


def _broker_name(queue: Queue) -> str:
    return f"unonnx.{queue}"


def _waiting_messages(connection: Any, queue: Queue) -> int:
    return int(connection.default_channel.queue_declare(_broker_name(queue)).message_count)


def _celery(settings: Settings) -> Celery:
    if not (settings.broker_url or "").startswith(("redis://", "rediss://")):
        raise UsageError("UNONNX_BROKER_URL must be set to a redis:// or rediss:// URL")
    celery = Celery("unonnx", broker=settings.broker_url, set_as_current=False)
    celery.conf.update(
        task_default_queue=_broker_name("cpu"),
        task_ignore_result=True,
        # Together, these keep a busy worker from reserving a job that an idle one could run.
        task_acks_late=True,
        worker_prefetch_multiplier=1,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
        worker_redirect_stdouts=False,
    )
    return celery
