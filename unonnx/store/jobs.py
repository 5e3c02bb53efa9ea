"""The job table, which is the only truth about a conversion.

Every change of state is a conditional UPDATE. So when two workers race, or a worker that was
given up for dead comes back, one write counts and the other changes nothing.
"""

from collections import Counter
from collections.abc import Mapping
from datetime import datetime, timedelta
from importlib.metadata import version
from typing import Any

import sqlalchemy as sa

from unonnx.report import Verdict
from unonnx.schemas import UNFINISHED, Conversion, Problem, ProblemKind, Status
from unonnx.store import loose, totals, webhooks
from unonnx.store.records import NO_KEY, Bundle, Job, Queue, Submission
from unonnx.store.tables import api_keys, conversions, now

LEASE = timedelta(seconds=30)
MAX_CRASHES = 3

_VERSION = version("unonnx")
_row = conversions.c
_Condition = sa.ColumnElement[bool]
_Amounts = dict[totals.Series, float]
_NEWEST_FIRST = conversions.select().order_by(_row.created_at.desc(), _row.id.desc())


class IdempotencyKeyReused(Exception):
    """The key was first sent with other files, options or another webhook."""


class QueueFull(Exception):
    """The owner has as many queued jobs as it may."""


class Jobs:
    def __init__(self, engine: sa.Engine, lease: timedelta = LEASE) -> None:
        self._engine = engine
        self._lease = lease

    def create(
        self,
        id: str,
        submission: Submission,
        owner: str = NO_KEY,
        idempotency_key: str | None = None,
        *,
        max_queued: int | None = None,
        reusing: Job | None = None,
    ) -> Job:
        """Add a job for a held folder, or return the earlier one that has this idempotency key.

        With `reusing`, the job is born finished, with that one's result.
        """
        row = {
            "id": id,
            "owner": owner,
            "name": next(file.name for file in submission.uploads if file.role == "model"),
            "target": submission.target,
            "options": submission.options.model_dump(mode="json"),
            "uploads": [file.model_dump() for file in submission.uploads],
            "fingerprint": submission.fingerprint,
            "idempotency_key": idempotency_key,
            "queue": submission.queue,
            "status": "queued",
            "attempt": 0,
            "crashes": 0,
            "created_at": now(),
        } | (_result_of(reusing) if reusing else {})
        try:
            with self._engine.begin() as connection:
                loose.adopt(connection, id)
                # Submissions under one key take turns, so that each counts the ones before it.
                key = sa.select(api_keys.c.id).where(api_keys.c.id == owner)
                connection.execute(key.with_for_update())
                added = connection.execute(conversions.insert().values(row).returning(conversions))
                stored = added.mappings().one()
                if submission.webhook is not None:
                    webhooks.subscribe(connection, id, owner, submission.webhook)
                if reusing:
                    webhooks.announce(connection, stored)
                    totals.add(connection, {("reused", submission.target): 1})
                elif max_queued is not None and _queued_by(connection, owner) > max_queued:
                    raise QueueFull
            return _job(dict(stored))
        except sa.exc.IntegrityError:
            if (earlier := self.with_idempotency_key(owner, idempotency_key)) is None:
                raise
        with self._engine.connect() as connection:
            webhook = webhooks.url_of(connection, earlier.id)
        if (earlier.fingerprint, webhook) != (submission.fingerprint, submission.webhook):
            raise IdempotencyKeyReused
        return earlier

    def get(self, id: str) -> Job | None:
        return self._newest(_row.id == id)

    def with_idempotency_key(self, owner: str, key: str | None) -> Job | None:
        if key is None:
            return None
        return self._newest(_row.owner == owner, _row.idempotency_key == key)

    def reusable(self, owner: str, submission: Submission) -> Job | None:
        """A finished job whose result answers this submission too."""
        # The other verdicts can come from the machine: a missing toolchain, a killed run.
        settled = ("match", "inconclusive") if submission.options.run_validation else ("not_run",)
        return self._newest(
            _row.owner == owner,
            _row.fingerprint == submission.fingerprint,
            _row.version == _VERSION,
            _row.verdict.in_(settled),
        )

    def newest(
        self,
        limit: int,
        before: tuple[datetime, str] | None = None,
        status: Status | None = None,
        owner: str = NO_KEY,
    ) -> list[Job]:
        query = _NEWEST_FIRST.where(_row.owner == owner).limit(limit)
        if before is not None:
            query = query.where(sa.tuple_(_row.created_at, _row.id) < before)
        if status is not None:
            query = query.where(_row.status == status)
        return self._fetch(query)

    def queued(self, limit: int | None = None, queue: Queue | None = None) -> list[str]:
        """The ids of the jobs that wait, oldest first."""
        query = sa.select(_row.id).where(_row.status == "queued").order_by(_row.created_at)
        if queue is not None:
            query = query.where(_row.queue == queue)
        with self._engine.connect() as connection:
            return list(connection.scalars(query.limit(limit)))

    def queued_by(self, owner: str) -> int:
        with self._engine.connect() as connection:
            return _queued_by(connection, owner)

    def unfinished(self) -> Counter[tuple[Status, Queue]]:
        query = sa.select(_row.status, _row.queue).where(_row.status.in_(UNFINISHED))
        with self._engine.connect() as connection:
            return Counter((status, queue) for status, queue in connection.execute(query))

    def read_totals(self) -> _Amounts:
        with self._engine.connect() as connection:
            return totals.read(connection)

    def cancel(self, id: str) -> None:
        """A running job learns of this at its next heartbeat."""
        self._finish((_row.id == id) & _row.status.in_(UNFINISHED), "canceled")

    def delete(self, id: str) -> None:
        self._delete(_row.id == id)

    def delete_finished_before(self, instant: datetime) -> list[str]:
        return self._delete(_row.finished_at < instant)

    def claim(self, id: str) -> Job | None:
        """Start a new attempt. None if the job is taken, finished or gone."""
        update = (
            conversions.update()
            .where(_row.id == id, _row.status == "queued")
            .values(
                status="running",
                attempt=_row.attempt + 1,
                started_at=now(),
                lease_expires_at=now() + self._lease,
            )
        )
        return next(iter(self._fetch(update.returning(conversions))), None)

    def heartbeat(self, job: Job, stage: str | None) -> bool:
        """Renew the lease. False, here and below, means that the attempt has lost the job."""
        return self._update(_held_by(job), stage=stage, lease_expires_at=now() + self._lease)

    def succeed(
        self,
        job: Job,
        bundle: Bundle,
        verdict: Verdict,
        reason: str | None,
        timings: Mapping[str, float] | None = None,
    ) -> bool:
        target = job.conversion.target
        amounts = totals.of_stages(target, timings or {}) | {("verdicts", target, verdict): 1}
        result = {"bundle": bundle.model_dump(), "verdict": verdict, "reason": reason}
        return self._finish(
            _held_by(job), "succeeded", amounts, stage=None, version=_VERSION, **result
        )

    def fail(self, job: Job, problem: Problem) -> bool:
        return self._finish(_held_by(job), "failed", error=problem.model_dump(mode="json"))

    def hand_back(self, job: Job) -> bool:
        """Queue the job again, through no fault of its own."""
        return self._requeue(_held_by(job))

    def record_crash(self, job: Job, cause: str = "The server's log has the cause.") -> bool:
        return bool(self._retry_or_give_up(_held_by(job), cause))

    def recover_expired(self) -> list[str]:
        """Count a crash for each job whose worker has gone silent, and return their ids."""
        expired = (_row.status == "running") & (_row.lease_expires_at < now())
        return self._retry_or_give_up(expired, "Its worker was killed or stopped responding.")

    def check(self) -> None:
        self.queued(limit=1)

    def close(self) -> None:
        self._engine.dispose()

    def _retry_or_give_up(self, which: _Condition, cause: str) -> list[str]:
        crashes = _row.crashes + 1
        problem = ProblemKind.CRASHED.problem(f"The job was tried {MAX_CRASHES} times. {cause}")
        error = problem.model_dump(mode="json")
        with self._engine.connect() as connection:
            ids = list(connection.scalars(sa.select(_row.id).where(which)))
        return [
            id
            for id in ids
            if self._requeue(which & (_row.id == id) & (crashes < MAX_CRASHES), crashes=crashes)
            or self._finish(
                which & (_row.id == id) & (crashes >= MAX_CRASHES),
                "failed",
                crashes=crashes,
                error=error,
            )
        ]

    def _requeue(self, which: _Condition, **values: Any) -> bool:
        return self._update(
            which, status="queued", stage=None, started_at=None, lease_expires_at=None, **values
        )

    def _finish(
        self, which: _Condition, status: Status, amounts: _Amounts | None = None, **values: Any
    ) -> bool:
        """End at most one job. It is counted and announced in the same step, and so only once."""
        update = conversions.update().where(which).returning(conversions)
        update = update.values(status=status, finished_at=now(), lease_expires_at=None, **values)
        with self._engine.begin() as connection:
            ended = connection.execute(update).mappings().first()
            if ended is not None:
                finished: _Amounts = {("finished", ended["target"], status): 1}
                totals.add(connection, finished | (amounts or {}))
                webhooks.announce(connection, ended)
        return ended is not None

    def _delete(self, which: _Condition) -> list[str]:
        delete = conversions.delete().where(which).returning(conversions)
        with self._engine.begin() as connection:
            rows = connection.execute(delete).mappings().all()
            for row in (row for row in rows if row["status"] in UNFINISHED):
                # Its receiver would otherwise wait for ever.
                webhooks.announce(connection, {**row, "status": "canceled", "finished_at": now()})
            ids = [row["id"] for row in rows]
            loose.abandon(connection, ids)
        return ids

    def _newest(self, *conditions: _Condition) -> Job | None:
        return next(iter(self._fetch(_NEWEST_FIRST.where(*conditions).limit(1))), None)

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


def _queued_by(connection: sa.Connection, owner: str) -> int:
    query = sa.select(sa.func.count()).where(_row.owner == owner, _row.status == "queued")
    return connection.scalars(query).one()


def _result_of(earlier: Job) -> dict[str, Any]:
    assert earlier.bundle is not None
    return {
        "status": "succeeded",
        "verdict": earlier.conversion.verdict,
        "reason": earlier.conversion.reason,
        "bundle": earlier.bundle.model_dump(),
        "version": _VERSION,
        "reused_from": earlier.id,
        "started_at": now(),
        "finished_at": now(),
    }
