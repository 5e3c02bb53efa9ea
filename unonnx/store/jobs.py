"""The job table, which is the only truth about a conversion.

Every change of state is a conditional UPDATE. So when two workers race, or a worker that was
given up for dead comes back, one write counts and the other changes nothing.
"""

import hashlib
import json
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import sqlalchemy as sa

from unonnx.options import Options, Target
from unonnx.report import Verdict
from unonnx.store.records import Bundle, Job, UploadedFile
from unonnx.store.schemas import UNFINISHED, Conversion, Problem, ProblemKind, Status
from unonnx.store.tables import conversions

LEASE = timedelta(seconds=30)
MAX_CRASHES = 3

_row = conversions.c
_Condition = sa.ColumnElement[bool]


class IdempotencyKeyReused(Exception):
    """The key was first sent with other files or options."""


class Jobs:
    def __init__(self, engine: sa.Engine, lease: timedelta = LEASE) -> None:
        self._engine = engine
        self._lease = lease

    def create(
        self,
        id: str,
        target: Target,
        options: Options,
        uploads: Sequence[UploadedFile],
        idempotency_key: str | None = None,
    ) -> Job:
        """Queue a job, or return the earlier one that has this idempotency key."""
        fingerprint = _fingerprint(target, options, uploads)
        insert = conversions.insert().values(
            id=id,
            name=next(file.name for file in uploads if file.role == "model"),
            target=target,
            options=options.model_dump(mode="json"),
            uploads=[file.model_dump() for file in uploads],
            fingerprint=fingerprint,
            idempotency_key=idempotency_key,
            status="queued",
            attempt=0,
            crashes=0,
            created_at=_now(),
        )
        try:
            return self._fetch(insert.returning(conversions))[0]
        except sa.exc.IntegrityError:
            same_key = conversions.select().where(_row.idempotency_key == idempotency_key)
            if idempotency_key is None or not (earlier := self._fetch(same_key)):
                raise
        if earlier[0].fingerprint != fingerprint:
            raise IdempotencyKeyReused
        return earlier[0]

    def get(self, id: str) -> Job | None:
        return next(iter(self._fetch(conversions.select().where(_row.id == id))), None)

    def newest(
        self, limit: int, before: tuple[datetime, str] | None = None, status: Status | None = None
    ) -> list[Job]:
        query = conversions.select().order_by(_row.created_at.desc(), _row.id.desc()).limit(limit)
        if before is not None:
            query = query.where(sa.tuple_(_row.created_at, _row.id) < before)
        if status is not None:
            query = query.where(_row.status == status)
        return self._fetch(query)

    def queued(self, limit: int | None = None) -> list[str]:
        """The ids of the jobs that wait, oldest first."""
        query = sa.select(_row.id).where(_row.status == "queued").order_by(_row.created_at)
        with self._engine.connect() as connection:
            return list(connection.scalars(query.limit(limit)))

    def cancel(self, id: str) -> None:
        """A running job learns of this at its next heartbeat."""
        self._finish((_row.id == id) & _row.status.in_(UNFINISHED), "canceled")

    def delete(self, id: str) -> None:
        with self._engine.begin() as connection:
            connection.execute(conversions.delete().where(_row.id == id))

    def claim(self, id: str) -> Job | None:
        """Start a new attempt. None if the job is taken, finished or gone."""
        update = (
            conversions.update()
            .where(_row.id == id, _row.status == "queued")
            .values(
                status="running",
                attempt=_row.attempt + 1,
                started_at=_now(),
                lease_expires_at=_now() + self._lease,
            )
        )
        return next(iter(self._fetch(update.returning(conversions))), None)

    def heartbeat(self, job: Job, stage: str | None) -> bool:
        """Renew the lease. False, here and below, means that the attempt has lost the job."""
        return self._update(_held_by(job), stage=stage, lease_expires_at=_now() + self._lease)

    def succeed(self, job: Job, bundle: Bundle, verdict: Verdict, reason: str | None) -> bool:
        result = {"bundle": bundle.model_dump(), "verdict": verdict, "reason": reason}
        return self._finish(_held_by(job), "succeeded", stage=None, **result)

    def fail(self, job: Job, problem: Problem) -> bool:
        return self._finish(_held_by(job), "failed", error=problem.model_dump(mode="json"))

    def hand_back(self, job: Job) -> bool:
        """Queue the job again, through no fault of its own."""
        return self._requeue(_held_by(job))

    def record_crash(self, job: Job) -> bool:
        return self._retry_or_give_up(_held_by(job), "The server's log has the cause.")

    def recover_expired(self) -> bool:
        """Count a crash for each job whose worker has gone silent. False if there was none."""
        expired = (_row.status == "running") & (_row.lease_expires_at < _now())
        return self._retry_or_give_up(expired, "Its worker was killed or stopped responding.")

    def check(self) -> None:
        self.queued(limit=1)

    def close(self) -> None:
        self._engine.dispose()

    def _retry_or_give_up(self, which: _Condition, cause: str) -> bool:
        crashes = _row.crashes + 1
        problem = ProblemKind.CRASHED.problem(f"The job was tried {MAX_CRASHES} times. {cause}")
        error = problem.model_dump(mode="json")
        gave_up = self._finish(
            which & (crashes >= MAX_CRASHES), "failed", crashes=crashes, error=error
        )
        return self._requeue(which & (crashes < MAX_CRASHES), crashes=crashes) or gave_up

    def _requeue(self, which: _Condition, **values: Any) -> bool:
        return self._update(
            which, status="queued", stage=None, started_at=None, lease_expires_at=None, **values
        )

    def _finish(self, which: _Condition, status: Status, **values: Any) -> bool:
        return self._update(
            which, status=status, finished_at=_now(), lease_expires_at=None, **values
        )

    def _update(self, which: _Condition, **values: Any) -> bool:
        with self._engine.begin() as connection:
            return connection.execute(conversions.update().where(which).values(values)).rowcount > 0

    def _fetch(self, statement: sa.Executable) -> list[Job]:
        with self._engine.begin() as connection:
            return [_job(dict(row)) for row in connection.execute(statement).mappings()]


def _held_by(job: Job) -> _Condition:
    return (_row.id == job.id) & (_row.attempt == job.attempt) & (_row.status == "running")


def _job(row: dict[str, Any]) -> Job:
    files = row["bundle"]["files"] if row["bundle"] else []
    conversion = Conversion.model_validate(row | {"files": files})
    return Job.model_validate(row | {"conversion": conversion})


def _fingerprint(target: Target, options: Options, uploads: Sequence[UploadedFile]) -> str:
    # Inputs keep their order, because the report lists them in it.
    inputs = [(file.name, file.sha256) for file in uploads if file.role == "inputs"]
    others = sorted((f.role, f.name, f.sha256) for f in uploads if f.role != "inputs")
    # Without defaults, so that a new option doesn't change the fingerprints already stored.
    chosen = options.model_dump(mode="json", exclude_defaults=True)
    request = json.dumps([target, chosen, inputs, others], sort_keys=True)
    return hashlib.sha256(request.encode()).hexdigest()


def _now() -> datetime:
    return datetime.now(UTC)
