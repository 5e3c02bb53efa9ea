"""`unonnx doctor`, on this machine and with parts of it taken away."""

import json
import shutil

import pytest

from unonnx import cli
from unonnx.cli import checkup
from unonnx.pipeline import gpu_check
from unonnx.processes import gpus


@pytest.fixture
def doctor(capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as ending:
            cli.main(["doctor", *arguments])
        return ending.value.code, capsys.readouterr().out

    return run


def by_topic(output):
    return {finding["topic"]: finding for finding in json.loads(output)["findings"]}


def test_it_proves_a_model(doctor, tmp_path, monkeypatch):
    monkeypatch.setenv("UNONNX_CACHE_DIR", str(tmp_path / "cache"))
    status, output = doctor("--json")
    found = by_topic(output)
    assert (status, found["pytorch"]["state"], found["cache"]["state"]) == (0, "ok", "limited")
    assert ("burn" in json.loads(output)["targets"]) == bool(shutil.which("cargo"))
    assert {"cuda", "sandbox", "disk"} <= found.keys()


def test_without_torch_and_rust_it_fails_and_says_how_to_get_them(doctor, tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text("raise ModuleNotFoundError('No module named torch')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("COLUMNS", "300")
    status, output = doctor()
    assert status == 4
    for words in ("No module named torch", "pip install torch", "rustup.rs", "for no target"):
        assert words in output


def test_it_names_each_gpu_and_a_cache_that_cannot_be_made(doctor, tmp_path, monkeypatch):
    working = [gpus.Gpu(id="0", name="A100", memory_bytes=80 * 10**9)]
    found = gpus.GpuCheck(working=working, faults=["GPU 1: Error 304."])
    monkeypatch.setattr(gpus, "has_gpu_driver", lambda: True)
    monkeypatch.setattr(gpu_check, "check_gpus", lambda memory: found)
    monkeypatch.setattr(checkup, "_trial_conversion", lambda: iter(()))
    (tmp_path / "file").touch()
    monkeypatch.setenv("UNONNX_CACHE_DIR", str(tmp_path / "file" / "cache"))
    _, output = doctor("--json")
    cuda = [f["detail"] for f in json.loads(output)["findings"] if f["topic"] == "cuda"]
    assert cuda == ["GPU 0 works: A100, with 80.0 GB.", "GPU 1: Error 304."]
    assert by_topic(output)["cache"]["remedy"] == "Set UNONNX_CACHE_DIR to another."
