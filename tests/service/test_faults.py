"""One `unonnx serve`, with its processes stopped and killed."""

import json
import os
import signal
import socket
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from tests.service import models, processes
from tests.service.faults import signal_all
from tests.service.processes import eventually
from tests.service.tables import queued, skip_the_wait
from tests.service.test_routes import part
from unonnx.store.jobs import MAX_CRASHES

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="processes are found in /proc")

ROUTE = "/v1/conversions"
WAIT = {"Prefer": f"wait={processes.PATIENCE}"}


def connect(server, **how):
    return httpx.Client(base_url=server.url, timeout=2 * processes.PATIENCE, **how)


def submit(http, name="m.onnx", model=None, **form):
    """Give each job a name of its own, or it gets an earlier one's result."""
    model = model or models.dense()
    model.producer_name = name
    files = {"model": (name, model.SerializeToString())}
    response = http.post(ROUTE, files=files, data={"options": '{"validate": false}'} | form)
    assert response.status_code == 202, response.text
    return response.json()["id"]


def outcome(http, id):
    return http.get(f"{ROUTE}/{id}", headers=WAIT).json()


@pytest.fixture
def serve(store, gate, tmp_path):
    (tmp_path / "tmp").mkdir()

    @contextmanager
    def start(**settings):
        env = gate.env | {"TMPDIR": str(tmp_path / "tmp")}
        with processes.serve(store.settings.data_dir, env, **settings) as server:
            eventually(lambda: "startup complete" in server.log())
            with connect(server) as http:
                yield server, http

    return start


def test_a_killed_server_loses_no_job_and_leaves_nothing_behind(serve, store, gate, tmp_path):
    blobs = store.settings.data_dir / "blobs" / "conversions"
    with serve() as (server, http):
        ids = [submit(http, "running.onnx"), submit(http, "queued.onnx")]
        tree = gate.holding(server)
        with socket.create_connection(("127.0.0.1", http.base_url.port)) as upload:
            upload.sendall(
                f"POST {ROUTE} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {2**30}\r\n"
                "Content-Type: multipart/form-data; boundary=edge\r\n\r\n".encode()
                + part("model", "m.onnx", b"whole")
                + part("data", "w.bin", bytes(12 * 2**20))
            )
            eventually(lambda: list(blobs.glob("*/upload-1*")))
            server.kill()
            server.wait()
        eventually(lambda: processes.all_dead(tree))
    assert list((tmp_path / "tmp").iterdir())

    skip_the_wait(store)
    gate.open()
    with serve(lease_timeout=2) as (server, http):
        assert [outcome(http, id)["status"] for id in ids] == ["succeeded", "succeeded"]
        eventually(lambda: {path.name for path in blobs.iterdir()} == set(ids))
        eventually(lambda: not list((tmp_path / "tmp").iterdir()))
    assert [store.jobs.get(id).attempt for id in ids] == [2, 1]


def test_killed_and_canceled_jobs_end_and_the_next_one_runs(serve, store, gate):
    with serve() as (server, http):
        doomed = submit(http, "doomed.onnx")
        for _ in range(MAX_CRASHES):
            tree = gate.holding(server)
            os.kill(tree[0], signal.SIGKILL)
            eventually(lambda tree=tree: processes.all_dead(tree))
        error = outcome(http, doomed)["error"]
        assert error["type"] == "urn:unonnx:crashed" and "was killed" in error["detail"]

        canceled = submit(http, "canceled.onnx")
        tree = gate.holding(server)
        assert http.post(f"{ROUTE}/{canceled}/cancel").json()["status"] == "canceled"
        eventually(lambda: processes.all_dead(tree))

        unlucky = submit(http, "unlucky.onnx")
        tree = gate.holding(server)
        if http.get("/readyz").json()["sandbox"] == "complete":
            assert "NoNewPrivs:\t1" in Path(f"/proc/{tree[0]}/status").read_text()
        os.kill(tree[0], signal.SIGKILL)
        gate.open()
        assert outcome(http, unlucky)["status"] == "succeeded"
        assert (store.jobs.get(unlucky).attempt, outcome(http, canceled)["files"]) == (2, [])

        server.terminate()
        server.wait(processes.PATIENCE)
        records = [json.loads(line) for line in server.log().splitlines()]
    story = [record["message"] for record in records if record.get("conversion_id") == unlucky]
    assert {"queued in cpu", "attempt 1 crashed", "succeeded with verdict not_run"} < set(story)


