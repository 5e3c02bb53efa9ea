"""The job function around the real pipeline, when a job doesn't end well."""

import dataclasses
import re
import sys
import zipfile

import pytest
import sqlalchemy as sa

from tests.service import models
from tests.service.tables import queued
from unonnx.store.blobs import StorageError
from unonnx.store.jobs import MAX_CRASHES
from unonnx.worker.archive import pack
from unonnx.worker.stopping import Stopping


def submit(http, content=None, *parts):
    content = models.dense().SerializeToString() if content is None else content
    parts = parts or [("options", (None, '{"validate": false}'))]
    response = http.post("/v1/conversions", files=[("model", ("m.onnx", content)), *parts])
    return response.json()["id"]


def show(http, id):
    return http.get(f"/v1/conversions/{id}").json()


def at_stage(monkeypatch, store, stage, action):
    heartbeat = store.jobs.heartbeat

    def act_first(job, current, steps):
        if current == stage:
            action(job.id)
        return heartbeat(job, current, steps)

    monkeypatch.setattr(store.jobs, "heartbeat", act_first)


def test_a_refused_model_lists_every_blocker(http, store, run, stored_files):
    id = submit(http, models.unsupported().SerializeToString())
    run(store, id)
    conversion = show(http, id)
    assert (conversion["status"], conversion["files"]) == ("failed", [])
    assert conversion["error"]["type"] == "urn:unonnx:model-refused"
    first, second = conversion["error"]["blockers"]
    assert (first["node"], second["node"]) == ("first", "second")
    assert "Frobnicate" in first["operator"] and "Twiddle" in second["operator"]
    assert first["reason"] and second["reason"]
    assert len(stored_files()) == 1


def test_a_bad_inputs_file_is_named_as_the_user_knows_it(http, store, run):
    id = submit(http, None, ("inputs", ("broken.npz", b"not an archive")))
    run(store, id)
    error = show(http, id)["error"]
    assert error["type"] == "urn:unonnx:invalid-inputs"
    assert "broken.npz" in error["detail"] and "/broken.npz" not in error["detail"]


def test_supplied_functions_reach_the_job_and_tell_requests_apart(http, store, run):
    def converted(operator):
        header = '<domain: "com.example", opset_import: ["" : 21]>'
        text = "".join(
            f"{header} {name} (x) => (y) {{ y = {operator}(x) }}"
            for name in ("Frobnicate", "Twiddle")
        )
        parts = ("functions", ("f.onnxtxt", text)), ("options", (None, '{"validate": false}'))
        id = submit(http, models.unsupported().SerializeToString(), *parts)
        run(store, id)
        return http.get(f"/v1/conversions/{id}/files/model.py").text

    assert "tanh" in converted("Tanh")
    assert "sigmoid" in converted("Sigmoid")


def test_an_option_for_the_other_target_is_refused(http):
    files = {"model": ("m.onnx", b"x"), "options": (None, '{"single_file": true}')}
    response = http.post("/v1/conversions", files=files)
    assert response.status_code == 422
    assert "needs the target burn" in response.json()["detail"]


def with_settings(store, **settings):
    return dataclasses.replace(store, settings=store.settings.model_copy(update=settings))


def test_an_endless_loop_runs_out_of_time(http, store, run):
    id = submit(http, models.endless().SerializeToString(), ("target", (None, "pytorch")))
    run(with_settings(store, job_timeout=1.5), id)
    assert show(http, id)["error"]["type"] == "urn:unonnx:timed-out"


@pytest.mark.skipif(sys.platform != "linux", reason="the memory limit needs Linux")
def test_a_model_that_needs_100_gb_ends_at_the_first_attempt(http, store, run):
    id = submit(http, models.enormous().SerializeToString(), ("target", (None, "pytorch")))
    run(with_settings(store, job_memory_bytes=4 * 2**30), id)
    job = store.jobs.get(id)
    assert job.conversion.finished and job.attempt == 1
    ending = job.conversion.error.detail if job.conversion.error else job.conversion.reason
    assert re.search("memory|allocate", ending, re.IGNORECASE), ending


