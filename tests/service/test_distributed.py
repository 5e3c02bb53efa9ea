"""Two API processes and Celery workers on Redis, PostgreSQL and S3, with no folder in common."""

import hashlib
import itertools
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import obstore.store
import pytest
import redis

from tests.service import models, processes
from tests.service.faults import frozen
from tests.service.processes import eventually
from tests.service.test_access import bearer
from tests.service.test_end_to_end import events
from tests.service.test_faults import ROUTE, connect, outcome, submit
from unonnx.config.settings import Settings
from unonnx.store.jobs import MAX_CRASHES
from unonnx.store.state import Store
from unonnx.worker.broker import open_celery

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="processes are found in /proc"),
    pytest.mark.xdist_group("distributed service"),
]


@pytest.fixture
def cluster(s3_environment, postgresql_url, gate, tmp_path, monkeypatch):
    """Starts the parts of one deployment, each with folders of its own. Redis is not yet up."""
    port, numbers = processes.free_port(), itertools.count()
    settings = {
        "broker_url": f"redis://127.0.0.1:{port}/0",
        "database_url": postgresql_url,
        "storage_url": f"s3://unonnx/{tmp_path.name}",
        "drain_timeout": processes.PATIENCE,
        "requests_per_minute": 10**6,
        "database_timeout": 3,
    }
    env = s3_environment | gate.env | {"TMPDIR": str(tmp_path)}
    # Another program's, which must lead nothing astray.
    env["CELERY_BROKER_URL"] = env["CELERY_BROKER_WRITE_URL"] = processes.no_broker()
    for name, value in s3_environment.items():
        monkeypatch.setenv(name, value)
    store = Store.open(Settings(**settings))
    key = {"Authorization": f"Bearer {store.keys.create('test')}"}

    with ExitStack() as stack:

        def api():
            folder = tmp_path / f"api-{next(numbers)}"
            server = stack.enter_context(processes.serve(folder, env, **settings))
            return server, stack.enter_context(connect(server, headers=key))

        def worker(*arguments, **more):
            folder = tmp_path / f"worker-{next(numbers)}"
            starting = processes.worker(folder, *arguments, env=env, **settings | more)
            started = stack.enter_context(starting)
            stack.callback(started.kill)
            return started

        yield SimpleNamespace(
            store=store,
            api=api,
            worker=worker,
            redis=lambda: stack.enter_context(processes.redis(port)),
            bucket=obstore.store.from_url(settings["storage_url"]),
        )
    store.close()
    assert not [*tmp_path.glob("api-*"), *tmp_path.glob("worker-*")]


def test_a_job_crosses_machines_though_redis_was_down_and_its_api_is_killed(cluster, gate):
    gate.open()
    model = models.dense()
    # Several parts of an S3 upload.
    model.doc_string = "x" * 11 * 2**20
    (first, receiving), (_, http) = cluster.api(), cluster.api()
    id = submit(receiving, model=model, options="")
    other_queue = submit(receiving, target="burn")
    assert http.get("/readyz").json()["detail"] == "Unavailable: queue."
    first.kill()

    cluster.redis()
    with http.stream("GET", f"{ROUTE}/{id}/events") as stream:
        progress = events(stream)
        assert next(progress)["status"] == "queued"
        cluster.worker("--queue=cpu")
        *running, last = progress
    assert (last["status"], last["verdict"]) == ("succeeded", "match"), last
    assert "generate" in [event["stage"] for event in running]
    digest = hashlib.sha256(model.SerializeToString()).hexdigest()
    assert http.get(f"{ROUTE}/{id}/report").json()["model_sha256"] == digest

    assert "Jobs wait in the burn queue" in http.get("/readyz").json()["warnings"][-1]
    cluster.worker("--queue=burn")
    assert outcome(http, other_queue)["status"] == "succeeded"

    again = submit(http, model=model, options="")
    assert outcome(http, again)["reused_from"] == id
    for gone in (id, other_queue):
        http.delete(f"{ROUTE}/{gone}")
    source = http.get(f"{ROUTE}/{again}/files/model.py").content
    assert b"class Model" in source
    tail = http.get(f"{ROUTE}/{again}/files/model.py", headers={"Range": "bytes=5-"})
    assert tail.content == source[5:]
    stored = [blob["path"] for blob in cluster.bucket.list("conversions").collect()]
    job = cluster.store.jobs.get(again)
    assert sorted(stored) == [job.bundle.key, job.model.key]

    rerun = http.post(f"{ROUTE}/{again}/rerun").json()["id"]
    copy = cluster.bucket.get(cluster.store.jobs.get(rerun).model.key).bytes()
    assert bytes(copy) == model.SerializeToString()


