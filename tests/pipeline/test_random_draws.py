import numpy as np
import onnx
import pytest

from tests.pipeline.models import edit, generate_beside, save_model, save_torch_bundle
from unonnx.validation.layers.draws import check_uniformity, quantiles

NOISY = """g (float[n, 500] x) => (float[n, 500] y)
{ [draw] noise = RandomNormalLike<mean = 1.0, scale = 2.0>(x)  s = Add(x, noise)
  [squash] y = Tanh(s) }"""
GRAPHS = {
    "normal": NOISY,
    "one number": """g () => (float[1] y)
        { y = RandomUniform<shape = [1], low = 2.0, high = 5.0>() }""",
    "bernoulli": "g (float[n, 99] x) => (float[n, 99] y) { p = Sigmoid(x)  y = Bernoulli(p) }",
    "multinomial": """g (float[n, 5] x) => (int32[n, 300] y)
        { y = Multinomial<sample_size = 300>(x) }""",
    "dropout": """g (float[n, 300] x) => (float[n, 300] y) <float rate = {0.25}, bool on = {1}>
        { y = Dropout(x, rate, on) }""",
    "shape": """g (float[n, 300] x) => (int64[2, ?] y)
        { noise = RandomNormalLike(x)  hits = Greater(noise, x)  y = NonZero(hits) }""",
}


@pytest.mark.parametrize("name", GRAPHS)
def test_right_bundles_match_on_shared_draws(check, tmp_path, name):
    model = save_model(tmp_path, GRAPHS[name])
    report = check(model, generate_beside(model))
    assert (report.verdict, report.method) == ("match", "end_to_end"), report.reason
    assert [draw.verdict for draw in report.draws] == ["match"]


@pytest.mark.parametrize(
    ("old", "new", "node"),
    [
        ("randn(", "rand(", "draw"),
        ("* 2.0", "* 2.5", "draw"),
        ("tanh(", "atan(", "squash"),
    ],
)
def test_a_wrong_distribution_or_wrong_code_after_it_is_found(check, tmp_path, old, new, node):
    model = save_model(tmp_path, NOISY)
    bundle = generate_beside(model)
    line = edit(bundle, old, new)
    report = check(model, bundle)
    assert report.verdict == "mismatch"
    assert (report.divergence.node, report.divergence.line) == (node, line)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("one number", "rand(", "zeros("),
        ("bernoulli", " < ", " > "),
        ("multinomial", " <= ", " > "),
        ("dropout", " >= ", " < "),
        ("dropout", "0.75", "0.8"),
    ],
)
def test_each_operator_is_held_to_its_own_distribution(check, tmp_path, name, old, new):
    model = save_model(tmp_path, GRAPHS[name])
    bundle = generate_beside(model)
    edit(bundle, old, new)
    assert check(model, bundle).verdict == "mismatch"


@pytest.mark.parametrize(("size", "verdict"), [(9, "inconclusive"), (8, "mismatch")])
def test_draws_that_cannot_be_shared_leave_only_the_shape(check, tmp_path, size, verdict):
    model = save_model(tmp_path, "g () => (float[9] y) { y = RandomUniform<shape = [9]>() }")
    report = check(model, save_torch_bundle(tmp_path, f"def forward(): return torch.rand({size})"))
    assert report.verdict == verdict


@pytest.mark.parametrize("operator", ["Bernoulli", "Multinomial"])
@pytest.mark.parametrize("is_flipped", [False, True])
def test_wrong_draws_for_low_and_high_chances_do_not_cancel(operator, is_flipped):
    random = np.random.default_rng(0)
    chances = np.tile([0.3, 0.7], 250)[:, None]
    drawn = ((random.random(chances.shape) < chances) != is_flipped).astype(np.int32)
    operand = chances if operator == "Bernoulli" else np.log(np.hstack([1 - chances, chances]))
    values = quantiles(onnx.helper.make_node(operator, ["x"], ["y"]), [drawn], lambda _: operand)
    assert check_uniformity("", operator, values).verdict == ("mismatch" if is_flipped else "match")
