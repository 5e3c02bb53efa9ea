"""PostgreSQL when a client of it freezes, when it restarts, and behind PgBouncer."""

import itertools
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta

import pytest
import sqlalchemy as sa

from tests.service import models, processes, test_faults, test_routes
from tests.service.faults import frozen
from tests.service.processes import eventually
from tests.service.test_access import bearer
from tests.service.test_end_to_end import events
from tests.service.test_job import show, submit
from tests.service.test_routes import ROUTE, problem
from unonnx.config.settings import Settings
from unonnx.store.jobs import Jobs
from unonnx.store.state import Store
from unonnx.store.tables import conversions, now
from unonnx.worker.sweeper import Sweeper

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="processes are found in /proc")

FREEZES_IN_A_TRANSACTION = """
import os, signal, sys
from unonnx.store.database import Settings, open_database
with open_database(Settings()).begin() as connection:
    connection.exec_driver_sql("UPDATE conversions SET stage = 'store'")
    print("holding", flush=True)
    os.kill(os.getpid(), signal.SIGSTOP)
"""


@pytest.fixture
def settings(tmp_path, postgresql_url):
    return Settings(data_dir=tmp_path / "data", database_url=postgresql_url, database_timeout=2)


@contextmanager
def locked(store, id):
    """By a client that has no timeouts, such as a forgotten psql."""
    with sa.create_engine(store.engine.url, poolclass=sa.NullPool).begin() as connection:
        connection.execute(conversions.select().where(conversions.c.id == id).with_for_update())
        yield


def test_a_frozen_worker_loses_its_locks(http, store):
    id = submit(http)
    env = processes.environment(
        data_dir=store.settings.data_dir,
        database_url=store.settings.database_url,
        database_timeout=2,
    )
    command = [sys.executable, "-c", FREEZES_IN_A_TRANSACTION]
    with processes.running(command, "holding", stop=signal.SIGKILL, env=env):
        canceled = http.post(f"{ROUTE}/{id}/cancel").json()
    assert (canceled["status"], canceled["stage"]) == ("canceled", None)


def test_sweeps_skip_a_locked_row_and_a_request_for_it_gives_up(http, store):
    stuck, free = submit(http), submit(http)
    with locked(store, stuck):
        assert store.backlog.next_in_turn() == free and store.jobs.claim(stuck) is None
        assert "database" in problem(http.post(f"{ROUTE}/{stuck}/cancel"), 503)

    for id in (stuck, free):
        Jobs(store.engine, lease=timedelta(seconds=-1)).claim(id)
    with locked(store, stuck):
        assert store.jobs.recover_expired(now()) == [free]

    for id in (stuck, free):
        store.jobs.cancel(id)
    with locked(store, stuck):
        assert store.jobs.delete_finished_before(now(), 10) == [free]


def test_a_slow_statement_is_cut_off_and_an_empty_pool_is_a_503(http, store):
    connections = [store.engine.connect() for _ in range(15)]
    with ThreadPoolExecutor() as other:
        listing = other.submit(http.get, ROUTE)
        with pytest.raises(sa.exc.OperationalError, match=r"statement timeout|no answer"):
            connections[0].exec_driver_sql("SELECT pg_sleep(600)")
        assert "database" in problem(listing.result(), 503)
    for connection in connections:
        connection.close()


def test_while_the_server_is_frozen_only_one_caller_waits_for_it(http, postgresql_cluster, caplog):
    assert http.get(ROUTE).status_code == 200
    with frozen(postgresql_cluster.process):
        assert problem(http.get(ROUTE), 503) and http.get(ROUTE).headers["Retry-After"]
    assert "has stopped answering" in caplog.text
    eventually(lambda: http.get(ROUTE).status_code == 200)


