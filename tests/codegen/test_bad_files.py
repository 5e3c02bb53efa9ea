"""What a user is told about a file that isn't a usable model."""

import gzip

import numpy as np
import onnx
import pytest
import torch
from safetensors.numpy import save

from tests.codegen.harness import case, convert, model_of, pytorch
from unonnx.codegen import generate
from unonnx.errors import ConversionError
from unonnx.options import Options

LINEAR = "(float[N,8] x) => (y) { y = MatMul(x, w) }"
MODEL = model_of(LINEAR, weights={"w": (8, 64)}).SerializeToString()


def refusal_of(path):
    with pytest.raises(ConversionError) as caught:
        generate(path, path.parent, "pytorch", Options())
    return str(caught.value)


def refusal_of_model(model, folder):
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return refusal_of(folder / "model.onnx")


@pytest.mark.parametrize(
    ("message", "content"),
    [
        ("is empty", b""),
        ("git lfs pull", b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"),
        ("an HTML page", b"\n<!DOCTYPE html>\n<html><body>Sign in</body></html>"),
        ("a safetensors file", save({"w": np.ones(4, np.float32)})),
        ("a gzip archive", gzip.compress(MODEL)),
        ("it is text", b'{"error": "not found"}'),
        ("cut short", MODEL[: len(MODEL) // 2]),
        ("cut short", MODEL[:2]),
        ("can't be read as ONNX", bytes(range(255, 0, -1))),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_other_kinds_of_file(message, content, tmp_path):
    (tmp_path / "model.onnx").write_bytes(content)
    assert message in refusal_of(tmp_path / "model.onnx")


@pytest.mark.parametrize("zipped", [True, False])
def test_checkpoint(zipped, tmp_path):
    torch.save({"w": torch.ones(2)}, tmp_path / "model.onnx", _use_new_zipfile_serialization=zipped)
    assert "PyTorch checkpoint" in refusal_of(tmp_path / "model.onnx")


def test_missing_file(tmp_path):
    assert "can't be read" in refusal_of(tmp_path / "model.onnx")


def with_external_weight(**fields):
    model = onnx.ModelProto.FromString(MODEL)
    (weight,) = model.graph.initializer
    weight.ClearField("raw_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    for key, value in fields.items():
        weight.external_data.add(key=key, value=str(value))
    return model


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"location": "other.bin"}, "'other.bin' is missing beside the model"),
        ({"location": "w.bin", "offset": 8, "length": 2048}, "has 2048 of 2056 bytes"),
        ({"location": "w.bin", "offset": 8}, "has 2048 of 2056 bytes"),
        ({"location": "w.bin", "length": 100}, "has 100 of the 2048 bytes"),
        ({"location": "w.bin", "offset": -4}, "malformed"),
        ({"location": "../w.bin"}, "outside the model's folder"),
    ],
)
def test_faulty_external_data(fields, message, tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    for place in (tmp_path, folder):
        (place / "w.bin").write_bytes(bytes(2048))
    assert message in refusal_of_model(with_external_weight(**fields), folder)


def test_weight_with_too_little_data(tmp_path):
    model = onnx.ModelProto.FromString(MODEL)
    model.graph.initializer[0].raw_data = bytes(12)
    assert "'w' doesn't fit its shape [8, 64]" in refusal_of_model(model, tmp_path)


def test_opset_from_the_future(tmp_path):
    newest = onnx.defs.onnx_opset_version()
    message = refusal_of_model(model_of(LINEAR, opset=newest + 1), tmp_path)
    assert f"opset {newest + 1}; the newest that is known is {newest}" in message


def test_opset_6_is_upgraded(tmp_path):
    x, b = np.ones((2, 3), np.float32), np.float32([1, 2, 3])
    old = case(
        "old",
        "(float[2,3] x, float[3] b) => (float[2,3] y) { y = Add<broadcast=1, axis=1>(x, b) }",
        opset=6,
        inputs={"x": x, "b": b},
        expected=[x + b],
    )
    old.verify(pytorch.run(old, convert(old.model, tmp_path, "pytorch")))


def test_an_unknown_operator_in_an_old_opset(tmp_path):
    model = model_of("(float[2] x) => (float[2] y) { y = Relu(x) }", opset=1)
    model.graph.node[0].op_type = "Unheard"
    assert "no such operator is known in opset 1" in refusal_of_model(model, tmp_path)


def test_old_opset_with_a_domain_that_it_does_not_import(tmp_path):
    model = model_of("(float[2] x) => (float[2] y) { y = Relu(x) }", opset=6)
    model.graph.node[0].domain = "com.unheard"
    assert "no opset for its domain 'com.unheard'" in refusal_of_model(model, tmp_path)


def test_cycle(tmp_path):
    model = model_of("(float[2] x) => (y) { a = Add(x, y)  y = Relu(a) }")
    message = refusal_of_model(model, tmp_path)
    assert "has a cycle" in message and "'a'" in message and "'y'" in message


def test_unsorted_graph_converts(tmp_path):
    text = "(float[2] x) => (y) { y = Neg(b)  b = Add(a, a)  a = Relu(x) }"
    unsorted = case("unsorted", text, inputs={"x": [-1, 2]}, expected=[np.float32([0, -4])])
    unsorted.verify(pytorch.run(unsorted, convert(unsorted.model, tmp_path, "pytorch")))


def test_undefined_value(tmp_path):
    model = model_of("(float[2] x) => (y) { y = Add(x, ghost) }")
    assert "defines the value 'ghost'" in refusal_of_model(model, tmp_path)


def test_no_outputs(tmp_path):
    assert "no outputs" in refusal_of_model(model_of("(float[2] x) => () { y = Neg(x) }"), tmp_path)