def test_each_job_runs_once_and_in_turn_through_duplicates_an_emptied_redis_and_a_drain(
    cluster, gate
):
    jobs, broker = cluster.store.jobs, cluster.redis()
    server, http = cluster.api()
    busy = cluster.worker()
    running = submit(http, "running.onnx")
    gate.holding(busy)
    waiting = submit(http, "waiting.onnx")

    broker.kill()
    broker.wait()
    cluster.redis()
    messages = redis.Redis.from_url(cluster.store.settings.broker_url)
    with open_celery(cluster.store.settings) as celery:
        for _ in range(2):
            celery.send_task("unonnx.convert", ["cpu"])
    gate.open()
    assert [outcome(http, id)["status"] for id in (running, waiting)] == ["succeeded"] * 2
    eventually(lambda: messages.llen("unonnx.cpu") == 0)
    messages.close()

    gate.shut()
    crowd = [submit(http, f"crowd-{number}.onnx") for number in range(3)]
    gate.holding(busy)
    with connect(server, headers=bearer(cluster.store.keys.create("other"))) as other:
        late = submit(other, "late.onnx")
    gate.open()
    outcome(http, crowd[-1])
    order = sorted([*crowd, late], key=lambda id: jobs.get(id).conversion.started_at)
    assert order == [crowd[0], late, *crowd[1:]]

    gate.shut()
    draining, left = submit(http, "draining.onnx"), submit(http, "left.onnx")
    gate.holding(busy)
    busy.terminate()
    eventually(lambda: "Warm shutdown" in busy.log())
    gate.open()
    assert busy.wait(processes.PATIENCE) == 0
    assert outcome(http, draining)["status"] == "succeeded"
    assert [jobs.get(id).attempt for id in (running, waiting, draining, left)] == [1, 1, 1, 0]
    assert 'unonnx_jobs_finished_total{status="succeeded",target="pytorch"} 7.0' in (
        http.get("/metrics").text
    )


def test_a_killed_workers_job_starts_again_until_its_tries_are_spent(cluster, gate):
    cluster.redis()
    _, http = cluster.api()
    deadly, jobs = submit(http, "deadly.onnx"), cluster.store.jobs
    for attempt in range(1, MAX_CRASHES + 1):
        worker = cluster.worker(lease_timeout=2)
        # That a killed worker's children die needs showing only once.
        tree = gate.holding(worker) if attempt == 1 else []
        eventually(lambda attempt=attempt: jobs.get(deadly).attempt == attempt)
        worker.kill()
        eventually(lambda tree=tree: processes.all_dead(tree))
    error = outcome(http, deadly)["error"]
    assert error["type"] == "urn:unonnx:crashed" and "worker was killed" in error["detail"]


def test_frozen_servers_hold_up_neither_requests_nor_a_stop(cluster, postgresql_cluster):
    broker, (api, http) = cluster.redis(), cluster.api()
    worker = cluster.worker("--queue=burn", "--concurrency=4", database_timeout=1)
    assert f"may use {cluster.store.settings.job_memory_bytes // 4} bytes" in worker.log()
    with frozen(broker):
        id = submit(http)
        assert http.get("/readyz").json()["detail"] == "Unavailable: queue."
        with frozen(postgresql_cluster.process):
            worker.terminate()
            with ThreadPoolExecutor(60) as crowd:
                answers = list(crowd.map(http.get, [ROUTE, "/readyz", "/healthz"] * 20))
            assert [answer.status_code for answer in answers] == [503, 503, 200] * 20
            api.terminate()
            assert [process.wait(processes.PATIENCE) for process in (worker, api)] == [0, 0]
    assert cluster.store.jobs.get(id).conversion.status == "queued"
