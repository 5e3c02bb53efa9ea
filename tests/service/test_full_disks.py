"""Small file systems of the tests' own, filled to the last byte."""

import os
import random
import resource
import tempfile
from contextlib import ExitStack

import numpy as np
import pytest
from fastapi.testclient import TestClient
from onnx import numpy_helper

from tests.service import models, processes, test_faults, test_routes
from tests.service.faults import MIB, small_disk
from tests.service.processes import eventually
from tests.service.test_access import bearer
from tests.service.test_archives import zipped
from tests.service.test_job import at_stage, show, submit
from tests.service.test_routes import ROUTE, field, problem
from unonnx.app.api import create_app
from unonnx.app.service import Service
from unonnx.config.settings import Settings
from unonnx.store.jobs import MAX_CRASHES
from unonnx.store.state import Store
from unonnx.worker.embedded import EmbeddedRunner

VALIDATED = field("target", "pytorch")


def weighing(mebibytes):
    model, width = models.dense(), int(mebibytes * MIB) // 16
    weight = np.random.default_rng(0).standard_normal((4, width), np.float32)
    model.graph.initializer[0].CopyFrom(numpy_helper.from_array(weight, "w"))
    model.graph.output[0].type.tensor_type.shape.dim[1].dim_value = width
    return model.SerializeToString()


@pytest.fixture
def data_disk(tmp_path):
    with small_disk(tmp_path / "data disk", 24) as disk:
        yield disk


@pytest.fixture
def settings(data_disk):
    return Settings(data_dir=data_disk.path / "data")


@pytest.fixture
def tmpdir_of(tmp_path, monkeypatch):
    with ExitStack() as stack:

        def mount(mebibytes):
            disk = stack.enter_context(small_disk(tmp_path / "tmp", mebibytes))
            monkeypatch.setattr(tempfile, "tempdir", str(disk.path))
            return disk

        yield mount


def test_a_server_whose_tmpdir_is_full_says_so_and_proves_the_job_later(tmp_path):
    with small_disk(tmp_path / "tmp", 16) as disk:
        disk.fill()
        with (
            processes.serve(tmp_path / "data", {"TMPDIR": str(disk.path)}) as server,
            test_faults.connect(server) as http,
        ):
            id = test_faults.submit(http, options="")
            assert "TMPDIR" in eventually(lambda: show(http, id)["waiting_for"])
            readiness = http.get("/readyz").json()
            assert readiness["status"] == "degraded"
            assert "TMPDIR is full" in readiness["warnings"][0]
            disk.empty()
            assert test_faults.outcome(http, id)["verdict"] == "match"
            eventually(lambda: http.get("/readyz").json()["status"] == "ok")


@pytest.mark.parametrize("stage", ["unpack", "generate", "reference", "store"])
def test_a_tmpdir_that_fills_in_mid_job_changes_no_verdict(
    http, store, run, tmpdir_of, monkeypatch, stage
):
    disk = tmpdir_of(32)
    id = submit(http, zipped({"m.onnx": weighing(0.5)}), VALIDATED)
    with monkeypatch.context() as patch:
        # What the job frees is taken as well.
        at_stage(patch, store, stage, lambda id: disk.fill())
        patch.setattr("unonnx.worker.attempt.shutil.rmtree", lambda *_, **__: disk.fill())
        run(store, id)
    waiting = store.jobs.get(id)
    assert (waiting.conversion.status, waiting.crashes) == ("queued", 0), waiting
    assert "TMPDIR" in waiting.conversion.waiting_for
    disk.empty()
    run(store, id)
    assert show(http, id)["verdict"] == "match"


def test_the_pauses_grow_and_spend_no_tries(http, store, run, tmpdir_of, caplog):
    tmpdir_of(8).fill()
    id = submit(http)
    for _ in range(9):
        run(store, id)
    pauses = [record.args[0] for record in caplog.records if record.msg.startswith("waits")]
    assert pauses[:6] == sorted(pauses[:6]) and pauses[0] <= 1 and 40 < pauses[-1] <= 60
    assert (store.jobs.get(id).crashes, store.backlog.next_in_turn()) == (0, None)


