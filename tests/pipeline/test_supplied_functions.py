"""Custom operators that the user defines with ONNX functions, or fills in by hand."""

import hashlib

import onnx
import pytest

import unonnx
from tests.pipeline.models import UNSUPPORTED, edit, save_model

HEADER = '<domain: "acme", opset_import: ["" : 21]>\n'
FIRST = HEADER + "Frobnicate (x) => (y) {\n  y = Tanh(x)\n}\n"
SECOND = HEADER + "Defrobnicate (x) => (y) {\n  # Doubles.\n  y = Add(x, x)\n}\n"


@pytest.fixture
def model(tmp_path):
    return save_model(tmp_path, UNSUPPORTED)


def write(file, content):
    file.write_bytes(content.encode() if isinstance(content, str) else content)
    return file


def test_a_model_with_external_data_is_proved_against_the_definitions(tmp_path):
    graph = """g (float[n, 2] x) => (float[n, 2] y)
        { h = MatMul(x, w)  a = acme.Frobnicate(h)  y = acme.Defrobnicate(a) }"""
    model = save_model(tmp_path, graph)
    proto = onnx.load(model)
    weight = onnx.helper.make_tensor("w", onnx.TensorProto.FLOAT, [2, 2], [1, 2, 3, 4])
    weight = onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weight), "w")
    proto.graph.initializer.append(weight)
    onnx.save(proto, model, save_as_external_data=True, location="w.bin", size_threshold=0)
    functions = write(tmp_path / "acme.onnxtxt", FIRST + SECOND)
    report = unonnx.convert(model, tmp_path / "out", functions=functions)
    assert (report.verdict, report.reference) == ("match", "onnxruntime")
    assert report.model_sha256 == hashlib.sha256(model.read_bytes()).hexdigest()


def test_every_form_of_file_gives_the_same_source(model, tmp_path):
    first, second = map(onnx.parser.parse_function, (FIRST, SECOND))
    library = onnx.helper.make_model(onnx.GraphProto(), functions=[first, second])
    forms = {
        "text": [write(tmp_path / "a.onnxtxt", FIRST + SECOND)],
        "windows": [write(tmp_path / "B.TXT", "\ufeff" + (FIRST + SECOND).replace("\n", "\r\n"))],
        "model": [write(tmp_path / "library.onnx", library.SerializeToString())],
        "each": [write(tmp_path / f"{f.name}.pb", f.SerializeToString()) for f in (first, second)],
    }
    for name, files in forms.items():
        unonnx.generate(model, tmp_path / name, functions=files)
    (source,) = {(tmp_path / name / "model.py").read_text() for name in forms}
    assert "tanh" in source


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("f.onnxtxt", FIRST + SECOND.replace("Add(x, x)", "Add(x, x"), "f.onnxtxt .*line: 9"),
        ("f.onnxtxt", FIRST.encode("utf-16"), "not UTF-8"),
        ("f.onnxtxt", "", "holds no ONNX function"),
        ("f.onnx", b"\xff junk", "holds no ONNX function"),
        ("f.onnxtxt", FIRST.replace("acme", "acne"), "calls none .* acne.Frobnicate"),
    ],
)
def test_an_unusable_file_is_named(model, tmp_path, name, content, message):
    with pytest.raises(unonnx.UsageError, match=message):
        unonnx.generate(model, tmp_path / "out", functions=write(tmp_path / name, content))
    assert not (tmp_path / "out").exists()


def test_functions_that_were_filled_in_can_be_checked(model, tmp_path):
    bundle = tmp_path / "out"
    report = unonnx.convert(model, bundle, allow_custom_ops=True)
    assert report.verdict == "not_run"
    lines = (bundle / "model.py").read_text().splitlines()
    assert [f.operator for f in report.custom_functions] == ["acme.Frobnicate", "acme.Defrobnicate"]
    for function in report.custom_functions:
        assert lines[function.line - 1].startswith(f"def {function.name}(")
        assert function.name in report.reason
        assert function.name in (bundle / "README.md").read_text()
    edit(bundle, 'raise NotImplementedError("custom_frobnicate")', "return x.tanh()")
    edit(bundle, 'raise NotImplementedError("custom_defrobnicate")', "return 2 * x")
    functions = write(tmp_path / "acme.onnxtxt", FIRST + SECOND)
    assert unonnx.validate(model, bundle, functions=functions).verdict == "match"
