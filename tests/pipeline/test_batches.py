"""A freed batch is proved against the original, one sample at a time."""

import numpy as np
import pytest

import unonnx
from tests.pipeline.models import generate_beside, save_model, save_torch_bundle
from unonnx.options import Options
from unonnx.pipeline.bundle import blank_report
from unonnx.rendering import wording
from unonnx.report import Batch
from unonnx.validation.validate import validate

CENTRED = """g (float[1, 4] x) => (float[1, 4] y)
{ mean = ReduceMean<keepdims = 0>(x)  y = Sub(x, mean) }"""


@pytest.mark.parametrize("has_inputs", [False, True])
@pytest.mark.parametrize(
    ("forward", "verdict"),
    [
        ("x - x.mean(1, keepdim=True)", "match"),
        ("x - x.mean()", "mismatch"),
        ("(x - x.mean(1, keepdim=True))[:1]", "mismatch"),
        ("x.reshape(1, 4) - x.mean()", "mismatch"),
    ],
)
def test_only_the_batch_tells_right_from_wrong(helpers, tmp_path, forward, verdict, has_inputs):
    model = save_model(tmp_path, CENTRED)
    np.savez(tmp_path / "own.npz", x=np.float32([[1, 2, 4, 8]]))
    report = blank_report(model, "pytorch", Options())
    report.batch = Batch(is_free=True, inputs={"x": 0}, outputs={"y": 0})
    bundle = save_torch_bundle(tmp_path, f"def forward(x): return {forward}")
    report = validate(model, bundle, report, helpers, [tmp_path / "own.npz"] * has_inputs)
    assert report.verdict == verdict, report.reason
    assert report.input_sets[-1].inputs["x"].shape == [3, 4]
    assert verdict == "match" or "a batch of 3" in report.reason


def test_a_later_validation_proves_the_batch_too(tmp_path):
    model = save_model(tmp_path, CENTRED)
    report = unonnx.validate(model, generate_beside(model))
    assert report.verdict == "match"
    assert "batch" in {run.edge for run in report.input_sets}


def test_the_node_that_keeps_the_batch_fixed_is_put_in_words(tmp_path):
    model = save_model(tmp_path, "g (float[1, 4] x) => (int64[2, n] y) { [hits] y = NonZero(x) }")
    (line,) = wording.batch(unonnx.generate(model, tmp_path / "out", "pytorch"))
    assert line.startswith("The batch stays fixed at 1, because of NonZero (node 'hits')")
