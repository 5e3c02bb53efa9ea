"""Models that amplify rounding: right bundles are proved, and wrong ones still caught."""

import numpy as np
import pytest

from tests.pipeline.models import edit, generate_beside, save_model, save_torch_bundle
from unonnx.validation.layers.judging import judge
from unonnx.validation.noise import nudged

# The sine turns one unit in the last place of its argument into an error of about 1%.
AMPLIFYING = """g (float[n, 64] x) => (float[n, 64] y) <float gain = {1e5}>
{ [squash] a = Tanh(x)  [amplify] b = Mul(a, gain)  [fold] y = Sin(b) }"""
VALUES = np.random.default_rng(0).standard_normal(1000).astype(np.float32)


@pytest.fixture
def model(tmp_path):
    return save_model(tmp_path, AMPLIFYING)


def test_a_right_bundle_is_proved_layer_by_layer(check, model):
    report = check(model, generate_beside(model))
    assert (report.verdict, report.method) == ("match", "layer_by_layer")
    assert "layer by layer" in report.reason
    (output,) = report.input_sets[0].outputs
    assert output.errors.elements_out_of_tolerance > 0
    assert output.reference_noise.exceeds_tolerance


@pytest.mark.parametrize("factor", [1.02, 1.0002])
def test_noise_hides_no_fault_even_one_within_the_tolerance_of_outputs(check, model, factor):
    bundle = generate_beside(model)
    edit(bundle, "torch.tanh(x)", f"torch.tanh(x).mul({factor})")
    report = check(model, bundle)
    assert (report.verdict, report.divergence.node) == ("mismatch", "squash")


def test_an_edit_that_cancels_out_is_no_fault(check, model):
    bundle = generate_beside(model)
    edit(bundle, "torch.tanh(x) * ", "torch.tanh(-x) * -")
    report = check(model, bundle)
    assert (report.verdict, report.method) == ("match", "layer_by_layer"), report.reason


def test_rounding_is_no_excuse_for_nan(check, tmp_path):
    model = save_model(
        tmp_path,
        """g (float[n] x) => (float[n] y)
        { [squash] a = Tanh(x)  b = Abs(a)  gap = Sub(b, a)  [root] y = Sqrt(gap) }""",
    )
    bundle = generate_beside(model)
    edit(bundle, "abs(x)", "abs(x).mul(1 - 1e-6)")
    report = check(model, bundle)
    assert (report.verdict, report.divergence.node) == ("mismatch", "root")


def test_a_nan_that_the_model_relies_on_must_be_there(check, tmp_path):
    model = save_model(
        tmp_path,
        """g (float[n] x) => (bool[n] y) { a = Relu(x)  [share] b = Div(a, a)  y = IsNaN(b) }""",
    )
    bundle = generate_beside(model)
    edit(bundle, "x / x", "x / x.clamp(min=1e-9)")
    report = check(model, bundle)
    assert (report.verdict, report.divergence.node) == ("mismatch", "share")


def test_a_guard_against_a_nan_that_only_rounding_causes_is_no_fault(check, tmp_path):
    # The reference's gap is a speck where x is positive, and the edited bundle's is zero.
    model = save_model(
        tmp_path,
        """g (float[n] x) => (float[n] y) <float nearly_one = {0.999999}>
        { size = Abs(x)  less = Mul(x, nearly_one)  gap = Sub(size, less)  y = Div(gap, gap) }""",
    )
    bundle = generate_beside(model)
    edit(bundle, "0.999999", "1.0")
    edit(bundle, "x / x", "x / x.clamp(min=1e-9)")
    report = check(model, bundle)
    assert (report.verdict, report.divergence) == ("inconclusive", None), report.reason
    assert {layer.verdict for layer in report.input_sets[0].layers} == {"match"}


def test_code_after_the_last_probe_is_checked_too(check, model):
    bundle = generate_beside(model)
    edit(bundle, "return model.to(device, dtype).eval()", "return lambda x: model(x).flip(0)")
    assert check(model, bundle).verdict == "mismatch"


def test_a_source_that_cannot_be_probed_is_inconclusive(check, model, tmp_path):
    bundle = save_torch_bundle(tmp_path, "def forward(x): return (x.tanh() * 1e5).sin()")
    report = check(model, bundle)
    assert report.verdict == "inconclusive"
    assert "last bits" in report.reason


def test_a_chosen_tolerance_binds_the_outputs(check, model):
    bundle = generate_beside(model)
    assert check(model, bundle, atol=1e-3).verdict == "inconclusive"
    report = check(model, bundle, atol=2)
    assert (report.verdict, report.method) == ("match", "end_to_end")


def test_argmax_may_differ_at_a_near_tie_and_nowhere_else(check, tmp_path):
    # Half of each row's scores are zero, and the rest are one but for rounding.
    model = save_model(
        tmp_path,
        """g (float[200, 9] x) => (int64[200, 1] y)
        { e = Exp(x)  l = Log(e)  zero = Sub(l, x)  one = Exp(zero)
          sign = Sign(x)  half = Relu(sign)  scores = Mul(one, half)
          [pick] y = ArgMax<axis = 1>(scores) }""",
    )
    bundle = generate_beside(model)
    report = check(model, bundle)
    assert (report.verdict, report.method) == ("match", "layer_by_layer")
    edit(bundle, "argmax", "argmin")
    report = check(model, bundle)
    assert report.verdict != "match"
    assert [layer.node for layer in report.input_sets[0].layers if layer.verdict != "match"] == [
        "pick"
    ]


def test_an_index_must_be_one_that_the_reference_can_give():
    expected, other = np.array([0, 5, 5, 5]), np.array([2, 5, 5, 5])
    assert judge(expected, other, lambda: [other]).verdict == "match"
    assert judge(expected, np.array([1, 5, 5, 5]), lambda: [other]).verdict == "mismatch"


def test_a_single_chaotic_number_proves_nothing():
    results = np.float32([[-1], [1]])
    assert judge(np.float32([0.1]), np.float32([0.7]), lambda: results).verdict == "inconclusive"


def test_nudges_are_tiny_and_keep_exact_ties():
    moved = nudged(VALUES, 0, 1)
    assert np.count_nonzero(moved != VALUES) > 990
    np.testing.assert_array_max_ulp(moved, VALUES, 2)
    special = np.float32([0, 0.5, 2.5, -3, np.inf, np.nan, np.finfo(np.float32).max])
    assert np.isfinite(nudged(special, 0, 1)[-1]) and np.isfinite(nudged(special, 0, -1)[-1])
    np.testing.assert_array_equal(nudged(special, 0, 1)[:-1], special[:-1])
    assert len(set(nudged(np.full(50, VALUES[0]), 0, 1).tolist())) == 1