def test_a_job_waits_while_the_storage_is_down(http, store, run, monkeypatch):
    def fail(*arguments):
        raise StorageError("connection refused")

    id = submit(http)
    for method in ("download", "check"):
        monkeypatch.setattr(store.blobs, method, fail)
    for _ in range(MAX_CRASHES + 1):
        run(store, id)
    assert (queued(store.engine), store.jobs.get(id).attempt) == ([id], MAX_CRASHES + 1)
    assert "storage" in show(http, id)["waiting_for"]


def test_a_finished_bundle_outlasts_faults_of_the_storage_and_a_lost_commit(
    http, store, run, monkeypatch
):
    upload, succeed = store.blobs.upload, store.jobs.succeed

    def refuse_once(*arguments):
        monkeypatch.setattr(store.blobs, "upload", upload)
        raise StorageError("connection refused")

    def lose_the_answer_once(*arguments):
        monkeypatch.setattr(store.jobs, "succeed", succeed)
        succeed(*arguments)
        raise sa.exc.OperationalError("COMMIT", None, ConnectionResetError())

    id = submit(http)
    monkeypatch.setattr("unonnx.worker.attempt._DELIVERY_PAUSE_SECONDS", 0)
    monkeypatch.setattr(store.blobs, "upload", refuse_once)
    monkeypatch.setattr(store.jobs, "succeed", lose_the_answer_once)
    run(store, id)
    assert store.jobs.get(id).attempt == 1
    assert "class Model" in http.get(f"/v1/conversions/{id}/files/model.py").text


@pytest.mark.parametrize("stage", ["generate", "store"])
def test_a_canceled_job_leaves_no_bundle(http, store, run, stored_files, monkeypatch, stage):
    id = submit(http)
    at_stage(monkeypatch, store, stage, store.jobs.cancel)
    run(store, id)
    assert (show(http, id)["status"], show(http, id)["files"]) == ("canceled", [])
    assert [path.name for path in stored_files()] == ["upload-0"]


def test_a_job_deleted_at_the_last_moment_leaves_nothing(
    http, store, run, stored_files, monkeypatch
):
    id = submit(http)
    at_stage(monkeypatch, store, "store", lambda id: http.delete(f"/v1/conversions/{id}"))
    run(store, id)
    assert (store.jobs.get(id), stored_files()) == (None, [])


def test_a_shutdown_puts_the_job_back(http, store, run):
    id, stopping = submit(http), Stopping()
    stopping.begin(0)
    run(store, id, stopping)
    assert (queued(store.engine), store.jobs.get(id).attempt) == ([id], 1)


def test_a_crash_is_tried_again_and_a_duplicate_delivery_is_not(http, store, run, stored_files):
    id = submit(http)
    [upload] = stored_files()
    hidden = upload.rename(upload.with_name("hidden"))
    run(store, id)
    assert show(http, id)["status"] == "queued"

    hidden.rename(upload)
    run(store, id)
    run(store, id)
    assert (show(http, id)["status"], show(http, id)["verdict"]) == ("succeeded", "not_run")
    assert store.jobs.get(id).attempt == 2


def test_each_file_is_a_range_of_the_archive_and_links_are_left_out(tmp_path):
    contents = {"empty": b"", "src/lib.rs": b"mod model;", "層.bin": bytes(range(256)) * 5000}
    (tmp_path / "bundle" / "src").mkdir(parents=True)
    for name, content in contents.items():
        (tmp_path / "bundle" / name).write_bytes(content)
    (tmp_path / "outside").write_text("private")
    (tmp_path / "bundle" / "link").symlink_to(tmp_path / "outside")
    (tmp_path / "bundle" / "folder-link").symlink_to(tmp_path)

    files = pack(tmp_path / "bundle", tmp_path / "bundle.zip")
    raw = (tmp_path / "bundle.zip").read_bytes()
    assert {file.path: raw[file.offset : file.offset + file.size] for file in files} == contents
    with zipfile.ZipFile(tmp_path / "bundle.zip") as archive:
        assert {name: archive.read(name) for name in archive.namelist()} == contents
