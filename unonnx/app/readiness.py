"""Ask the database, the storage and the queue how they are, all at once and not for long."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Literal

from fastapi import HTTPException
from pydantic import BaseModel, Field

from unonnx.store.blobs import StorageFull
from unonnx.store.database import cause_of
from unonnx.store.state import Store

log = logging.getLogger(__name__)

_STORAGE_FULL = "The storage's disk is full: uploads are refused, and jobs wait for room."


class Readiness(BaseModel):
    status: Literal["ok", "degraded"] = Field(
        description="It is degraded while a fault of a host, such as a full disk, holds jobs up."
    )
    sandbox: Literal["complete", "incomplete", "unknown"] = Field(
        description="How well the workers confine jobs. It is unknown while there is no worker."
    )
    gpus: list[str] = Field(
        description="The name of each GPU that a worker computed on when it started."
    )
    warnings: list[str] = Field(
        description="What holds jobs up, missing protections, failed GPUs, and unserved queues."
    )


class Checks:
    def __init__(self, store: Store, check_queue: Callable[[], None]) -> None:
        self._timeout = store.settings.database_timeout
        self._checks: dict[str, Callable[[], object]] = {
            "database": lambda: _as_recorded(store),
            "storage": lambda: _is_full(store),
            "queue": check_queue,
        }
        # Requests share a check that is under way, so one that hangs holds a single thread.
        self._threads = ThreadPoolExecutor(len(self._checks), "readiness")
        self._running: dict[str, Future[object]] = {}

    async def run(self) -> Readiness:
        results = await asyncio.gather(*map(self._result_of, self._checks))
        pairs = zip(self._checks, results, strict=True)
        if failing := [name for name, result in pairs if isinstance(result, Exception)]:
            raise HTTPException(503, f"Unavailable: {', '.join(failing)}.", {"Retry-After": "5"})
        readiness, is_full, _ = results
        assert isinstance(readiness, Readiness)
        if is_full:
            warnings = [_STORAGE_FULL, *readiness.warnings]
            return readiness.model_copy(update={"status": "degraded", "warnings": warnings})
        return readiness

    async def _result_of(self, name: str) -> object:
        if name not in self._running or self._running[name].done():
            self._running[name] = self._threads.submit(self._checks[name])
        try:
            async with asyncio.timeout(self._timeout):
                return await asyncio.wrap_future(self._running[name])
        except Exception as error:
            # The cause may name hosts and paths, so only the log gets it.
            log.warning("the %s is unavailable: %r", name, cause_of(error))
            return error


def _is_full(store: Store) -> bool:
    """That leaves the service ready, since a full disk is emptied through it."""
    try:
        store.blobs.check()
    except StorageFull:
        return True
    return False


def _as_recorded(store: Store) -> Readiness:
    workers = store.workers.present()
    faults = sorted({worker.trouble for worker in workers if worker.trouble})
    faults += [f"Jobs wait for {what}." for what in store.backlog.waiting_for()]
    gaps = sorted({gap for worker in workers for gap in worker.missing_protections})
    gpu_faults = sorted({fault for worker in workers for fault in worker.gpu_faults})
    served = {queue for worker in workers for queue in worker.queues}
    unserved = sorted(store.backlog.due().keys() - served)
    return Readiness(
        status="degraded" if faults else "ok",
        sandbox="incomplete" if gaps else "complete" if workers else "unknown",
        gpus=sorted(name for worker in workers for name in worker.gpus),
        warnings=[
            *faults,
            *gaps,
            *(f"A worker's GPU failed to start. {fault}" for fault in gpu_faults),
            *(f"Jobs wait in the {queue} queue, which has no worker." for queue in unserved),
        ],
    )
