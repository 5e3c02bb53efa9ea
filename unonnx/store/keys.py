"""API keys. Only a digest of each is stored."""

import hashlib
import re
import secrets
import time
import uuid
from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from unonnx.errors import UsageError
from unonnx.store.tables import api_keys, now

_NAME = re.compile(r"\w[\w.@+ -]{0,63}")
_MINUTE = 60.0

_row = api_keys.c
_active = _row.revoked_at.is_(None)


@dataclass(frozen=True)
class Key:
    name: str
    created_at: datetime
    revoked_at: datetime | None


class Keys:
    def __init__(self, engine: sa.Engine) -> None:
        self._engine = engine

    def create(self, name: str) -> str:
        """Returns the key itself, which can't be looked up again."""
        if not _NAME.fullmatch(name):
            raise UsageError(
                f"{name!r} can't name a key. Use up to 64 letters, digits, spaces and . _ @ + -, "
                "starting with a letter or digit."
            )
        secret = f"unonnx_{secrets.token_urlsafe(32)}"
        values = {"id": uuid.uuid4().hex, "name": name, "digest": _digest(secret), "busy_until": 0}
        try:
            with self._engine.begin() as connection:
                connection.execute(api_keys.insert().values(created_at=now(), **values))
        except sa.exc.IntegrityError:
            raise UsageError(f"There is a key named {name!r} already.") from None
        return secret

    def all(self) -> list[Key]:
        query = sa.select(_row.name, _row.created_at, _row.revoked_at).order_by(_row.created_at)
        with self._engine.connect() as connection:
            return [Key(*row) for row in connection.execute(query)]

    def revoke(self, name: str) -> None:
        update = api_keys.update().where(_row.name == name, _active).values(revoked_at=now())
        with self._engine.begin() as connection:
            if not (_NAME.fullmatch(name) and connection.execute(update).rowcount):
                raise UsageError(f"There is no active key named {name!r}.")

    def in_use(self) -> bool:
        """Revoked keys count, so that revoking the last one doesn't open the service to all."""
        with self._engine.connect() as connection:
            return connection.scalar(sa.select(_row.id).limit(1)) is not None

    def identify(self, secret: str) -> str | None:
        """The id of an active key, which is what owns conversions."""
        query = sa.select(_row.id).where(_row.digest == _digest(secret), _active)
        with self._engine.connect() as connection:
            id: str | None = connection.scalar(query)
        return id

    def spend_request(self, id: str, per_minute: int) -> float | None:
        """Count a request, or return the seconds until the key may make another.

        This is a token bucket kept as one number, in the database so that all processes share it.
        Each request moves `busy_until` on by its share of a minute, up to a minute ahead.
        """
        instant, cost = time.time(), _MINUTE / per_minute
        latest = instant + (_MINUTE - cost)
        start = sa.case((_row.busy_until > instant, _row.busy_until), else_=instant)
        spend = api_keys.update().where(_row.id == id, _row.busy_until <= latest)
        with self._engine.begin() as connection:
            if connection.execute(spend.values(busy_until=start + cost)).rowcount:
                return None
            busy_until = connection.scalars(sa.select(_row.busy_until).where(_row.id == id)).one()
        return float(busy_until - latest)


def _digest(secret: str) -> str:
    # A slow hash protects guessable passwords. This is 256 random bits.
    return hashlib.sha256(secret.encode()).hexdigest()
