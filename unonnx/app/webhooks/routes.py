"""The routes about webhooks. While they are served, webhooks are sent."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import APIRouter, FastAPI, HTTPException, Response

from unonnx.app.access import Owner, TheJob
from unonnx.app.service import TheService
from unonnx.app.webhooks.courier import deliver_for_ever
from unonnx.schemas import WebhookDelivery, WebhookSecret


@asynccontextmanager
async def _sending(app: FastAPI) -> AsyncIterator[None]:
    courier = asyncio.create_task(deliver_for_ever(app.state.service.store))
    try:
        yield
    finally:
        courier.cancel()
        await asyncio.wait([courier])


router = APIRouter(prefix="/v1", tags=["webhooks"], lifespan=_sending)


@router.get("/webhook-secret")
def get_webhook_secret(service: TheService, owner: Owner, response: Response) -> WebhookSecret:
    """Show the secret that signs this key's webhooks, and no other key's."""
    response.headers["Cache-Control"] = "no-store"
    return WebhookSecret(secret=service.store.webhooks.secret(owner))


@router.get("/conversions/{id}/webhook")
def get_webhook(job: TheJob, service: TheService) -> WebhookDelivery:
    """Show how the delivery of a conversion's webhook stands."""
    delivery = service.store.webhooks.delivery(job.id)
    if delivery is None:
        raise HTTPException(404, "The conversion was submitted without a webhook.")
    return delivery
