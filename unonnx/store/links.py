"""Read-only links to single conversions. Only a digest of each one's token is stored."""

import secrets
import uuid
from collections.abc import Sequence

import sqlalchemy as sa

from unonnx.schemas import Link
from unonnx.store.keys import digest_of
from unonnx.store.tables import api_keys, conversions, links, now

# No key begins like this.
TOKEN_PREFIX = "link_"
MAX_LINKS = 100

_row = links.c


class TooManyLinks(Exception):
    """The conversion has as many links as it may."""


class Links:
    def __init__(self, engine: sa.Engine) -> None:
        self._engine = engine

    def create(self, conversion_id: str) -> tuple[Link, str] | None:
        """The link and its token, which can't be looked up again. None without the conversion."""
        link = Link(id=uuid.uuid4().hex, created_at=now())
        token = TOKEN_PREFIX + secrets.token_urlsafe(32)
        row = link.model_dump() | {"conversion_id": conversion_id, "digest": digest_of(token)}
        conversion = sa.select(conversions.c.id).where(conversions.c.id == conversion_id)
        count = sa.select(sa.func.count()).where(_row.conversion_id == conversion_id)
        with self._engine.begin() as connection:
            # Held, so that a deletion at the same time leaves no link behind.
            if connection.scalar(conversion.with_for_update()) is None:
                return None
            connection.execute(links.insert().values(row))
            if connection.scalars(count).one() > MAX_LINKS:
                raise TooManyLinks
        return link, token

    def of(self, conversion_id: str) -> list[Link]:
        query = sa.select(_row.id, _row.created_at).where(_row.conversion_id == conversion_id)
        with self._engine.connect() as connection:
            rows = connection.execute(query.order_by(_row.created_at)).mappings()
            return [Link.model_validate(dict(row)) for row in rows]

    def revoke(self, conversion_id: str, id: str) -> bool:
        delete = links.delete().where(_row.conversion_id == conversion_id, _row.id == id)
        with self._engine.begin() as connection:
            return connection.execute(delete).rowcount > 0

    def identify(self, token: str) -> tuple[str, str] | None:
        """The ids of the link and of its conversion. A revoked key's links open nothing."""
        query = (
            sa.select(_row.id, _row.conversion_id)
            .join(conversions, conversions.c.id == _row.conversion_id)
            .outerjoin(api_keys, api_keys.c.id == conversions.c.owner)
            .where(_row.digest == digest_of(token), api_keys.c.revoked_at.is_(None))
        )
        with self._engine.connect() as connection:
            found = connection.execute(query).first()
        return (found.id, found.conversion_id) if found else None


def forget(connection: sa.Connection, conversion_ids: Sequence[str]) -> None:
    """Call in the transaction that deletes the conversions."""
    connection.execute(links.delete().where(_row.conversion_id.in_(conversion_ids)))
