import hashlib

import onnx
import pytest

import unonnx
from tests.codegen.harness import model_of


@pytest.mark.parametrize("target", ["pytorch", "burn"])
def test_the_report_has_the_digest_of_every_file(tmp_path, target):
    """Large and small weights alternate, since they are hashed on different threads."""
    text = """(float[N,300] x) => (y) {
        h = Gemm(x, a, b)  i = Gemm(h, c, d)  j = Gemm(i, e, f)  y = Gemm(j, g) }"""
    weights = dict.fromkeys("aceg", (300, 300)) | dict.fromkeys("bdf", (300,))
    onnx.save(model_of(text, weights=weights), tmp_path / "model.onnx")
    bundle = tmp_path / "bundle"
    report = unonnx.generate(tmp_path / "model.onnx", bundle, target)
    files = [path for path in bundle.rglob("*") if path.is_file() and path.name != "report.json"]
    assert report.files == {
        path.relative_to(bundle).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in files
    }
