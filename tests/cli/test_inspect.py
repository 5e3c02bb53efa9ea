import json

import onnx
import pytest

from tests.codegen.harness import model_of
from unonnx.cli import main


def inspect(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        main(["inspect", *map(str, arguments)])
    printed = capsys.readouterr()
    return stop.value.code, printed.out + printed.err


def test_a_model_that_converts(tmp_path, capsys):
    text = "(float[batch,?,3] x) => (float[] y) { a = MatMul(x, w)  b = Relu(a)  y = Relu(b) }"
    onnx.save(model_of(text, weights={"w": (3, 2)}), tmp_path / "m.onnx")
    code, printed = inspect(capsys, tmp_path / "m.onnx", "--json")
    found = json.loads(printed)
    assert code == 0
    assert found["inputs"] == [{"name": "x", "dtype": "float32", "shape": ["batch", None, 3]}]
    assert found["outputs"] == [{"name": "y", "dtype": "float32", "shape": None}]
    assert [(use["name"], use["count"]) for use in found["operators"]] == [
        ("MatMul", 1),
        ("Relu", 2),
    ]
    assert found["blockers"] == {"pytorch": [], "burn": []}
    assert "float32[batch, ?, 3]" in inspect(capsys, tmp_path / "m.onnx")[1]


def test_every_blocker_is_listed(tmp_path, capsys):
    text = "(float[2] x) => (y) { [first] a = local.Foo(x)  [second] y = local.Bar(a) }"
    onnx.save(model_of(text), tmp_path / "m.onnx")
    code, printed = inspect(capsys, tmp_path / "m.onnx")
    assert code == 3
    assert "burn: can't be converted" in printed
    assert "Foo (node 'first')" in printed and "Bar (node 'second')" in printed


def test_a_file_that_is_no_model(tmp_path, capsys):
    (tmp_path / "m.onnx").write_text("<!DOCTYPE html>")
    code, printed = inspect(capsys, tmp_path / "m.onnx")
    assert code == 3 and "HTML page" in printed
    assert inspect(capsys, tmp_path / "missing.onnx")[0] == 2
