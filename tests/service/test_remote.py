"""`unonnx convert --server`, run as a user runs it."""

import json
import os
import pty
import re
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from types import SimpleNamespace

import onnx
import pytest
from junitparser import Error, Failure, JUnitXml

import unonnx
from tests.service import models, processes
from tests.service.loopback import faulty_proxy, listening
from unonnx.options import Options
from unonnx.schemas import ProblemKind

pytestmark = pytest.mark.xdist_group("team server")


@pytest.fixture
def convert(team_server, tmp_path):
    """Runs the command in a folder that holds dense.onnx."""
    onnx.save(models.dense(), tmp_path / "dense.onnx")

    def run(arguments="dense.onnx", url=team_server.url, key=team_server.key, **environment):
        result = subprocess.run(
            [*processes.UNONNX, "convert", "--out=out", f"--server={url}", *arguments.split()],
            cwd=tmp_path,
            env=processes.environment(api_key=key) | environment,
            capture_output=True,
            text=True,
        )
        assert "Traceback" not in result.stderr
        return result

    return run


@pytest.fixture
def client(team_server):
    with unonnx.Client(team_server.url, team_server.key) as client:
        yield client


@pytest.fixture
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr("unonnx.remote.connection.time", SimpleNamespace(sleep=taken.append))
    return taken


def results(path):
    (suite,) = JUnitXml.fromfile(path)
    return [result for case in suite for result in case.result]


def test_a_server_gives_the_bundle_that_this_machine_does(convert, tmp_path):
    (tmp_path / "external").mkdir()
    model, _ = models.save_with_external_data(tmp_path / "external")
    command = f"{model} --json --junit ci/junit.xml --markdown ci/s.md --html ci/report.html"
    steps = tmp_path / "steps.md"
    steps.write_text("Earlier.")
    result = convert(command, GITHUB_STEP_SUMMARY=str(steps), PYTHONPROFILEIMPORTTIME="1")
    assert result.returncode == 0, result.stderr
    assert "Uploading" in result.stderr and "Downloading" in result.stderr
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "httpx" in imported
    assert not imported & {"torch", "onnx", "onnxruntime", "numpy", "sqlalchemy", "fastapi"}

    report = json.loads(result.stdout)
    assert report["verdict"] == "match"
    assert report["files"] == unonnx.generate(model, tmp_path / "local").files
    assert set(os.listdir(tmp_path / "out")) == {*report["files"], "report.json"}
    assert results(tmp_path / "ci/junit.xml") == []
    assert "matches the original" in (tmp_path / "ci/report.html").read_text()
    assert steps.read_text() == f"Earlier.\n{(tmp_path / 'ci/s.md').read_text()}"


def test_only_an_edited_bundle_needs_force(convert, client, tmp_path):
    for _ in range(2):
        client.convert(tmp_path / "dense.onnx", tmp_path / "out")
    source = tmp_path / "out" / "model.py"
    source.write_text("my edits")
    result = convert()
    assert (result.returncode, source.read_text()) == (2, "my edits")
    assert "edits in model.py" in result.stderr
    assert convert("dense.onnx --force").returncode == 0
    assert "class Model" in source.read_text()


def test_a_refusal_is_a_junit_failure_with_its_blockers(convert, tmp_path):
    onnx.save(models.unsupported(), tmp_path / "m.onnx")
    result = convert("m.onnx --junit junit.xml")
    assert result.returncode == 3
    (failure,) = results(tmp_path / "junit.xml")
    assert isinstance(failure, Failure)
    assert all(name in failure.text and name in result.stderr for name in ("Frobnicate", "Twiddle"))
    assert not (tmp_path / "out").exists()


def test_a_missing_key_is_wrong_usage(convert, tmp_path):
    result = convert("dense.onnx --junit junit.xml", key="")
    assert result.returncode == 2
    assert "UNONNX_API_KEY" in result.stderr
    assert [type(result) for result in results(tmp_path / "junit.xml")] == [Error]


def test_something_that_is_not_unonnx_is_a_server_error(convert):
    with listening(lambda request: (request.body(), request.answer(200, b"<html>"))) as url:
        result = convert(url=url)
    assert (result.returncode, result.stdout) == (5, "")
    assert "not an unonnx" in result.stderr


