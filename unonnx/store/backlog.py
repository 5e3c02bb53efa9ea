"""Questions about the jobs that wait, and about what a key has."""

from collections import Counter

import sqlalchemy as sa

from unonnx.schemas import UNFINISHED, Status
from unonnx.store import routing, turns
from unonnx.store.records import QUEUES, Limits, Queue
from unonnx.store.tables import conversions, now
from unonnx.store.workers import Workers

_row = conversions.c
_queued = _row.status == "queued"


class QueueFull(Exception):
    """The owner has as many queued jobs as it may."""


class QuotaExceeded(Exception):
    """The owner has stored as much as it may."""


class Backlog:
    def __init__(self, engine: sa.Engine) -> None:
        self._engine = engine
        self._workers = Workers(engine)

    def next_in_turn(self, queue: Queue | None = None) -> str | None:
        """The id of the job to start now."""
        query = turns.in_turn(sa.select(_row.id).where(_is_due()))
        if queue is not None:
            query = query.where(routing.is_for(queue, self._workers.present()))
        query = query.limit(1).with_for_update(of=conversions, skip_locked=True)
        with self._engine.connect() as connection:
            return connection.scalar(query)

    def due(self) -> dict[Queue, int]:
        """How many jobs could start now. One that either of two queues may take counts in both."""
        present = self._workers.present()
        counts = (sa.func.count().filter(routing.is_for(queue, present)) for queue in QUEUES)
        with self._engine.connect() as connection:
            row = connection.execute(sa.select(*counts).where(_is_due())).one()
        return {queue: count for queue, count in zip(QUEUES, row, strict=True) if count}

    def unfinished(self) -> Counter[tuple[Status, Queue]]:
        query = sa.select(_row.status, _row.queue).where(_row.status.in_(UNFINISHED))
        with self._engine.connect() as connection:
            return Counter((status, queue) for status, queue in connection.execute(query))

    def waiting_for(self) -> list[str]:
        """Each thing that a job which was put off waits for."""
        query = sa.select(_row.waiting_for).where(_queued, _row.waiting_for.is_not(None))
        with self._engine.connect() as connection:
            return sorted(connection.scalars(query.distinct()))

    def usage(self, owner: str) -> Limits:
        with self._engine.connect() as connection:
            return _usage(connection, owner)


def enforce(connection: sa.Connection, owner: str, limits: Limits, queues_one: bool) -> None:
    """Call in the transaction that has added a conversion."""
    usage = _usage(connection, owner)
    if queues_one and usage.queued > limits.queued:
        raise QueueFull
    if usage.stored_bytes > limits.stored_bytes:
        raise QuotaExceeded


def _usage(connection: sa.Connection, owner: str) -> Limits:
    queued = sa.select(sa.func.count()).where(_row.owner == owner, _queued)
    stored = sa.select(sa.func.sum(_row.stored_bytes)).where(_row.owner == owner)
    return Limits(connection.scalars(queued).one(), int(connection.scalar(stored) or 0))


def _is_due() -> sa.ColumnElement[bool]:
    return _queued & (_row.not_before.is_(None) | (_row.not_before <= now()))
