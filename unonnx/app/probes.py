"""Routes for load balancers and orchestrators."""

from fastapi import APIRouter

from unonnx.app.readiness import Readiness
from unonnx.app.service import TheService

router = APIRouter(tags=["probes"])


@router.get("/healthz")
async def check_health() -> dict[str, str]:
    """The process is alive."""
    return {"status": "ok"}


@router.get("/readyz")
async def check_readiness(service: TheService) -> Readiness:
    """The database, the storage and the queue all answer. Otherwise 503."""
    return await service.checks.run()