def test_a_bad_network_costs_neither_a_second_job_nor_a_byte(team_server, client, tmp_path, pauses):
    onnx.save(models.dense(), tmp_path / "flaky.onnx")
    faults = {
        "/conversions": ["hang up", 429, "lose the answer", 502],
        "/weights.safetensors": ["cut short", "cut short"],
        "/model.py": ["damage"],
    }
    with (
        faulty_proxy(team_server.url, faults) as proxy,
        unonnx.Client(proxy.url, f"{team_server.key}\n") as flaky,
    ):
        report = flaky.convert(tmp_path / "flaky.onnx", tmp_path / "out")
    assert not any(faults.values())
    assert report.verdict == "match"
    assert [conversion.name for conversion in client.conversions()].count("flaky.onnx") == 1
    size = (tmp_path / "out" / "weights.safetensors").stat().st_size
    ranges = [seen.headers["Range"] for seen in proxy.seen if seen.path.endswith(".safetensors")]
    assert ranges == [None, f"bytes={size // 2}-", f"bytes={size // 2 + (size - size // 2) // 2}-"]
    assert "class Model" in (tmp_path / "out" / "model.py").read_text()


def test_retries_end_sooner_for_a_server_that_never_answered(pauses):
    with (
        listening(lambda request: request.answer(503)) as url,
        unonnx.Client(url) as client,
        pytest.raises(unonnx.ServerError, match="503"),
    ):
        client.get("id")
    assert 100 < sum(pauses) < 200
    pauses.clear()
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with (
            unonnx.Client(f"http://127.0.0.1:{deaf.getsockname()[1]}") as client,
            pytest.raises(unonnx.ServerError, match="connection to"),
        ):
            client.get("id")
    assert 0 < sum(pauses) < 5


def test_a_full_queue_is_waited_for_but_a_large_upload_is_refused(tmp_path, pauses):
    answers = [ProblemKind.QUEUE_FULL] * 20 + [ProblemKind.UPLOAD_TOO_LARGE]

    def refuse(request):
        request.body()
        problem = answers.pop(0).problem("So it is.")
        request.answer(problem.status, problem.model_dump_json().encode(), {"Retry-After": 10})

    onnx.save(models.dense(), tmp_path / "m.onnx")
    with (
        listening(refuse) as url,
        unonnx.Client(url) as client,
        pytest.raises(unonnx.ConversionError, match="So it is"),
    ):
        client.submit(tmp_path / "m.onnx")
    assert pauses == [10] * 20


def test_ctrl_c_cancels_the_job_and_a_terminal_shows_a_bar(team_server, client, tmp_path):
    onnx.save(models.endless(), tmp_path / "endless.onnx")
    command = [*processes.UNONNX, "convert", "endless.onnx", "--out=out", "--server"]
    environment = processes.environment(api_key=team_server.key) | {"TERM": "xterm"}
    screen, terminal = pty.openpty()
    shown = b""
    with subprocess.Popen(
        [*command, team_server.url], cwd=tmp_path, env=environment, stderr=terminal
    ) as process:
        os.close(terminal)
        while not any(stage in shown for stage in (b"Waiting", b"Generating", b"Running")):
            shown += os.read(screen, 4096)
        process.send_signal(signal.SIGINT)
        with suppress(OSError):  # Linux's way to say that the terminal has closed.
            while more := os.read(screen, 4096):
                shown += more
    os.close(screen)
    assert process.returncode == 130
    assert "━━━" in shown.decode() and b"Canceling" in shown and b"Traceback" not in shown
    assert next(client.conversions()).status == "canceled"
    assert os.listdir(tmp_path) == ["endless.onnx"]


def test_the_clients_types_are_public_and_need_nothing_heavy():
    names = "BundleFile, Client, Conversion, Problem, ServerError"
    code = f"import sys; from unonnx import {names}; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "httpx" in loaded
    assert not loaded & {"torch", "onnx", "onnxruntime", "numpy", "sqlalchemy", "fastapi"}


def test_share_prints_a_link_that_the_client_can_revoke(convert, client, team_server, tmp_path):
    onnx.save(models.unsupported(), tmp_path / "odd.onnx")
    result = convert("odd.onnx --share")
    page = re.escape(f"{team_server.url}/#/shared/")
    id, token = re.search(rf"{page}(\w+)/(\S+)$", result.stdout).groups()
    assert result.returncode == 3
    with unonnx.Client(team_server.url, token) as reader:
        assert reader.get(id).name == "odd.onnx"
        client.unshare(id)
        with pytest.raises(unonnx.ServerError, match="revoked"):
            reader.get(id)


def test_the_client_runs_a_conversion_again_with_what_changes(client, tmp_path):
    onnx.save(models.unsupported(), tmp_path / "again.onnx")
    (tmp_path / "old.npz").write_bytes(b"old")
    choices = {"inputs": [tmp_path / "old.npz"], "single_file": True, "validate": False}
    first = client.submit(tmp_path / "again.onnx", "burn", **choices)
    second = client.rerun(first.id, "pytorch", simplify=False)
    assert (second.target, second.uploads) == ("pytorch", first.uploads)
    assert second.options == Options(validate=False, simplify=False)
    assert client.rerun(second.id, inputs=[]).uploads == first.uploads[:1]
    assert len(list(client.conversions(name="again.onnx"))) == 3
