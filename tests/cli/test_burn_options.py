"""The options that users of burn-onnx expect."""

import json
import re
import subprocess

import onnx
import pytest

from tests.cli.test_commands import COMMAND
from tests.pipeline.models import DENSE, save_model
from tests.pipeline.network import build_network
from tests.support import require_program


@pytest.fixture
def convert(tmp_path):
    model = save_model(tmp_path, DENSE)

    def run(arguments):
        command = [COMMAND, "convert", model, "--out", tmp_path / "out", *arguments.split()]
        return subprocess.run(command, capture_output=True, text=True)

    return run


@pytest.mark.parametrize(
    "arguments",
    [
        "--embed-states --single-file --no-development --layers",
        "--load-strategy bytes --no-partition --no-kernels",
        "--load-strategy none --precision half",
    ],
)
def test_each_form_of_crate_is_proved(convert, arguments):
    require_program("cargo")
    result = convert(f"--target burn --json {arguments}")
    assert result.returncode == 0, result.stdout + result.stderr
    report = json.loads(result.stdout)
    assert report["verdict"] == "match"
    assert report["input_sets"][0]["latency"]["bundle"] is None
    if "--layers" in arguments:
        assert {layer["file"] for layer in report["input_sets"][0]["layers"]} == {"model.rs"}
        assert len(report["input_sets"][0]["layers"]) > 1


def test_the_graph_is_dumped_only_on_request(convert, tmp_path):
    assert convert("--no-validate --dump-graph").returncode == 0
    text = (tmp_path / "out" / "graph.txt").read_text()
    assert re.findall(r"= (\w+)\(", text) == ["linear", "tanh"]
    assert "float32[batch$0, 2]" in text
    assert convert("--no-validate --no-development").returncode == 0
    assert not (tmp_path / "out" / "graph.txt").exists()


def test_no_partition_leaves_unnamed_code_in_one_piece(convert, tmp_path):
    model = build_network(0)
    renamed = {tensor.name: f"w{at}" for at, tensor in enumerate(model.graph.initializer)}
    for tensor in model.graph.initializer:
        tensor.name = renamed[tensor.name]
    for node in model.graph.node:
        node.name = ""
        node.input[:] = [renamed.get(name, name) for name in node.input]
    text = onnx.printer.to_text(model).replace("/", "_")
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")

    def classes(arguments):
        assert convert(f"--no-validate {arguments}").returncode == 0
        return (tmp_path / "out" / "model.py").read_text().count("\nclass ")

    assert classes("") > classes("--no-partition") == 1


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--target burn --load-strategy inline", ["file", "embedded", "bytes", "none"]),
        ("--precision fp16", ["full", "half"]),
        ("--load-strategy bytes", ["needs the target burn"]),
        ("--single-file", ["needs the target burn"]),
        ("--kernels", ["needs the target burn"]),
        ("--device wgpu", ["needs the target burn"]),
        ("--target burn --embed-states --load-strategy file", ["contradicts"]),
    ],
)
def test_a_bad_value_is_a_usage_error(convert, arguments, words):
    result = convert(arguments)
    assert result.returncode == 2
    assert all(word in result.stderr for word in words), result.stderr
