"""The job table, which is the only truth about a conversion.

Every change of state is a conditional UPDATE. So when two workers race, or a worker that was
given up for dead comes back, one write counts and the other changes nothing.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from importlib.metadata import version
from typing import Any

import sqlalchemy as sa

from unonnx.report import Method, Verdict
from unonnx.schemas import UNFINISHED, Conversion, Problem, ProblemKind, Status
from unonnx.store import backlog, links, loose, totals, turns, webhooks
from unonnx.store.records import NO_KEY, Bundle, Job, Limits, Submission
from unonnx.store.tables import api_keys, conversions, now, unlocked

MAX_CRASHES = 3

_VERSION = version("unonnx")
_row = conversions.c
_Condition = sa.ColumnElement[bool]
_Amounts = dict[totals.Series, float]
# Nothing that a conversion shows changes without one of these.
_PROGRESS = ("status", "stage", "steps_done", "started_at", "waiting_for")
_NOT_WAITING = {"waiting_for": None, "not_before": None}
_NO_STEPS = {"steps_done": None, "steps_total": None}
_NEWEST_FIRST = conversions.select().order_by(_row.created_at.desc(), _row.id.desc())


class IdempotencyKeyReused(Exception):
    """The key was first sent with other files, options or another webhook."""


class Jobs:
    def __init__(self, engine: sa.Engine, lease: timedelta) -> None:
        self._engine = engine
        self._lease = lease

    def create(
        self,
        id: str,
        submission: Submission,
        owner: str = NO_KEY,
        idempotency_key: str | None = None,
        *,
        limits: Limits | None = None,
        reusing: Job | None = None,
    ) -> Job:
        """Add a job for a held folder, or return the earlier one that has this idempotency key.

        With `reusing`, the job is born finished, with that one's result.
        """
        row = {
            "id": id,
            "owner": owner,
            "name": submission.title,
            "target": submission.target,
            "options": submission.options.model_dump(mode="json"),
            "uploads": [file.model_dump() for file in submission.uploads],
            "fingerprint": submission.fingerprint,
            "idempotency_key": idempotency_key,
            "queue": submission.queue,
            "prefers_gpu": submission.prefers_gpu,
            "status": "queued",
            "attempt": 0,
            "crashes": 0,
            "stored_bytes": submission.size,
            "created_at": now(),
        } | (_result_of(reusing, submission) if reusing else {})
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
                if limits is not None:
                    backlog.enforce(connection, owner, limits, queues_one=not reusing)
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

    def changed(self, known: Sequence[Conversion]) -> dict[str, Conversion | None]:
        """Those that have moved on, by id. None stands for one that was deleted."""
        columns = (_row.id, *(_row[name] for name in _PROGRESS))
        query = sa.select(*columns).where(_row.id.in_([conversion.id for conversion in known]))
        with self._engine.connect() as connection:
            progress = {id: rest for id, *rest in connection.execute(query)}
        ids = [c.id for c in known if progress.get(c.id) != [getattr(c, n) for n in _PROGRESS]]
        jobs = self._fetch(conversions.select().where(_row.id.in_(ids))) if ids else []
        return dict.fromkeys(ids) | {job.id: job.conversion for job in jobs}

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
        verdict: Verdict | None = None,
        name: str = "",
    ) -> list[Job]:
        """`name` is any part of the model's name."""
        query = _NEWEST_FIRST.where(_row.owner == owner).limit(limit)
        if before is not None:
            query = query.where(sa.tuple_(_row.created_at, _row.id) < before)
        if status is not None:
            query = query.where(_row.status == status)
        if verdict is not None:
            query = query.where(_row.verdict == verdict)
        if name:
            query = query.where(_row.name.icontains(name, autoescape=True))
        return self._fetch(query)

    def read_totals(self) -> _Amounts:
        with self._engine.connect() as connection:
            return totals.read(connection)

    def cancel(self, id: str) -> None:
        """A running job learns of this at its next heartbeat."""
        self._finish((_row.id == id) & _row.status.in_(UNFINISHED), "canceled")

    def delete(self, id: str) -> None:
        self._delete(_row.id == id)

    def delete_finished_before(self, instant: datetime, limit: int) -> list[str]:
        return self._delete(unlocked(_row.id, _row.finished_at < instant, limit))

    def claim(self, id: str) -> Job | None:
        """Start a new attempt. None if the job is taken, finished or gone."""
        update = (
            conversions.update()
            .where(unlocked(_row.id, (_row.id == id) & (_row.status == "queued")))
            .values(
                status="running",
                attempt=_row.attempt + 1,
                started_at=now(),
                lease_expires_at=now() + self._lease,
                **_NOT_WAITING,
            )
        )
        with self._engine.begin() as connection:
            row = connection.execute(update.returning(conversions)).mappings().first()
            if row is None:
                return None
            turns.take(connection, row["owner"])
        return _job(dict(row))

    def heartbeat(self, job: Job, stage: str | None, steps: tuple[int, int] | None = None) -> bool:
        """Renew the lease. False, here and below, means that the attempt has lost the job."""
        counts = dict(zip(_NO_STEPS, steps, strict=True)) if steps else _NO_STEPS
        expiry = now() + self._lease
        return self._update(_held_by(job), stage=stage, lease_expires_at=expiry, **counts)

    def succeed(
        self,
        job: Job,
        bundle: Bundle,
        verdict: Verdict,
        reason: str | None,
        timings: Mapping[str, float] | None = None,
        method: Method | None = None,
    ) -> bool:
        target = job.conversion.target
        amounts = totals.of_stages(target, timings or {}) | {("verdicts", target, verdict): 1}
        result = {
            "bundle": bundle.model_dump(),
            "verdict": verdict,
            "method": method,
            "reason": reason,
            "stored_bytes": _row.stored_bytes + bundle.size,
        }
        return self._finish(
            _held_by(job), "succeeded", amounts, stage=None, version=_VERSION, **result
        )

    def fail(self, job: Job, problem: Problem) -> bool:
        return self._finish(_held_by(job), "failed", error=problem.model_dump(mode="json"))

    def hand_back(self, job: Job) -> bool:
        """Queue the job again, through no fault of its own."""
        return self._requeue(_held_by(job))

    def put_off(self, job: Job, waiting_for: str, pause: timedelta) -> bool:
        """Queue the job again for later, because of a fault of its host."""
        return self._requeue(
            _held_by(job), waits=_row.waits + 1, waiting_for=waiting_for, not_before=now() + pause
        )

    def record_crash(self, job: Job, last_time: Problem | None = None) -> bool:
        """Queue the job again, or fail it with this problem if its tries are spent."""
        return self._retry_or_give_up(_held_by(job), last_time or crashed())

    def recover_expired(self, before: datetime) -> list[str]:
        """Count a crash for each job whose lease had run out by then, and return their ids."""
        expired = (_row.status == "running") & (_row.lease_expires_at < before)
        problem = crashed("Its worker was killed or stopped responding.")
        with self._engine.connect() as connection:
            ids = list(connection.scalars(sa.select(_row.id).where(expired)))
        return [
            id
            for id in ids
            if self._retry_or_give_up(unlocked(_row.id, expired & (_row.id == id)), problem)
        ]

    def _retry_or_give_up(self, which: _Condition, problem: Problem) -> bool:
        crashes, error = _row.crashes + 1, problem.model_dump(mode="json")
        return self._requeue(which & (crashes < MAX_CRASHES), crashes=crashes) or self._finish(
            which & (crashes >= MAX_CRASHES), "failed", crashes=crashes, error=error
        )

    def _requeue(self, which: _Condition, **values: Any) -> bool:
        values |= _NO_STEPS
        return self._update(
            which, status="queued", stage=None, started_at=None, lease_expires_at=None, **values
        )

    def _finish(
        self, which: _Condition, status: Status, amounts: _Amounts | None = None, **values: Any
    ) -> bool:
        """End at most one job. It is counted and announced in the same step, and so only once."""
        update = conversions.update().where(which).returning(conversions)
        values |= _NOT_WAITING | _NO_STEPS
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
            links.forget(connection, ids)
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


def crashed(cause: str = "The server's log has the cause.") -> Problem:
    return ProblemKind.CRASHED.problem(f"The job was tried {MAX_CRASHES} times. {cause}")


def _held_by(job: Job) -> _Condition:
    return (_row.id == job.id) & (_row.attempt == job.attempt) & (_row.status == "running")


def _job(row: dict[str, Any]) -> Job:
    files = row["bundle"]["files"] if row["bundle"] else []
    is_update = any(file["role"] == "bundle" for file in row["uploads"])
    kind = "update" if is_update else "conversion"
    conversion = Conversion.model_validate(row | {"files": files, "kind": kind})
    return Job.model_validate(row | {"conversion": conversion})


def _result_of(earlier: Job, submission: Submission) -> dict[str, Any]:
    assert earlier.bundle is not None
    return {
        "status": "succeeded",
        "verdict": earlier.conversion.verdict,
        "method": earlier.conversion.method,
        "reason": earlier.conversion.reason,
        "bundle": earlier.bundle.model_dump(),
        "stored_bytes": submission.size + earlier.bundle.size,
        "version": _VERSION,
        "reused_from": earlier.id,
        "started_at": now(),
        "finished_at": now(),
    }
