"""The command, run as a user runs it."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tests.pipeline.models import (
    DENSE,
    ENDLESS,
    UNSUPPORTED,
    edit,
    generate_beside,
    save_model,
    save_torch_bundle,
)
from unonnx import cli

COMMAND = Path(sys.executable).with_name("unonnx")


@pytest.fixture
def unonnx(tmp_path):
    """Runs the command in a folder that holds model.onnx."""
    save_model(tmp_path, DENSE)

    def run(arguments, **environment):
        result = subprocess.run(
            [COMMAND, *arguments.split()],
            cwd=tmp_path,
            env=os.environ | {"NO_COLOR": "1"} | environment,
            capture_output=True,
            text=True,
        )
        assert "Traceback" not in result.stderr
        return result

    return run


def test_convert_then_edit_then_validate(unonnx, tmp_path):
    for name in ("app", "model", "onnx", "numpy", "torch", "json", "unonnx"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the user file was imported')")
    result = unonnx("convert model.onnx --out out --dim batch=4")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "float32[4, 2]" in result.stdout
    assert "match: " in result.stdout
    assert "Running the bundle" in result.stderr
    assert "Next:" not in result.stdout

    weights = tmp_path / "out" / "weights.safetensors"
    save_file({name: array * 1.02 for name, array in load_file(weights).items()}, weights)
    np.savez(tmp_path / "mine.npz", x=np.full((1, 3), 0.1))
    result = unonnx("validate model.onnx --bundle out --inputs mine.npz --json --junit junit.xml")
    report = json.loads(result.stdout)
    assert (result.returncode, report["verdict"]) == (1, "mismatch")
    assert [run["name"] for run in report["input_sets"]] == ["mine.npz", "mine.npz at batch = 4"]
    assert report == json.loads((tmp_path / "out" / "report.json").read_text())
    assert 'failures="3"' in (tmp_path / "junit.xml").read_text()
    assert "edits in weights.safetensors" in unonnx("convert model.onnx --out out").stderr


def test_a_mismatch_shows_its_node_and_line_unless_the_tolerance_allows_it(unonnx, tmp_path):
    bundle = generate_beside(save_model(tmp_path, DENSE.replace("y", '"[/b]\x1bc"')))
    line = edit(bundle, "torch.tanh(", "torch.atan(")
    result = unonnx("validate model.onnx --bundle pytorch")
    assert result.returncode == 1
    assert r"First difference: node '[/b]\x1bc' (Tanh)" in result.stdout
    assert f"pytorch/model.py:{line}" in result.stdout
    assert result.stdout.endswith("then run: unonnx validate model.onnx --bundle pytorch\n")
    result = unonnx("validate model.onnx --bundle pytorch --atol 1 --device cpu")
    assert result.returncode == 0
    # A name is plain text in the table too.
    assert r"[/b]\x1bc" in result.stdout


def test_no_validate_succeeds_and_force_is_needed_after_edits(unonnx, tmp_path):
    command = "convert model.onnx --out out --no-validate --no-simplify --json"
    result = unonnx(command)
    report = json.loads(result.stdout)
    assert (result.returncode, report["verdict"]) == (0, "not_run")
    assert report["options"].items() >= {"validate": False, "simplify": False}.items()
    assert unonnx(command).returncode == 0

    source = tmp_path / "out" / "model.py"
    source.write_text("my edits")
    assert unonnx(command).returncode == 2
    assert source.read_text() == "my edits"
    assert unonnx(f"{command} --force").returncode == 0
    assert "class Model" in source.read_text()


def test_without_rust_the_crate_is_delivered_unproved(unonnx, tmp_path):
    result = unonnx("convert model.onnx --out out --target burn", PATH=str(tmp_path))
    assert result.returncode == 4
    assert "not_run: " in result.stdout
    assert "rustup.rs" in result.stdout
    assert (tmp_path / "out" / "model.bpk").exists()


def test_an_endless_model_is_delivered_with_a_way_to_wait_longer(unonnx, tmp_path):
    save_model(tmp_path, ENDLESS)
    result = unonnx("convert model.onnx --out out --run-timeout 0.2")
    assert result.returncode == 4
    assert "--bundle out --run-timeout 2\n" in result.stdout
    assert (tmp_path / "out" / "model.py").exists()


def test_a_refusal_lists_blockers_as_plain_text(unonnx, tmp_path):
    save_model(tmp_path, UNSUPPORTED.replace("[first]", '["[/bold]\x1b[2J"]'))
    result = unonnx("convert model.onnx --out out --junit /dev/stdout")
    assert result.returncode == 3
    assert '<failure type="refused"' in result.stdout and "Defrobnicate" in result.stdout
    assert all(part in result.stderr for part in ("Frobnicate", "[/bold]", "Defrobnicate"))
    assert "\x1b[2J" not in result.stderr
    assert os.listdir(tmp_path) == ["model.onnx"]


@pytest.mark.parametrize("command", ["convert bad --out out", "validate bad --bundle bundle"])
def test_a_file_that_is_not_onnx_is_refused(unonnx, tmp_path, command):
    (tmp_path / "bad").write_text("Hello, this is text.")
    bundle = save_torch_bundle(tmp_path, "")
    result = unonnx(command)
    assert result.returncode == 3
    assert "ONNX" in result.stderr
    assert os.listdir(bundle) == ["model.py"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("convert absent.onnx --out out", "absent.onnx"),
        ("convert model.onnx --out out --target jax", "jax"),
        ("convert model.onnx --out out --run-timeout 0", "run_timeout"),
        ("convert model.onnx --out out --dim batch", "NAME=N"),
        ("convert model.onnx --out out --shape x=1x3", "NAME=SIZES"),
        ("convert model.onnx --out out --shape x=batch,?,4", "['batch', '?', 4]"),
        ("convert model.onnx --out out --dim size=2", "'batch'"),
        ("convert model.onnx --out out --inputs model.onnx", "'x' float32[batch, 3]"),
        ("validate model.onnx --bundle .", "not a bundle"),
    ],
)
def test_wrong_usage_names_the_cause_and_writes_nothing(unonnx, tmp_path, command, message):
    result = unonnx(command)
    assert result.returncode == 2
    assert message in result.stderr
    assert os.listdir(tmp_path) == ["model.onnx"]


@pytest.mark.parametrize("flags", [[], ["--no-validate"]])
def test_termination_leaves_no_partial_bundle(tmp_path, flags):
    save_model(tmp_path, DENSE)
    command = [COMMAND, "convert", "model.onnx", "--out", "out", *flags]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE) as process:
        assert b"Generating" in process.stderr.readline()
        process.terminate()
        assert process.wait() == 128 + signal.SIGTERM
    assert os.listdir(tmp_path) == ["model.onnx"]


def test_termination_wins_over_the_error_that_it_causes(monkeypatch):
    def interrupted(*arguments, **keywords):
        try:
            signal.raise_signal(signal.SIGTERM)
        except SystemExit as stop:
            raise ImportError("initialization failed") from stop

    monkeypatch.setattr(cli, "app", interrupted)
    earlier = signal.getsignal(signal.SIGTERM)
    try:
        with pytest.raises(SystemExit) as caught:
            cli.main([])
    finally:
        signal.signal(signal.SIGTERM, earlier)
    assert caught.value.code == 128 + signal.SIGTERM
