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
from unonnx.store import webhooks
from unonnx.store.allowance import MINUTE, Allowances
from unonnx.store.database import UNAVAILABLE
from unonnx.store.records import NO_KEY
from unonnx.store.tables import api_keys, conversions, now

_NAME = re.compile(r"\w[\w.@+ -]{0,63}")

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
        self.known_to_be_in_use = False
        self._own_allowances = Allowances()

    def create(self, name: str, adopt: bool = False) -> str:
        """Returns the key itself, which can't be looked up again.

        With `adopt`, it gets the conversions that were made without a key.
        """
        if not _NAME.fullmatch(name):
            raise UsageError(
                f"{name!r} can't name a key. Use up to 64 letters, digits, spaces and . _ @ + -, "
                "starting with a letter or digit."
            )
        id, secret = uuid.uuid4().hex, _new_secret()
        values = {"id": id, "name": name, "digest": digest_of(secret), "busy_until": 0}
        try:
            with self._engine.begin() as connection:
                connection.execute(api_keys.insert().values(created_at=now(), **values))
                if adopt:
                    ownerless = conversions.update().where(conversions.c.owner == NO_KEY)
                    connection.execute(ownerless.values(owner=id))
                    webhooks.hand_over(connection, NO_KEY, id)
        except sa.exc.IntegrityError:
            raise UsageError(
                f"There is a key named {name!r} already. `unonnx keys rotate` replaces its secret."
            ) from None
        return secret

    def rotate(self, name: str, *, revoked: bool = False, webhook_secret: bool = False) -> str:
        """A new secret for the same conversions. `revoked` brings the name's last key back."""
        secret = _new_secret()
        # An active key is always the newest of its name.
        newest = api_keys.select().where(_row.name == name).order_by(_row.created_at.desc())
        with self._engine.begin() as connection:
            key = connection.execute(newest).first() if _NAME.fullmatch(name) else None
            if key is None:
                raise UsageError(f"There is no active key named {name!r}.")
            if key.revoked_at and not revoked:
                raise UsageError(
                    f"There is no active key named {name!r}. "
                    "--revoked brings the revoked one back, with its conversions."
                )
            update = api_keys.update().where(_row.id == key.id)
            connection.execute(update.values(digest=digest_of(secret), revoked_at=None))
            if webhook_secret:
                webhooks.forget_secret(connection, key.id)
        return secret

    def count_ownerless(self) -> int:
        """The conversions that were made without a key."""
        query = sa.select(sa.func.count()).where(conversions.c.owner == NO_KEY)
        with self._engine.connect() as connection:
            return connection.scalars(query).one()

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
        if not self.known_to_be_in_use:
            with self._engine.connect() as connection:
                self.known_to_be_in_use = connection.scalar(sa.select(_row.id).limit(1)) is not None
        return self.known_to_be_in_use

    def identify(self, secret: str) -> str | None:
        """The id of an active key, which is what owns conversions."""
        query = sa.select(_row.id).where(_row.digest == digest_of(secret), _active)
        with self._engine.connect() as connection:
            id: str | None = connection.scalar(query)
        return id

    def spend_request(self, id: str, per_minute: int) -> float | None:
        """Count a request, or return the seconds until the key may make another.

        The count is in the database, so that all processes share it. While that can't be written,
        each keeps its own: a full disk must not keep a key from reading, or from freeing room.
        """
        try:
            return self._spend_shared(id, per_minute)
        except UNAVAILABLE:
            return self._own_allowances.spend(id, per_minute)

    def _spend_shared(self, id: str, per_minute: int) -> float | None:
        instant, cost = time.time(), MINUTE / per_minute
        latest = instant + (MINUTE - cost)
        start = sa.case((_row.busy_until > instant, _row.busy_until), else_=instant)
        spend = api_keys.update().where(_row.id == id, _row.busy_until <= latest)
        with self._engine.begin() as connection:
            if connection.execute(spend.values(busy_until=start + cost)).rowcount:
                return None
            busy_until = connection.scalars(sa.select(_row.busy_until).where(_row.id == id)).one()
        return float(busy_until - latest)


def _new_secret() -> str:
    return f"unonnx_{secrets.token_urlsafe(32)}"


def digest_of(secret: str) -> str:
    # A slow hash protects guessable passwords. This is 256 random bits.
    return hashlib.sha256(secret.encode()).hexdigest()
