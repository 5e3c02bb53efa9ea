"""Folders in storage that no conversion refers to: uploads on their way, and deleted conversions.

Each is recorded for as long as it may hold files, so a killed process leaves none behind for good.
"""

from collections.abc import Sequence
from datetime import timedelta

import sqlalchemy as sa

from unonnx.store.tables import loose_folders, now, unlocked

HOLD = timedelta(minutes=2)

_row = loose_folders.c
_held = _row.held_until.is_not(None)


class UploadAbandoned(Exception):
    """The upload's hold ran out, so its files may be gone."""


class LooseFolders:
    def __init__(self, engine: sa.Engine) -> None:
        self._engine = engine

    def hold(self, id: str) -> None:
        self._execute(loose_folders.insert().values(id=id, held_until=now() + HOLD))

    def renew(self, id: str) -> None:
        self._execute(
            loose_folders.update().where(_row.id == id, _held).values(held_until=now() + HOLD)
        )

    def abandoned(self, limit: int | None = None) -> list[str]:
        """The folders to remove. From now on, none of them can become a conversion's."""
        expired = loose_folders.update().where(unlocked(_row.id, _row.held_until < now()))
        with self._engine.begin() as connection:
            connection.execute(expired.values(held_until=None))
            return list(connection.scalars(sa.select(_row.id).where(~_held).limit(limit)))

    def forget(self, *ids: str) -> None:
        self._execute(loose_folders.delete().where(unlocked(_row.id, _row.id.in_(ids))))

    def _execute(self, statement: sa.Executable) -> None:
        with self._engine.begin() as connection:
            connection.execute(statement)


def adopt(connection: sa.Connection, id: str) -> None:
    """Call in the transaction that creates the conversion."""
    if not connection.execute(loose_folders.delete().where(_row.id == id, _held)).rowcount:
        raise UploadAbandoned


def abandon(connection: sa.Connection, ids: Sequence[str]) -> None:
    """Call in the transaction that deletes the conversions."""
    if ids:
        connection.execute(loose_folders.insert(), [{"id": id} for id in ids])
