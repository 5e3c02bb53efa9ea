"""Which processes run jobs now, so that any API process can report on them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from datetime import timedelta

import sqlalchemy as sa

from unonnx.store.records import Queue
from unonnx.store.tables import now, unlocked, upsert, workers

_SILENCE = timedelta(seconds=30)


@dataclass(frozen=True)
class Worker:
    id: str
    queues: Sequence[Queue]
    missing_protections: Sequence[str]
    trouble: str | None = None
    """A fault of its host that would hold jobs up."""
    gpus: Sequence[str] = ()
    """The names of those that worked when it started."""
    gpu_faults: Sequence[str] = ()


class Workers:
    def __init__(self, engine: sa.Engine) -> None:
        self._engine = engine

    def announce(self, worker: Worker) -> None:
        row = asdict(worker) | {"seen_at": now()}
        with self._engine.begin() as connection:
            connection.execute(upsert(connection, workers, row, row))

    def withdraw(self, worker: Worker) -> None:
        with self._engine.begin() as connection:
            connection.execute(workers.delete().where(workers.c.id == worker.id))

    def forget_silent(self) -> None:
        silent = unlocked(workers.c.id, workers.c.seen_at < now() - _SILENCE)
        with self._engine.begin() as connection:
            connection.execute(workers.delete().where(silent))

    def present(self) -> list[Worker]:
        query = sa.select(*(workers.c[field.name] for field in fields(Worker)))
        with self._engine.connect() as connection:
            rows = connection.execute(query.where(workers.c.seen_at >= now() - _SILENCE))
            return [Worker(*row) for row in rows]
