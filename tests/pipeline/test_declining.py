"""A bundle may decline inputs that its target can't follow, but earns no match by that."""

import numpy as np
import pytest

import unonnx
from tests.pipeline.models import DOUBLE, edit, save_model, save_torch_bundle
from tests.support import require_program
from unonnx.codegen import UNSUPPORTED_INPUT
from unonnx.options import Options
from unonnx.pipeline.bundle import blank_report
from unonnx.pipeline.digests import bundle_digests
from unonnx.report import Condition
from unonnx.validation.validate import validate

NEEDS = "n is not 1"
FORWARD = f"""
def forward(x):
    if len(x) == 1:
        raise ValueError("{UNSUPPORTED_INPUT}{NEEDS}")
    return 2 * x
"""


@pytest.fixture
def bundle(tmp_path):
    return save_torch_bundle(tmp_path, FORWARD)


@pytest.fixture
def converted(tmp_path, bundle):
    """The report that a conversion would have given that bundle."""
    report = blank_report(save_model(tmp_path, DOUBLE), "pytorch", Options())
    report.operators_before, report.files = {"Add": 1}, bundle_digests(bundle, {})
    report.conditions = [Condition(node="y", operator="Add", needs=NEEDS)]
    return report


@pytest.fixture
def run(tmp_path, bundle, converted, helpers):
    def run(*sizes):
        files = [tmp_path / f"{size}.npz" for size in sizes]
        for file, size in zip(files, sizes, strict=True):
            np.savez(file, x=np.ones(size, np.float32))
        return validate(tmp_path / "model.onnx", bundle, converted, helpers, files)

    return run


@pytest.mark.parametrize("sizes", [(), (1, 2), (2,)])
def test_the_condition_stands_beside_the_verdict_on_other_inputs(run, sizes):
    report = run(*sizes)
    assert report.verdict == "match"
    assert NEEDS in report.reason
    for each in report.input_sets:
        assert (each.error, each.declined) == (
            None,
            NEEDS if each.inputs["x"].shape == [1] else None,
        )


def test_the_users_own_sets_must_not_all_be_declined(run, converted):
    converted.options = Options(dims={"n": 3})
    report = run(1)
    assert (report.verdict, report.next_step.action) == ("inconclusive", "give_supported_inputs")
    assert NEEDS in report.reason


@pytest.mark.parametrize("test", ["len(x) != 7", "len(x) > 1", "True"])
def test_an_edit_that_declines_more_earns_no_match(run, bundle, test):
    edit(bundle, "len(x) == 1", test)
    assert run().verdict == "inconclusive"


@pytest.mark.parametrize(("test", "verdict"), [("len(x) > 1", "match"), ("True", "inconclusive")])
def test_the_compilers_own_bundle_needs_some_set_that_it_takes(
    run, bundle, converted, test, verdict
):
    edit(bundle, "len(x) == 1", test)
    converted.files = bundle_digests(bundle, {})
    report = run()
    assert (report.verdict, NEEDS in report.reason) == (verdict, True)


def test_a_harmless_edit_keeps_the_match(run, bundle):
    edit(bundle, "2 * x", "x + x")
    assert run().verdict == "match"


def test_a_condition_that_the_conversion_never_made_is_a_failure_at_its_line(run, bundle):
    line = edit(bundle, NEEDS, "anything that I get wrong")
    report = run()
    assert (report.verdict, report.divergence.line) == ("mismatch", line)
    assert (report.next_step.file, report.next_step.line) == ("model.py", line)


def test_validating_again_keeps_the_conditions(tmp_path, bundle, converted):
    converted.write(bundle)
    report = unonnx.validate(tmp_path / "model.onnx", bundle)
    assert (report.verdict, report.conditions) == ("match", converted.conditions)


def test_without_the_conversions_report_a_decline_proves_nothing(run, converted):
    converted.operators_before, converted.conditions = None, []
    assert run().verdict == "inconclusive"


def test_a_crate_declines_a_rank_that_burn_cannot_have(tmp_path, helpers):
    require_program("cargo")
    model = save_model(tmp_path, "g (float[n, 3] x) => (y) { s = Squeeze(x)  y = Neg(s) }")
    crate = tmp_path / "crate"
    report = validate(model, crate, unonnx.generate(model, crate, "burn"), helpers)
    assert report.verdict == "match", report.reason
    (declined,) = (run for run in report.input_sets if run.declined)
    assert (declined.name, declined.declined) == ("n = 1", report.conditions[0].needs)
    assert declined.declined in report.reason
