"""Reuse, queues, retention and metrics."""

from datetime import timedelta

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.service.processes import eventually
from tests.service.test_access import bearer
from tests.service.test_job import with_settings
from tests.service.test_routes import MODEL, ROUTE, field, submit
from unonnx.store.tables import now
from unonnx.worker.housekeeping import tidy


def test_a_repeated_request_gets_the_result_and_can_outlive_the_first(http, finish, stored_files):
    first = http.get(f"{ROUTE}/{finish(submit(http).json()['id'])}").json()
    response = submit(http, ("model", ("renamed.onnx", b"model")))
    second = response.json()
    assert (response.status_code, second["reused_from"]) == (202, first["id"])
    assert all(second[name] == first[name] for name in ("status", "verdict", "reason", "files"))
    http.delete(f"{ROUTE}/{first['id']}")
    assert http.get(f"{ROUTE}/{second['id']}/files/model.py").content == b"source"
    assert sorted(path.name for path in stored_files()) == ["bundle-0.zip", "upload-0"]


@pytest.mark.parametrize(
    "parts",
    [
        [("model", ("m.onnx", b"other"))],
        [MODEL, field("target", "burn")],
        [MODEL, field("options", '{"simplify": false}')],
        [MODEL, ("data", ("w.bin", b"weights"))],
        [MODEL, ("inputs", ("a.npz", b"inputs"))],
    ],
)
def test_a_different_request_is_run(http, finish, parts):
    finish(submit(http).json()["id"])
    assert submit(http, *parts).json()["status"] == "queued"


@pytest.mark.parametrize("verdict", ["not_run", "mismatch"])
def test_a_result_that_the_machine_may_have_caused_is_not_reused(http, finish, verdict):
    finish(submit(http).json()["id"], verdict=verdict)
    assert submit(http).json()["status"] == "queued"


def test_another_versions_result_is_not_reused(http, finish, monkeypatch):
    finish(submit(http).json()["id"])
    monkeypatch.setattr("unonnx.store.jobs._VERSION", "99")
    assert submit(http).json()["status"] == "queued"


def test_a_result_whose_bundle_is_lost_is_not_reused(http, store, finish):
    store.blobs.delete(store.jobs.get(finish(submit(http).json()["id"])).bundle.key)
    assert submit(http).json()["status"] == "queued"


@pytest.mark.parametrize(
    ("target", "options", "queue"),
    [("pytorch", "", "cpu"), ("burn", "", "burn"), ("pytorch", '{"device": "cuda"}', "gpu")],
)
def test_a_job_goes_to_the_queue_that_can_run_it(http, store, target, options, queue):
    id = submit(http, MODEL, field("target", target), field("options", options)).json()["id"]
    assert store.backlog.next_in_turn(queue) == id


def test_retention_removes_only_old_finished_conversions(
    http, store, finish, stored_files, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr("unonnx.store.jobs.now", lambda: now() - timedelta(days=3))
        old, waiting, recent = (submit(http).json()["id"] for _ in range(3))
        finish(old)
    finish(recent)
    tidy(store)
    assert len(store.jobs.newest(9)) == 3

    tidy(with_settings(store, retention_days=2))
    assert {job.id for job in store.jobs.newest(9)} == {waiting, recent}
    assert {path.parent.name for path in stored_files()} == {waiting, recent}


def test_retention_goes_in_batches_and_can_stop_between_them(
    http, store, stored_files, monkeypatch
):
    monkeypatch.setattr("unonnx.worker.housekeeping.BATCH", 2)
    with monkeypatch.context() as patch:
        patch.setattr("unonnx.store.jobs.now", lambda: now() - timedelta(days=3))
        for _ in range(5):
            store.jobs.cancel(submit(http).json()["id"])
    expiring = with_settings(store, retention_days=2)
    tidy(expiring, should_stop=lambda: len(store.jobs.newest(9)) < 5)
    assert len(store.jobs.newest(9)) == 3
    tidy(expiring)
    assert store.jobs.newest(9) == stored_files() == []


def test_the_embedded_runner_lets_keys_take_turns(http, store, monkeypatch):
    ann, bob = (bearer(store.keys.create(name)) for name in ("ann", "bob"))
    ids, ran = [submit(http, **key).json()["id"] for key in (ann, ann, ann, bob)], []
    monkeypatch.setattr("unonnx.worker.attempt.Attempt.run", lambda self: ran.append(self.job.id))
    with http:
        eventually(lambda: len(ran) == 4)
    assert ran == [ids[0], ids[3], ids[1], ids[2]]


def test_metrics_count_queues_verdicts_and_stage_times(http, finish):
    first, second, canceled, _ = (submit(http).json()["id"] for _ in range(4))
    finish(first, timings={"generate": 0.75})
    finish(second, verdict="mismatch", timings={"generate": 20})
    http.post(f"{ROUTE}/{canceled}/cancel")
    submit(http)
    http.delete(f"{ROUTE}/{first}")

    samples = {
        (sample.name, *sorted(sample.labels.values())): sample.value
        for family in text_string_to_metric_families(http.get("/metrics").text)
        for sample in family.samples
    }
    expected = {
        ("unonnx_queue_depth", "cpu"): 1,
        ("unonnx_queue_depth", "burn"): 0,
        ("unonnx_jobs_finished_total", "pytorch", "succeeded"): 2,
        ("unonnx_jobs_finished_total", "canceled", "pytorch"): 1,
        ("unonnx_verdicts_total", "match", "pytorch"): 1,
        ("unonnx_verdicts_total", "mismatch", "pytorch"): 1,
        ("unonnx_results_reused_total", "pytorch"): 1,
        ("unonnx_stage_seconds_bucket", "0.5", "generate", "pytorch"): 0,
        ("unonnx_stage_seconds_bucket", "15.0", "generate", "pytorch"): 1,
        ("unonnx_stage_seconds_count", "generate", "pytorch"): 2,
        ("unonnx_stage_seconds_sum", "generate", "pytorch"): 20.75,
    }
    assert {key: samples.get(key) for key in expected} == expected