def test_jobs_are_fresh_forks_without_secrets_and_outlive_their_fork_server(serve, gate):
    with serve(max_queued_per_key=12345) as (server, http):
        first = submit(http, "first.onnx")
        job = gate.holding(server)[0]
        fork_server = processes.descendants(server.pid)[0]
        assert b"12345" in Path(f"/proc/{server.pid}/environ").read_bytes()
        assert b"=12345" not in Path(f"/proc/{job}/environ").read_bytes()
        assert "/torch/" in Path(f"/proc/{job}/maps").read_text()
        assert os.getpriority(os.PRIO_PROCESS, job) == min(os.nice(0) + 5, 19)
        held = [os.readlink(path) for path in Path(f"/proc/{job}/fd").iterdir()]
        assert not [target for target in held if target.startswith("socket:")]
        gate.open()
        assert outcome(http, first)["status"] == "succeeded"
        assert processes.all_dead([job])

        gate.shut()
        second = submit(http, "second.onnx")
        assert gate.holding(server)[0] in processes.descendants(fork_server)
        os.kill(fork_server, signal.SIGKILL)
        gate.open()
        assert outcome(http, second)["status"] == "succeeded"
        assert outcome(http, submit(http, "third.onnx"))["status"] == "succeeded"
        tree = processes.descendants(server.pid)
        server.kill()
        eventually(lambda: tree and processes.all_dead(tree))


def test_sigterm_finishes_the_running_job_and_starts_no_other(serve, store, gate):
    with serve(drain_timeout=processes.PATIENCE) as (server, http):
        running, waiting = submit(http, "running.onnx"), submit(http, "waiting.onnx")
        gate.holding(server)
        server.terminate()
        eventually(lambda: "Waiting for application shutdown" in server.log())
        gate.open()
        assert server.wait(processes.PATIENCE) == 0
    assert store.jobs.get(running).conversion.status == "succeeded"
    assert (queued(store.engine), store.jobs.get(waiting).attempt) == ([waiting], 0)


def test_sigterm_to_every_process_queues_the_job_again(serve, store, gate):
    """As systemd stops a service by default. The job is past generating, so it has a bundle."""
    gate.open()
    with serve() as (server, http):
        id = submit(http, model=models.endless(), options="")
        eventually(lambda: store.jobs.get(id).conversion.stage == "reference")
        signal_all([*reversed(processes.descendants(server.pid)), server.pid], signal.SIGTERM)
        assert server.wait(processes.PATIENCE) == 0
    job = store.jobs.get(id)
    assert (job.conversion.status, job.crashes) == ("queued", 0)


def test_a_job_that_outlasts_the_drain_is_handed_back(serve, store, gate):
    with serve(drain_timeout=0.5) as (server, http):
        id = submit(http)
        tree = gate.holding(server)
        server.terminate()
        assert server.wait(processes.PATIENCE) == 0
        eventually(lambda: processes.all_dead(tree))
    assert queued(store.engine) == [id]


def peak_memory(server):
    status = Path(f"/proc/{server.pid}/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


def upload_zeros(http, mebibytes):
    def body():
        yield part("model", "m.onnx", b"")[:-2]
        yield from (bytes(2**20) for _ in range(mebibytes))
        yield b"\r\n--edge--\r\n"

    headers = {"Content-Type": "multipart/form-data; boundary=edge"}
    return http.post(ROUTE, content=body(), headers=headers)


def test_an_upload_larger_than_the_apis_memory_streams(serve, store):
    # With a broker that is down, nothing but the upload happens.
    with serve(broker_url=processes.no_broker()) as (server, http):
        id = upload_zeros(http, 300).json()["id"]
        assert store.jobs.get(id).uploads[0].size == 300 * 2**20
        assert peak_memory(server) < 200 * 10**6
        http.delete(f"{ROUTE}/{id}")
