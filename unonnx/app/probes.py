"""Routes for load balancers and orchestrators."""

import logging

from fastapi import APIRouter, HTTPException

from unonnx.app.service import TheService

log = logging.getLogger(__name__)

router = APIRouter(tags=["probes"])


@router.get("/healthz")
async def check_health() -> dict[str, str]:
    """The process is alive."""
    return {"status": "ok"}


@router.get("/readyz")
def check_readiness(service: TheService) -> dict[str, str]:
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
    return {"status": "ok"}
