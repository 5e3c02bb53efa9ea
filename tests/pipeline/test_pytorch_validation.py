"""Validation of hand-written bundles, right and wrong."""

import hashlib

import pytest

import unonnx
from tests.pipeline.models import DOUBLE, save_model, save_torch_bundle


@pytest.fixture
def validate(check, tmp_path):
    return lambda graph, forward: check(
        save_model(tmp_path, graph), save_torch_bundle(tmp_path, forward)
    )


def test_awkward_names_ranks_and_types_survive_the_trip(tmp_path):
    model = save_model(
        tmp_path,
        """g (bfloat16[2, 3] "self", float16 "07", bool[n] "a/b:0", int64 file)
        => (bfloat16[3, 2] "10", float16 "9", bool[n] "return", int64 file, int64 file)
        { "10" = Transpose("self")  "9" = Identity("07")  "return" = Not("a/b:0") }""",
    )
    bundle = save_torch_bundle(tmp_path, "def forward(a, b, c, d): return a.T, b, ~c, d, d")
    report = unonnx.validate(model, bundle, device="cpu")
    assert report.verdict == "match", report.reason
    assert [str(output.actual) for output in report.input_sets[0].outputs] == [
        "bfloat16[3, 2]",
        "float16[]",
        "bool[7]",
        "int64[]",
    ]
    assert (report.device, report.reference) == ("cpu", "onnxruntime")
    assert report.model_sha256 == hashlib.sha256((tmp_path / "model.onnx").read_bytes()).hexdigest()
    assert {"unonnx", "onnxruntime", "torch"} <= set(report.versions)
    assert report.input_sets[0].latency.bundle > 0
    assert list(report.timings) == ["reference", "run", "compare"]
    assert unonnx.Report.read(tmp_path / "bundle") == report
    assert {path.name for path in (tmp_path / "bundle").iterdir()} == {"model.py", "report.json"}


def test_a_size_baked_into_the_source_is_caught_with_its_line(validate):
    report = validate(DOUBLE, "def forward(x): return 2 * x.reshape(7)")
    assert report.verdict == "mismatch"
    assert report.input_sets[0].outputs[0].verdict == "match"
    assert "model.py:2" in report.reason


def test_a_bundle_may_not_lean_on_onnx(validate):
    report = validate(DOUBLE, "import onnxruntime\ndef forward(x): return 2 * x")
    assert report.verdict == "mismatch"
    assert "failed to load" in report.reason


def test_a_bundle_that_dies_is_a_mismatch(validate):
    report = validate(DOUBLE, "import os\ndef forward(x): os._exit(7)")
    assert report.verdict == "mismatch"
    assert "status 7" in report.reason


def test_a_rewritten_source_still_gets_its_verdict_and_node(validate):
    report = validate(DOUBLE, "def forward(x):\n    print('Hello')\n    return 3 * x")
    assert (report.verdict, report.divergence.operator) == ("mismatch", "Add")
    assert report.divergence.line == 2


def test_a_model_that_no_reference_loads_is_not_run(validate):
    report = validate("g (float[1] x) => (float[1] y) { y = acme.Frobnicate(x) }", "")
    assert report.verdict == "not_run"
    assert "Frobnicate" in report.reason
