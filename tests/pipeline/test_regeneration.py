"""A fusion that gets a model wrong is left out."""

import pytest

from tests.pipeline.models import DENSE, edit, save_model
from unonnx.codegen.ir import ops
from unonnx.codegen.passes import fusion
from unonnx.options import Options
from unonnx.pipeline.bundle import generate_bundle
from unonnx.pipeline.messages import Job
from unonnx.pipeline.proving import prove


@pytest.fixture
def job(tmp_path):
    (tmp_path / "bundle").mkdir()
    return Job(
        model=save_model(tmp_path, DENSE),
        bundle=tmp_path / "bundle",
        target="pytorch",
        options=Options(),
        inputs=[],
    )


def generate(job):
    return generate_bundle(job.model, job.bundle, job.target, job.options)


def test_a_faulty_fusion_is_left_out_and_noted(job, helpers, monkeypatch):
    def tanh_as_sine(node):
        return ops.unary("sin", node.inputs[0])

    monkeypatch.setitem(fusion.RULES, "tanh", [tanh_as_sine])
    report = generate(job)
    assert "sin(" in (job.bundle / "model.py").read_text()
    report = prove(job, report, lambda stage: None, helpers)
    assert (report.verdict, report.disabled_fusions) == ("match", ["tanh_as_sine"])
    assert "tanh_as_sine" in report.notes[0]
    assert "tanh(" in (job.bundle / "model.py").read_text()


def test_an_edited_bundle_is_never_replaced(job, helpers):
    job.report = generate(job)
    edit(job.bundle, "(x))", "(x) * 2)")
    report = prove(job, job.report, lambda stage: None, helpers)
    assert report.verdict == "mismatch"
    assert report.divergence.fusions
    assert "* 2" in (job.bundle / "model.py").read_text()
