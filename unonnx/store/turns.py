"""Keys take turns: the next job is the oldest of the key whose last start is longest ago."""

import sqlalchemy as sa

from unonnx.store.tables import conversions, now, turns, upsert


def in_turn(jobs: sa.Select[str]) -> sa.Select[str]:
    joined = jobs.outerjoin(turns, turns.c.owner == conversions.c.owner)
    return joined.order_by(turns.c.taken_at.nulls_first(), conversions.c.created_at)


def take(connection: sa.Connection, owner: str) -> None:
    row = {"owner": owner, "taken_at": now()}
    connection.execute(upsert(connection, turns, row, row))
