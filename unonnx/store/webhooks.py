"""The outbox of webhooks, and the secrets that sign them.

A message is written in the same transaction as the final state that it announces, so neither
exists without the other. It is kept until it has been sent, even if its conversion is deleted.
"""

import base64
import json
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa

from unonnx.schemas import WebhookDelivery, WebhookStatus
from unonnx.store.tables import conversions, now, unlocked, upsert, webhook_secrets, webhooks

# Well over the time that one try may take. After it, the sender is taken for dead.
LEASE = timedelta(seconds=60)
_TEXT_LIMIT = 500

_row = webhooks.c


@dataclass(frozen=True)
class Message:
    conversion_id: str
    owner: str
    url: str
    body: str
    attempt: int


def subscribe(connection: sa.Connection, id: str, owner: str, url: str) -> None:
    values = {"id": id, "owner": owner, "url": url, "status": "waiting", "attempts": 0}
    connection.execute(webhooks.insert().values(values))


def url_of(connection: sa.Connection, id: str) -> str | None:
    url: str | None = connection.scalar(sa.select(_row.url).where(_row.id == id))
    return url


def announce(connection: sa.Connection, ended: Mapping[Any, Any]) -> None:
    """Queue the message for the row of a conversion that has ended, if it has a webhook."""
    waiting = webhooks.update().where(_row.id == ended["id"], _row.status == "waiting")
    connection.execute(waiting.values(status="pending", due_at=now(), body=_body(ended)))


def hand_over(connection: sa.Connection, owner: str, heir: str) -> None:
    """The secret goes with the messages, so that their receivers need no change."""
    for table in (webhooks, webhook_secrets):
        connection.execute(table.update().where(table.c.owner == owner).values(owner=heir))


def forget_secret(connection: sa.Connection, owner: str) -> None:
    connection.execute(webhook_secrets.delete().where(webhook_secrets.c.owner == owner))


def _body(ended: Mapping[Any, Any]) -> str:
    """Small whatever the model holds, as the specification recommends."""
    data = {name: ended[name] for name in ("id", "name", "target", "status", "verdict")}
    data["reason"] = ended["reason"] and ended["reason"][:_TEXT_LIMIT]
    data["error"] = ended["error"] and {
        **{name: ended["error"][name] for name in ("type", "title", "status")},
        "detail": ended["error"]["detail"][:_TEXT_LIMIT],
    }
    timestamp = ended["finished_at"].isoformat().replace("+00:00", "Z")
    event = {"type": f"conversion.{ended['status']}", "timestamp": timestamp, "data": data}
    return json.dumps(event, separators=(",", ":"))


class Webhooks:
    def __init__(self, engine: sa.Engine) -> None:
        self._engine = engine

    def secret(self, owner: str) -> str:
        """Made on first use. It has to be stored as it is, since signing needs it."""
        fresh = f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"
        query = sa.select(webhook_secrets.c.secret).where(webhook_secrets.c.owner == owner)
        with self._engine.begin() as connection:
            if connection.scalar(query) is None:
                row = {"owner": owner, "secret": fresh}
                # Of two processes that get here at once, the second must change nothing.
                connection.execute(upsert(connection, webhook_secrets, row, {"owner": owner}))
            secret: str = connection.scalars(query).one()
        return secret

    def delivery(self, id: str) -> WebhookDelivery | None:
        with self._engine.connect() as connection:
            row = connection.execute(webhooks.select().where(_row.id == id)).mappings().first()
        return None if row is None else WebhookDelivery(**row, next_attempt_at=row["due_at"])

    def claim_due(self, limit: int) -> list[Message]:
        """Each message goes to one caller, however many processes ask."""
        due = sa.select(_row.id).where(_row.due_at <= now()).order_by(_row.due_at).limit(limit)
        with self._engine.begin() as connection:
            # Asking first spares SQLite its write lock while there is nothing to send.
            if not (ids := list(connection.scalars(due.with_for_update(skip_locked=True)))):
                return []
            claim = (
                webhooks.update()
                .where(_row.id.in_(ids), _row.due_at <= now())
                .values(attempts=_row.attempts + 1, due_at=now() + LEASE)
                .returning(_row.id, _row.owner, _row.url, _row.body, _row.attempts)
            )
            return [Message(*row) for row in connection.execute(claim)]

    def record(
        self, message: Message, status: WebhookStatus, result: str, retry_at: datetime | None = None
    ) -> None:
        """Counts only while no later attempt has taken the message over."""
        held = (_row.id == message.conversion_id) & (_row.attempts == message.attempt)
        update = webhooks.update().where(held)
        with self._engine.begin() as connection:
            connection.execute(update.values(status=status, last_result=result, due_at=retry_at))

    def forget_orphans(self, limit: int) -> int:
        """Remove what was kept past its conversion only to be sent. Returns how many."""
        has_conversion = sa.exists().where(conversions.c.id == _row.id)
        orphans = unlocked(_row.id, _row.due_at.is_(None) & ~has_conversion, limit)
        with self._engine.begin() as connection:
            return connection.execute(webhooks.delete().where(orphans)).rowcount
