"""Real processes and the real pipeline: one job through each runner."""

import hashlib
import io
import json
import sys
import time
import zipfile
from pathlib import Path

import httpx
import numpy as np
import onnx
import pytest

import unonnx
from tests.service import models, processes
from tests.support import require_program
from unonnx.processes import cargo

pytestmark = pytest.mark.xdist_group("team server")

WAIT = {"Prefer": f"wait={processes.PATIENCE}"}


@pytest.fixture
def server(team_server, monkeypatch):
    monkeypatch.setenv("UNONNX_API_KEY", team_server.key)
    return team_server


@pytest.fixture
def model(tmp_path):
    onnx.save(models.dense(), tmp_path / "dense.onnx")
    return tmp_path / "dense.onnx"


def connect(server):
    key = {"Authorization": f"Bearer {server.key}"} if hasattr(server, "key") else {}
    return httpx.Client(base_url=server.url, headers=key, timeout=2 * processes.PATIENCE)


def events(response):
    # The server's pings would keep the stream of a stuck job open for ever.
    deadline = time.monotonic() + processes.PATIENCE
    for line in response.iter_lines():
        assert time.monotonic() < deadline, "the stream never ended"
        if line.startswith("data:"):
            yield json.loads(line[5:])


def test_the_embedded_runner_delivers_a_proved_bundle(server, model):
    with connect(server) as http:
        response = http.post("/v1/conversions", files={"model": model.read_bytes()}, headers=WAIT)
        conversion, location = response.json(), response.headers["Location"]
        assert (conversion["status"], conversion["verdict"]) == ("succeeded", "match"), conversion

        archive = zipfile.ZipFile(io.BytesIO(http.get(f"{location}/bundle.zip").content))
        assert archive.namelist() == [file["path"] for file in conversion["files"]]
        assert {"model.py", "weights.safetensors", "README.md"} < set(archive.namelist())
        for file in conversion["files"]:
            content = http.get(f"{location}/files/{file['path']}").content
            assert content == archive.read(file["path"])
            assert hashlib.sha256(content).hexdigest() == file["sha256"]

        report = http.get(f"{location}/report")
        assert report.headers["content-type"] == "application/json"
        assert report.json()["model_sha256"] == hashlib.sha256(model.read_bytes()).hexdigest()
        assert http.get(f"{location}/files/..%2Fupload-0").status_code == 404

    if sys.platform == "linux":
        libraries = Path(f"/proc/{server.pid}/maps").read_text()
        assert "pydantic_core" in libraries
        assert not [name for name in ("torch", "onnx", "onnxruntime") if f"/{name}/" in libraries]


def test_a_burn_job_is_proved_against_the_shared_build(server, model, tmp_path):
    require_program("cargo")
    # On a new machine this takes longer than a test waits for a server.
    cargo.build_dependencies()
    with unonnx.Client(server.url) as client:
        report = client.convert(model, tmp_path / "out", "burn")
    assert report.verdict == "match", report.reason
    assert not (tmp_path / "out" / "target").exists()


def test_the_client_sends_external_data_and_inputs(server, tmp_path):
    model, _ = models.save_with_external_data(tmp_path)
    np.savez(tmp_path / "mine.npz", x=np.linspace(-2, 2, 28, dtype=np.float32).reshape(7, 4))
    with unonnx.Client(server.url) as client:
        report = client.convert(
            model,
            tmp_path / "out",
            inputs=tmp_path / "mine.npz",
            rtol=0.01,
            device="cpu",
        )
        conversion = next(client.conversions("succeeded"))
        assert client.report(conversion.id) == report
        client.delete(conversion.id)
        with pytest.raises(unonnx.ServerError) as gone:
            client.get(conversion.id)
    assert gone.value.problem.status == 404
    assert report.verdict == "match"
    assert (report.options.rtol, report.options.device) == (0.01, "cpu")
    assert [7, 4] in [run.inputs["x"].shape for run in report.input_sets]
    assert (tmp_path / "out" / "model.py").is_file()


def test_the_client_raises_the_blockers_and_writes_nothing(server, tmp_path):
    onnx.save(models.unsupported(), tmp_path / "m.onnx")
    with unonnx.Client(server.url) as client, pytest.raises(unonnx.ConversionError) as refusal:
        client.convert(tmp_path / "m.onnx", tmp_path / "out")
    assert [blocker.node for blocker in refusal.value.blockers] == ["first", "second"]
    assert [path.name for path in tmp_path.iterdir()] == ["m.onnx"]


def test_damage_in_the_storage_is_noticed(server, model, tmp_path):
    onnx.save(models.wide(), model)
    with unonnx.Client(server.url) as client:
        id = client.submit(model, validate=False).id
        assert client.wait(id, processes.PATIENCE).status == "succeeded"
        [archive] = server.data.glob(f"blobs/conversions/{id}/bundle-*")
        archive.write_bytes(archive.read_bytes().replace(b"class Model", b"class Medal"))
        with pytest.raises(unonnx.ServerError, match="SHA-256"):
            client.download(id, tmp_path / "out")
        client.delete(id)
    assert not (tmp_path / "out").exists()


def test_a_shutdown_ends_open_streams_cleanly(model, tmp_path):
    with processes.serve(tmp_path / "data", broker_url=processes.no_broker()) as server:
        with unonnx.Client(server.url) as client:
            id = client.submit(model).id
            with pytest.raises(TimeoutError, match="still queued"):
                client.wait(id, timeout=0)
        with connect(server) as http, http.stream("GET", f"/v1/conversions/{id}/events") as stream:
            server.terminate()
            assert [event["status"] for event in events(stream)] == ["queued"]
        server.wait(processes.PATIENCE)
        assert "Traceback" not in server.log()
