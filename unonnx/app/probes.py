"""Routes for load balancers and orchestrators."""

import logging
from typing import Literal

from fastapi import APIRouter, HTTPException
from pydantic import BaseModel, Field

from unonnx.app.service import TheService
from unonnx.store.state import Store

log = logging.getLogger(__name__)

router = APIRouter(tags=["probes"])


class Readiness(BaseModel):
    status: Literal["ok"]
    sandbox: Literal["complete", "incomplete", "unknown"] = Field(
        description="How well the workers confine jobs. It is unknown while there is no worker."
    )
    warnings: list[str] = Field(description="Protections that are missing, and unserved queues.")


@router.get("/healthz")
async def check_health() -> dict[str, str]:
    """The process is alive."""
    return {"status": "ok"}


@router.get("/readyz")
def check_readiness(service: TheService) -> Readiness:
    """The database, the storage and the queue all answer. Otherwise 503."""
    checks = {
        "database": service.store.jobs.check,
        "storage": service.store.blobs.check,
        "queue": service.runner.check,
    }
    failing = []
    for name, check in checks.items():
        try:
            check()
        except Exception as error:
            # The cause may name hosts and paths, so only the log gets it.
            log.warning("the %s is unavailable: %s", name, error)
            failing.append(name)
    if failing:
        raise HTTPException(503, f"Unavailable: {', '.join(failing)}.")
    return _readiness(service.store)


def _readiness(store: Store) -> Readiness:
    workers = store.workers.present()
    gaps = sorted({gap for worker in workers for gap in worker.missing_protections})
    waiting = {queue for status, queue in store.jobs.unfinished() if status == "queued"}
    unserved = sorted(waiting - {queue for worker in workers for queue in worker.queues})
    return Readiness(
        status="ok",
        sandbox="incomplete" if gaps else "complete" if workers else "unknown",
        warnings=gaps
        + [f"Jobs wait in the {queue} queue, which has no worker." for queue in unserved],
    )