def test_waiting_goes_on_through_a_restart(store, finish, postgresql_cluster):
    how = {"broker_url": processes.no_broker(), "database_url": store.settings.database_url}
    form = {"files": {"model": models.dense().SerializeToString()}}
    with (
        processes.serve(store.settings.data_dir, **how) as server,
        test_faults.connect(server) as http,
        ThreadPoolExecutor() as others,
    ):
        patient = others.submit(http.post, ROUTE, headers=test_faults.WAIT, **form)
        [job] = eventually(lambda: store.jobs.newest(1))
        with http.stream("GET", f"{ROUTE}/{job.id}/events") as stream:
            progress = events(stream)
            assert next(progress)["status"] == "queued"
            hasty = others.submit(http.post, ROUTE, headers={"Prefer": "wait=1"}, **form)
            eventually(lambda: server.log().count("queued in cpu") == 2)
            with postgresql_cluster.stopped():
                eventually(lambda: "can't follow conversions" in server.log())
                assert hasty.result().status_code == 202
                assert hasty.result().json()["id"] in hasty.result().headers["Location"]
            finish(job.id)
            assert [event["status"] for event in progress][-1] == "succeeded"
        assert (patient.result().status_code, patient.result().json()["verdict"]) == (202, "match")


def test_an_upload_that_ends_during_a_restart_is_recorded_once(
    http, store, postgresql_cluster, monkeypatch
):
    create = store.jobs.create

    def restart_once(*arguments, **how):
        monkeypatch.setattr(store.jobs, "create", create)
        with postgresql_cluster.stopped():
            return create(*arguments, **how)

    monkeypatch.setattr(store.jobs, "create", restart_once)
    assert [submit(http)] == [job.id for job in store.jobs.newest(9)]


def test_a_result_is_delivered_after_a_restart(http, store, run, postgresql_cluster, monkeypatch):
    succeed, tries = store.jobs.succeed, []

    def restart_once(*arguments):
        tries.append(arguments)
        if len(tries) > 1:
            return succeed(*arguments)
        with postgresql_cluster.stopped():
            return succeed(*arguments)

    id = submit(http)
    monkeypatch.setattr(store.jobs, "succeed", restart_once)
    run(store, id)
    assert (show(http, id)["status"], store.jobs.get(id).attempt) == ("succeeded", 1)
    assert len(tries) > 1


def test_a_lease_that_ran_out_in_an_outage_can_still_be_renewed(
    http, store, postgresql_cluster, monkeypatch
):
    sweeper, clock = Sweeper(store), itertools.count(1)
    monkeypatch.setattr("unonnx.worker.sweeper.now", lambda: now() + timedelta(seconds=next(clock)))
    for _ in range(10):
        sweeper.sweep()
    job = Jobs(store.engine, lease=timedelta(0)).claim(submit(http))
    with postgresql_cluster.stopped(), pytest.raises(sa.exc.OperationalError):
        sweeper.sweep()
    sweeper.sweep()
    assert store.jobs.get(job.id).conversion.status == "running"
    for _ in range(10):
        sweeper.sweep()
    assert store.jobs.get(job.id).conversion.status == "queued"


class TestBehindPgBouncer:
    @pytest.fixture
    def store(self, settings, postgresql_cluster):
        with processes.pgbouncer(postgresql_cluster.port) as port:
            url = settings.database_url.replace(f":{postgresql_cluster.port}/", f":{port}/")
            store = Store.open(Settings(data_dir=settings.data_dir, database_url=url))
            yield store
            store.close()

    def test_everything_works_and_no_setting_is_left_on_a_session(self, http, store, run):
        http.headers.update(bearer(store.keys.create("ci")))

        def use(_):
            location = test_routes.submit(http).headers["Location"]
            return [http.get(ROUTE), http.get(location), http.post(f"{location}/cancel")]

        with ThreadPoolExecutor(4) as clients:
            answers = [answer for some in clients.map(use, range(20)) for answer in some]
        assert {answer.status_code for answer in answers} == {200}
        run(store, id := submit(http))
        assert show(http, id)["status"] == "succeeded"
        with sa.create_engine(store.engine.url, poolclass=sa.NullPool).connect() as neighbour:
            assert neighbour.exec_driver_sql("SHOW statement_timeout").scalar() == "0"
