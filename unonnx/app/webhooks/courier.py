"""Send the messages that are due, and decide when to try again. Every API process does this."""

import asyncio
import logging
import random
from datetime import datetime, timedelta
from http import HTTPStatus

from fastapi.concurrency import run_in_threadpool

from unonnx.app.webhooks.sending import Unreachable, send
from unonnx.app.webhooks.targets import RefusedTarget
from unonnx.config.logs import about
from unonnx.schemas import WebhookStatus
from unonnx.store.state import Store
from unonnx.store.tables import now
from unonnx.store.webhooks import Message

log = logging.getLogger(__name__)

_MINUTE, _HOUR = 60, 3600
# The specification's example, about three days in all.
PAUSES = (5, 5 * _MINUTE, 30 * _MINUTE, *(hours * _HOUR for hours in (2, 5, 10, 14, 20, 24)))
_POLL_SECONDS = 1
_AT_ONCE = 32


async def deliver_for_ever(store: Store) -> None:
    sending: set[asyncio.Task[None]] = set()
    async with asyncio.TaskGroup() as tasks:
        while True:
            try:
                due = await run_in_threadpool(store.webhooks.claim_due, _AT_ONCE - len(sending))
            except Exception as error:
                log.error("can't look for webhooks, will try again: %r", error)
                due = []
            for message in due:
                sending.add(task := tasks.create_task(deliver(store, message)))
                task.add_done_callback(sending.discard)
            await asyncio.sleep(_POLL_SECONDS)


async def deliver(store: Store, message: Message) -> None:
    """Raises nothing. A try that leaves no record is repeated when its lease has run out."""
    record = about(log, message.conversion_id)
    try:
        status, result, retry_at = await _try(store, message)
        await run_in_threadpool(store.webhooks.record, message, status, result, retry_at)
        record.info("webhook %s after try %d. %s", status, message.attempt, result)
    except Exception:
        record.exception("can't send its webhook, will try again")


async def _try(store: Store, message: Message) -> tuple[WebhookStatus, str, datetime | None]:
    # Only tries that left no record lead here, and they must not go on for ever.
    if message.attempt > len(PAUSES) + 1:
        return "failed", "The server failed while sending. Its log has the cause.", None
    secret = await run_in_threadpool(store.webhooks.secret, message.owner)
    try:
        response = await send(message, secret, store.settings.webhook_networks)
    except RefusedTarget as refusal:
        return "failed", f"The URL {refusal}.", None
    except Unreachable as fault:
        result, retry_after = str(fault), ""
    else:
        result = f"The receiver answered {response.status_code}."
        if response.is_success:
            return "delivered", result, None
        if response.status_code == HTTPStatus.GONE:
            return "failed", result, None
        retry_after = response.headers.get("retry-after", "")
    if message.attempt > len(PAUSES):
        return "failed", result, None
    return "pending", result, now() + _pause(message.attempt, retry_after)


def _pause(attempt: int, retry_after: str) -> timedelta:
    asked = min(float(retry_after), PAUSES[-1]) if retry_after.isdecimal() else 0
    # Jitter, or messages that overloaded a receiver together would come back together.
    return timedelta(seconds=max(PAUSES[attempt - 1] * random.uniform(1, 1.2), asked))
