"""The job table's guarantees, on both databases."""

import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from tests.service.tables import queued
from unonnx.config.settings import Settings
from unonnx.errors import Blocker, UsageError
from unonnx.schemas import ProblemKind
from unonnx.store.backlog import Backlog, QueueFull, QuotaExceeded
from unonnx.store.database import open_database
from unonnx.store.jobs import MAX_CRASHES, IdempotencyKeyReused, Jobs
from unonnx.store.keys import Keys
from unonnx.store.loose import LooseFolders, UploadAbandoned
from unonnx.store.records import Bundle, Limits, Submission, UploadedFile
from unonnx.store.tables import metadata, now
from unonnx.store.webhooks import LEASE, Webhooks

UPLOADS = [UploadedFile(role="model", name="m.onnx", key="k", size=1, sha256="0" * 64)]
BUNDLE = Bundle(key="bundle", size=0, files=[])


@pytest.fixture(params=["sqlite", "postgresql"])
def settings(request, tmp_path):
    url = request.getfixturevalue("postgresql_url") if request.param == "postgresql" else None
    return Settings(data_dir=tmp_path / "100% odd? name", database_url=url)


@pytest.fixture
def engine(settings):
    engine = open_database(settings)
    yield engine
    engine.dispose()


@pytest.fixture
def jobs(engine):
    return Jobs(engine, lease=timedelta(seconds=30))


@pytest.fixture
def dead_worker(engine):
    """Its leases have run out as soon as it takes them."""
    return Jobs(engine, lease=timedelta(seconds=-1))


def create(jobs, key=None, target="pytorch", owner="", **how):
    id = uuid.uuid4().hex
    LooseFolders(jobs._engine).hold(id)
    return jobs.create(id, Submission(target, uploads=UPLOADS), owner, key, **how).id


def at_once(function):
    with ThreadPoolExecutor(6) as pool:
        return list(pool.map(lambda _: function(), range(6)))


def test_migrations_give_the_declared_tables(engine):
    with engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_opening_again_keeps_the_jobs(settings, jobs):
    id = create(jobs)
    again = open_database(settings)
    assert queued(again) == [id]
    again.dispose()


def test_a_database_from_a_later_version_is_refused(settings, engine):
    with engine.begin() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(UsageError, match="newer unonnx"):
        open_database(settings)


def test_one_of_many_claims_wins(jobs):
    id = create(jobs)
    assert sum(job is not None for job in at_once(lambda: jobs.claim(id))) == 1


def test_one_of_many_submissions_with_a_key_is_queued(jobs):
    ids = at_once(lambda: create(jobs, "key"))
    assert list(set(ids)) == queued(jobs._engine)
    with pytest.raises(IdempotencyKeyReused):
        create(jobs, "key", target="burn")


@pytest.mark.parametrize(
    ("limits", "refusal"), [(Limits(2, 99), QueueFull), (Limits(99, 2), QuotaExceeded)]
)
def test_simultaneous_submissions_keep_to_the_limits(engine, jobs, limits, refusal):
    owner = Keys(engine).identify(Keys(engine).create("busy"))

    def try_to_queue():
        with suppress(refusal):
            return create(jobs, owner=owner, limits=limits)

    assert sorted(filter(None, at_once(try_to_queue))) == sorted(queued(engine))
    assert len(queued(engine)) == 2


def test_keys_take_turns_even_if_one_deletes_its_past(engine, jobs):
    for owner in "aaaabbc":
        create(jobs, owner=owner)
    order = ""
    while id := Backlog(engine).next_in_turn():
        order += jobs.claim(id).owner
        jobs.delete(id)
    assert order == "abcabaa"


def test_a_job_that_was_put_off_lets_others_pass(engine, jobs, monkeypatch):
    backlog, first, second = Backlog(engine), create(jobs), create(jobs)
    jobs.put_off(jobs.claim(first), "room", timedelta(hours=1))
    assert (backlog.next_in_turn(), backlog.due()) == (second, {"cpu": 1})
    assert [jobs.get(first).conversion.waiting_for] == backlog.waiting_for() == ["room"]
    monkeypatch.setattr("unonnx.store.backlog.now", lambda: now() + timedelta(hours=1))
    assert backlog.next_in_turn() == first
    assert jobs.claim(first).conversion.waiting_for is None


def test_simultaneous_requests_share_one_allowance(engine, monkeypatch):
    keys = Keys(engine)
    owner = keys.identify(keys.create("busy"))
    clock = SimpleNamespace(time=lambda: 1e9)
    monkeypatch.setattr("unonnx.store.keys.time", clock)
    assert Counter(at_once(lambda: keys.spend_request(owner, 4))) == {None: 4, 15: 2}
    clock.time = lambda: 1e9 + 15
    assert [keys.spend_request(owner, 4) for _ in range(2)] == [None, 15]


def test_a_folder_given_up_for_abandoned_cant_become_a_conversion(engine, jobs, monkeypatch):
    folders = LooseFolders(engine)
    folders.hold("alive")
    with monkeypatch.context() as patch:
        patch.setattr("unonnx.store.loose.HOLD", timedelta(seconds=-1))
        folders.hold("stalled")
    assert folders.abandoned() == ["stalled"]
    folders.renew("stalled")
    with pytest.raises(UploadAbandoned):
        jobs.create("stalled", Submission(uploads=UPLOADS))
    jobs.create("alive", Submission(uploads=UPLOADS))
    jobs.delete("alive")
    assert sorted(folders.abandoned()) == ["alive", "stalled"]