@pytest.mark.parametrize(
    ("upload", "needed"),
    [
        pytest.param(lambda: weighing(7), "at least 7340", id="the upload"),
        pytest.param(lambda: weighing(5), "at least 1048", id="with its weights"),
        pytest.param(lambda: zipped({"m.onnx": bytes(9 * MIB)}), "at least 944", id="unpacked"),
        pytest.param(lambda: models.wide().SerializeToString(), "more than 8", id="its outputs"),
    ],
)
def test_a_job_that_can_never_fit_fails_with_the_sizes(http, store, run, tmpdir_of, upload, needed):
    disk = tmpdir_of(8)
    id = submit(http, upload(), VALIDATED)
    for _ in range(MAX_CRASHES):
        run(store, id)
    error = show(http, id)["error"]
    assert error["type"] == "urn:unonnx:out-of-disk", show(http, id)
    assert needed in error["detail"] and f"has {8 * MIB} in all" in error["detail"]
    assert os.listdir(disk.path) == []


def test_a_quota_makes_a_job_wait_though_the_disk_is_empty(http, store, run, tmpdir_of):
    tmpdir_of(64)
    id = submit(http, weighing(2))
    plenty = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (MIB, plenty[1]))
    try:
        for _ in range(MAX_CRASHES):
            run(store, id)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, plenty)
    assert "TMPDIR" in show(http, id)["waiting_for"]


def test_a_bundle_waits_for_room_in_the_storage(http, store, run, data_disk, monkeypatch):
    id = submit(http, weighing(2), VALIDATED)
    with monkeypatch.context() as patch:
        at_stage(patch, store, "store", lambda id: data_disk.fill())
        run(store, id)
    for _ in range(MAX_CRASHES):
        run(store, id)
    assert "room in the storage" in show(http, id)["waiting_for"]
    data_disk.empty()
    run(store, id)
    assert show(http, id)["verdict"] == "match"


def test_a_bundle_that_the_storage_can_never_hold_fails_with_the_sizes(http, store, run):
    id = submit(http, weighing(12))
    for _ in range(MAX_CRASHES):
        run(store, id)
    error = show(http, id)["error"]
    assert error["type"] == "urn:unonnx:out-of-disk" and "in the storage" in error["detail"]


def test_reads_cancel_and_delete_work_on_a_full_data_disk(
    http, store, finish, data_disk, stored_files
):
    http.headers.update(bearer(store.keys.create("ci")))
    weights = random.Random(0).randbytes(5 * MIB)
    large = finish(submit(http, b"large"), {"weights": weights})
    small = [submit(http, b"small") for _ in range(5)]

    data_disk.fill()
    assert test_routes.submit(http).json()["type"] == "urn:unonnx:storage-full"
    # Far more writes, for the rate limit, than the database's log has room for.
    for _ in range(150):
        data_disk.fill()
        assert len(http.get(ROUTE).json()["items"]) == 6
    assert http.get(f"{ROUTE}/{large}/files/weights").content == weights
    for id in small:
        data_disk.fill()
        assert http.post(f"{ROUTE}/{id}/cancel").json()["status"] == "canceled"
        data_disk.fill()
        assert http.delete(f"{ROUTE}/{id}").status_code == 204
    with http:
        readiness = http.get("/readyz").json()
    assert readiness["status"] == "degraded" and "disk is full" in readiness["warnings"][0]

    assert http.delete(f"{ROUTE}/{large}").status_code == 204
    assert stored_files() == []
    assert test_routes.submit(http).status_code == 202


def test_an_upload_of_unknown_length_that_fills_the_disk_leaves_nothing(http, stored_files):
    assert "full" in problem(test_faults.upload_zeros(http, 30), 507)
    assert stored_files() == []


def test_a_service_starts_on_a_full_disk_so_that_it_can_be_emptied(http, store, data_disk):
    id = submit(http)
    store.close()
    data_disk.fill()
    again = Store.open(store.settings)
    app = create_app(Service(again, EmbeddedRunner(again), lambda: False))
    assert TestClient(app, "http://localhost").delete(f"{ROUTE}/{id}").status_code == 204
    again.close()
