"""Putting trained weights back into a stored conversion's model."""

import io
import zipfile

import numpy as np
import onnxruntime
import pytest
from safetensors.numpy import load, load_file, save, save_file

import unonnx
from tests.service import models
from tests.service.test_routes import MODEL, ROUTE, field, problem, submit

WEIGHTS = ("weights", ("tuned.safetensors", b"weights"))
X = np.ones((1, 4), np.float32)


def update(http, id, *parts):
    return http.post(f"{ROUTE}/{id}/update", files=list(parts))


def is_doubled(model):
    (y,) = onnxruntime.InferenceSession(model).run(None, {"x": X})
    return np.allclose(y, np.maximum(2 * X @ models.WEIGHT, 0))


@pytest.fixture
def made(http, finish):
    options = field("options", '{"simplify": false, "validate": false, "dims": {"batch": 3}}')
    return finish(submit(http, MODEL, options).json()["id"])


def test_an_update_starts_from_its_conversion_and_is_validated(http, made):
    job = update(http, made, WEIGHTS).json()
    assert (job["kind"], job["name"], job["status"]) == ("update", "m.onnx", "queued")
    assert [file["role"] for file in job["uploads"]] == ["weights", "model", "bundle"]
    expected = {"simplify": False, "validate": True, "dims": {"batch": 3}}
    assert job["options"].items() >= expected.items()
    again = http.post(
        f"{ROUTE}/{job['id']}/rerun", files=[field("options", '{"rtol": 0.5}')]
    ).json()
    assert (again["kind"], again["uploads"]) == ("update", job["uploads"])
    assert again["options"].items() >= {"simplify": False, "rtol": 0.5}.items()


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ([field("name", "a.onnx")], "'weights' is missing"),
        ([WEIGHTS, ("bundle", ("bundle.zip", b"source"))], "Unknown field 'bundle'"),
        ([WEIGHTS, field("name", "../a.onnx")], "no folder"),
        ([WEIGHTS, field("name", "report.json")], "end in .onnx"),
        ([WEIGHTS, field("options", '{"dequantize": true}')], "can't change 'dequantize'"),
    ],
)
def test_a_wrong_request_is_refused(http, made, parts, cause):
    assert cause in problem(update(http, made, *parts), 422)


def test_only_a_conversion_with_a_bundle_is_updated(http, made, finish):
    done = finish(update(http, made, WEIGHTS).json()["id"])
    assert "an update itself" in problem(update(http, done, WEIGHTS), 409)
    assert "'queued'" in problem(update(http, submit(http).json()["id"], WEIGHTS), 409)
    assert "Only an update" in problem(http.post(f"{ROUTE}/{made}/rerun", files=[WEIGHTS]), 422)
    to_burn = http.post(f"{ROUTE}/{done}/rerun", files=[field("target", "burn")])
    assert "can't change 'target'" in problem(to_burn, 422)


def test_a_result_is_reused_only_for_the_same_weights_and_name(http, finish):
    made = finish(submit(http).json()["id"])
    done = finish(update(http, made, WEIGHTS).json()["id"])
    assert update(http, made, WEIGHTS).json()["reused_from"] == done
    assert submit(http).json()["reused_from"] == made
    for parts in (
        [("weights", ("tuned.safetensors", b"other"))],
        [WEIGHTS, field("name", "b.onnx")],
    ):
        assert update(http, made, *parts).json()["status"] == "queued"


def test_an_archives_model_keeps_its_names_and_outlives_its_conversion(http, store, run, tmp_path):
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as packed:
        for path in models.save_with_external_data(tmp_path):
            packed.write(path, path.relative_to(tmp_path))
    unproved = field("options", '{"validate": false}')
    run(
        store, made := submit(http, ("model", ("a.zip", archive.getvalue())), unproved).json()["id"]
    )
    weights = load(http.get(f"{ROUTE}/{made}/files/weights.safetensors").content)
    doubled = save({key: 2 * weight for key, weight in weights.items()})
    id = update(http, made, ("weights", ("w.safetensors", doubled)), unproved).json()["id"]
    http.delete(f"{ROUTE}/{made}")
    run(store, id)
    response = http.get(f"{ROUTE}/{id}/bundle.zip")
    assert "a-updated.zip" in response.headers["Content-Disposition"]
    zipfile.ZipFile(io.BytesIO(response.content)).extractall(tmp_path / "new")
    assert (tmp_path / "new" / "weights" / "w.bin").exists()
    assert is_doubled(tmp_path / "new" / "dense.onnx")


@pytest.mark.xdist_group("team server")
def test_the_client_writes_the_new_file_beside_the_original(team_server, tmp_path):
    model, data = models.save_with_external_data(tmp_path)
    original, tuned = data.read_bytes(), tmp_path / "tuned.safetensors"
    with unonnx.Client(team_server.url, team_server.key) as client:
        id = client.wait(client.submit(model, validate=False).id).id
        client.download(id, tmp_path / "bundle")
        weights = load_file(tmp_path / "bundle" / "weights.safetensors")
        save_file({"stranger": X}, tuned)
        with pytest.raises(unonnx.UsageError, match="stranger"):
            client.update(id, tuned, tmp_path / "tuned.onnx")
        save_file({key: 2 * weight for key, weight in weights.items()}, tuned)
        report = client.update(id, tuned, tmp_path / "tuned.onnx")
    assert (report.verdict, report.update.changed_keys) == ("match", 1)
    assert is_doubled(tmp_path / "tuned.onnx") and data.read_bytes() == original
    assert (tmp_path / "tuned.report.json").exists()