def test_a_job_that_many_try_to_end_is_counted_once(jobs):
    job = jobs.claim(create(jobs))
    assert sum(at_once(lambda: jobs.succeed(job, BUNDLE, "match", ""))) == 1
    assert jobs.read_totals() == {
        ("finished", "pytorch", "succeeded"): 1,
        ("verdicts", "pytorch", "match"): 1,
    }


def test_a_worker_given_up_for_dead_can_write_nothing(jobs, dead_worker):
    id = create(jobs)
    stale = dead_worker.claim(id)
    assert jobs.recover_expired(now())
    fresh = jobs.claim(id)

    assert not jobs.heartbeat(stale, "generate")
    assert not jobs.succeed(stale, BUNDLE, "mismatch", "stale")
    assert not jobs.fail(stale, ProblemKind.TIMED_OUT.problem("stale"))
    assert not jobs.record_crash(stale)
    assert not jobs.hand_back(stale)
    assert jobs.succeed(fresh, BUNDLE, "match", "fresh")
    assert jobs.get(id).conversion.reason == "fresh"


def test_a_heartbeat_renews_the_lease(jobs, dead_worker):
    job = dead_worker.claim(create(jobs))
    assert jobs.heartbeat(job, "generate")
    assert not jobs.recover_expired(now())
    assert jobs.get(job.id).conversion.stage == "generate"


def test_steps_are_shown_only_while_they_are_counted(jobs):
    def steps():
        conversion = jobs.get(id).conversion
        return conversion.steps_done, conversion.steps_total

    endings = (lambda j: jobs.heartbeat(j, "run"), jobs.hand_back, lambda j: jobs.cancel(j.id))
    for ending in endings:
        job = jobs.claim(id := create(jobs))
        jobs.heartbeat(job, "dependencies", (3, 200))
        known = jobs.get(id).conversion
        jobs.heartbeat(job, "dependencies", (4, 200))
        assert list(jobs.changed([known])) == [id]
        assert steps() == (4, 200)
        ending(job)
        assert steps() == (None, None)


def test_a_job_that_keeps_killing_its_worker_fails(jobs, dead_worker):
    id = create(jobs)
    for _ in range(MAX_CRASHES):
        assert dead_worker.claim(id)
        jobs.recover_expired(now())
    conversion = jobs.get(id).conversion
    assert (conversion.status, conversion.error.type) == ("failed", "urn:unonnx:crashed")
    assert jobs.claim(id) is None


def test_handing_a_job_back_is_not_a_crash(jobs):
    id = create(jobs)
    for _ in range(MAX_CRASHES):
        jobs.hand_back(jobs.claim(id))
    jobs.record_crash(jobs.claim(id))
    assert queued(jobs._engine) == [id]


def test_the_first_final_state_stands(jobs):
    canceled, done = jobs.claim(create(jobs)), jobs.claim(create(jobs))
    jobs.cancel(canceled.id)
    for job in (canceled, done):
        jobs.succeed(job, BUNDLE, "match", "")
    jobs.cancel(done.id)
    assert [job.conversion.status for job in jobs.newest(9)] == ["succeeded", "canceled"]


def test_text_from_a_model_is_stored_as_it_is(jobs):
    text = "nul \0, quote ', per cent %s, 層"
    refused, done = jobs.claim(create(jobs)), jobs.claim(create(jobs))
    problem = ProblemKind.MODEL_REFUSED.problem(text, blockers=[Blocker(text, text, text)])
    jobs.fail(refused, problem)
    jobs.succeed(done, BUNDLE, "mismatch", text)
    assert jobs.get(refused.id).conversion.error == problem
    assert jobs.get(done.id).conversion.reason == text


def test_paging_separates_jobs_of_the_same_instant(jobs, monkeypatch):
    instant = datetime(2030, 1, 2, 3, 4, 5, 6, UTC)
    monkeypatch.setattr("unonnx.store.jobs.now", lambda: instant)
    ids = sorted((create(jobs) for _ in range(5)), reverse=True)
    last = jobs.newest(2)[-1].conversion
    assert last.created_at.isoformat() == instant.isoformat()
    assert [job.id for job in jobs.newest(9, (last.created_at, last.id))] == ids[2:]


def test_a_webhook_has_one_sender_until_its_lease_runs_out(engine, jobs, monkeypatch):
    outbox, id = Webhooks(engine), uuid.uuid4().hex
    LooseFolders(engine).hold(id)
    jobs.create(id, Submission(uploads=UPLOADS, webhook="http://receiver.test/"))
    jobs.succeed(jobs.claim(id), BUNDLE, "match", "A name with \0.")
    with ThreadPoolExecutor(8) as pool:
        (first,) = (one for some in pool.map(outbox.claim_due, [5] * 8) for one in some)
        assert len(set(pool.map(outbox.secret, ["owner"] * 8))) == 1

    monkeypatch.setattr("unonnx.store.webhooks.now", lambda: datetime.now(UTC) + LEASE)
    (second,) = outbox.claim_due(5)
    outbox.record(second, "delivered", "Done.")
    outbox.record(first, "pending", "Too late.", datetime.now(UTC))
    outbox.forget_orphans(9)
    assert (outbox.delivery(id).status, outbox.claim_due(5)) == ("delivered", [])
