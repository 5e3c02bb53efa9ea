"""Run jobs on Celery workers. A message is only a job's id, and losing one loses nothing."""

import logging
from typing import Any

from celery import Celery

from unonnx.errors import UsageError
from unonnx.store.settings import Settings
from unonnx.store.state import Store
from unonnx.worker.job import run_job
from unonnx.worker.runner import Runner

log = logging.getLogger(__name__)

QUEUE = "unonnx"
_TASK = "unonnx.convert"
# Without these, a frozen Redis blocks a request for good.
_IMPATIENT = {"socket_timeout": 2, "socket_connect_timeout": 2, "max_retries": 0}


class CeleryRunner(Runner):
    """The API's side: it publishes the ids of queued jobs."""

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._celery = _celery(store.settings)

    def submit(self, id: str) -> None:
        try:
            with self._connect() as connection:
                self._publish(connection, id)
        except Exception as error:
            log.warning("conversion %s: can't reach the broker, will try again: %s", id, error)

    def check(self) -> None:
        super().check()
        with self._connect() as connection:
            _waiting_messages(connection)

    def _dispatch(self) -> None:
        queued = self._store.jobs.queued()
        if not queued:
            return
        with self._connect() as connection:
            # Some job has no message. There is no telling which, and a duplicate is harmless.
            if _waiting_messages(connection) < len(queued):
                for id in queued:
                    self._publish(connection, id)

    def _connect(self) -> Any:
        return self._celery.connection_for_write(transport_options=_IMPATIENT)

    def _publish(self, connection: Any, id: str) -> None:
        self._celery.send_task(_TASK, args=[id], connection=connection, retry=False)


def run_worker(store: Store, concurrency: int) -> int:
    """Take jobs from the broker until SIGTERM or Ctrl-C. Returns the exit status."""
    celery = _celery(store.settings)

    def convert(id: str) -> None:
        run_job(store, id)

    celery.task(convert, name=_TASK, shared=False)
    # Threads are enough, because a job's work is done by child processes with their own timeout.
    worker = celery.Worker(
        pool_cls="threads",
        concurrency=concurrency,
        # Celery would otherwise lower the whole process's logging to warnings.
        loglevel=logging.getLogger().level,
        quiet=True,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    )
    worker.start()
    return int(worker.exitcode or 0)


def _waiting_messages(connection: Any) -> int:
    return int(connection.default_channel.queue_declare(QUEUE).message_count)


def _celery(settings: Settings) -> Celery:
    if not (settings.broker_url or "").startswith(("redis://", "rediss://")):
        raise UsageError("UNONNX_BROKER_URL must be set to a redis:// or rediss:// URL")
    celery = Celery("unonnx", broker=settings.broker_url, set_as_current=False)
    celery.conf.update(
        task_default_queue=QUEUE,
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
