"""Running a conversion again, without its files."""

import hashlib

import pytest

from tests.service.test_access import bearer
from tests.service.test_routes import MODEL, ROUTE, field, problem, submit

DATA, INPUTS = ("data", ("weights/w.bin", b"weights")), ("inputs", ("old.npz", b"old"))


def rerun(http, id, *parts, **headers):
    return http.post(f"{ROUTE}/{id}/rerun", files=list(parts) or None, headers=headers)


def names(response):
    assert response.status_code == 202, response.text
    return sorted(file["name"] for file in response.json()["uploads"])


@pytest.fixture
def first(http):
    return submit(http, MODEL, DATA, INPUTS, field("options", '{"simplify": false}')).json()


def test_what_is_not_sent_stays_and_outlives_the_first(http, store, first, tmp_path):
    digest = hashlib.sha256(b"model").hexdigest()
    assert first["uploads"][0] == {"role": "model", "name": "m.onnx", "size": 5, "sha256": digest}
    response = rerun(http, first["id"], field("target", "burn"))
    second = http.get(response.headers["Location"]).json()
    assert (second["target"], second["status"]) == ("burn", "queued")
    assert all(second[name] == first[name] for name in ("name", "options", "uploads"))
    http.delete(f"{ROUTE}/{first['id']}")
    store.blobs.download(store.jobs.get(second["id"]).uploads[1].key, tmp_path / "data.bin")
    assert (tmp_path / "data.bin").read_bytes() == b"weights"


def test_files_that_are_sent_replace_those_of_their_field(http, first):
    id, kept = first["id"], ["m.onnx", "weights/w.bin"]
    assert names(rerun(http, id)) == sorted([*kept, "old.npz"])
    assert names(rerun(http, id, ("inputs", ("new.npz", b"new")))) == sorted([*kept, "new.npz"])
    assert names(rerun(http, id, field("drop", "inputs"))) == kept
    assert rerun(http, id, field("options", "{}")).json()["options"]["simplify"]


@pytest.mark.parametrize(
    ("part", "cause"),
    [
        (MODEL, "Unknown field 'model'"),
        (field("drop", "model"), "takes data, inputs, functions"),
        (field("options", '{"single_file": true}'), "needs the target burn"),
    ],
)
def test_a_wrong_request_leaves_nothing(http, first, stored_files, part, cause):
    assert cause in problem(rerun(http, first["id"], part), 422)
    assert len(stored_files()) == 3


def test_a_reused_result_can_be_run_again_too(http, finish):
    original = finish(submit(http).json()["id"])
    reused = submit(http).json()
    http.delete(f"{ROUTE}/{reused['reused_from']}")
    assert reused["reused_from"] == original
    assert names(rerun(http, reused["id"], field("target", "burn"))) == ["m.onnx"]


def test_files_that_are_gone_are_named(http, store, first, stored_files):
    store.blobs.delete(store.jobs.get(first["id"]).uploads[1].key)
    assert "'weights/w.bin'" in problem(rerun(http, first["id"]), 409)
    assert len(stored_files()) == 2


def test_it_is_the_keys_own_and_counts_against_its_quota(api, store):
    ann, bob = (bearer(store.keys.create(name)) for name in ("ann", "bob"))
    http = api(max_stored_bytes_per_key=1500)
    id = submit(http, ("model", ("m.onnx", bytes(1000))), **ann).json()["id"]
    assert problem(rerun(http, id, **bob), 404)
    assert "quota" in problem(rerun(http, id, **ann), 413)
