"""bfloat16 and float16, after `.to(dtype)` and under autocast."""

import numpy as np
import pytest
import torch

from tests.codegen.harness import convert, model_of
from tests.codegen.harness.pytorch import import_bundle

f32, f16 = np.float32, np.float16
_random = np.random.default_rng(0)
_HALVES = (torch.bfloat16, torch.float16)


@pytest.fixture(params=[(d, way) for d in _HALVES for way in ("cast", "autocast")], ids=str)
def both(request, tmp_path):
    """Runs a model as it is, and then in 16 bits."""
    dtype, way = request.param

    def run(text, weights, *inputs):
        module = import_bundle(convert(model_of(text, weights=weights), tmp_path, "pytorch"))
        inputs = inputs or module.example_inputs()
        model = module.load()
        expected = model(*inputs).detach().float()
        if way == "cast":
            model = torch.nn.Sequential(model).to(dtype)[0]
            inputs = [x.to(dtype) if x.is_floating_point() else x for x in inputs]
        with torch.autocast("cpu", dtype, enabled=way == "autocast"):
            actual = model(*inputs)
        assert way == "autocast" or actual.dtype == dtype
        return expected, actual.detach().float()

    return run


@pytest.mark.parametrize("table", ["rotary.inv_freq", "val_7"])
@pytest.mark.parametrize("product", ["MatMul", "Mul"])
def test_the_error_does_not_grow_with_the_position(both, table, product):
    text = f"""(int64[N,1] positions) => (y) {{ p = Cast<to=1>(positions)
        angle = {product}(p, "{table}")  c = Cos(angle)  y = MatMul(c, w) }}"""
    rates = f32(10000 ** -np.linspace(0.01, 1, 16))[None]
    expected, actual = both(text, {table: rates, "w": (16, 16)}, torch.arange(1000)[:, None])
    start, end = (
        (actual - expected)[part].norm() / expected[part].norm()
        for part in (slice(50), slice(950, None))
    )
    assert end < 2 * start < 0.02


def test_buckets_of_distances_are_the_same(both):
    text = """(int64[N] distance) => (y) { d = Cast<to=1>(distance)  l = Log(d)  s = Mul(l, k)
        bucket = Cast<to=7>(s)  y = Gather(table, bucket) }"""
    expected, actual = both(text, {"k": f32(7.3), "table": (64, 4)}, torch.arange(1, 2000))
    assert torch.allclose(actual, expected, atol=0.01)


@pytest.mark.parametrize("fill", [np.finfo(f32).min, -1e9])
@pytest.mark.parametrize(
    "masking",
    [
        "masked = Where(hidden, fill, scores)",
        "m = Cast<to=1>(hidden)  added = Mul(m, fill)  masked = Add(scores, added)",
        "added = Where(hidden, fill, zero)  masked = Add(scores, added)",
    ],
)
def test_a_row_of_padding_stays_finite(both, masking, fill):
    text = f"""(float[2,4] x, bool[2,4] hidden) => (y) {{
        scores = MatMul(x, w)  {masking}  y = Softmax(masked) }}"""
    hidden = torch.tensor([[False, False, True, True], [True] * 4])
    weights = {"w": (4, 4), "fill": f32(fill), "zero": f32(0)}
    expected, actual = both(text, weights, torch.ones(2, 4), hidden)
    assert torch.allclose(actual, expected, atol=0.02)


def test_a_mask_of_the_lowest_number_takes_float64(tmp_path):
    text = """(float[2,4] x, bool[2,4] hidden) => (y) {
        scores = MatMul(x, w)  added = Where(hidden, fill, zero)  y = Add(scores, added) }"""
    weights = {"w": (4, 4), "fill": np.finfo(np.float32).min, "zero": f32(0)}
    model = import_bundle(convert(model_of(text, weights=weights), tmp_path, "pytorch")).load()
    hidden = torch.tensor([[False, False, True, True]] * 2)
    y = model.double()(torch.ones(2, 4).double(), hidden)
    assert torch.equal(y == torch.finfo(torch.float64).min, hidden)


def test_a_cache_takes_new_entries_of_another_dtype(both):
    text = """(float[2,4] x, float[5,4] cache, int64[2,4] at) => (y) {
        new = MatMul(x, w)  y = ScatterElements(cache, at, new) }"""
    at = torch.tensor([[3] * 4, [4] * 4])
    expected, actual = both(text, {"w": (4, 4)}, torch.ones(2, 4), torch.ones(5, 4), at)
    assert torch.allclose(actual, expected, atol=0.02)


def test_a_sum_of_squares_does_not_overflow(both):
    text = """(float[2,4] x) => (y) { h = MatMul(x, w)  s = Mul(h, h)  t = ReduceSum(s)
        r = Sqrt(t)  y = Div(h, r) }"""
    expected, actual = both(text, {"w": (4, 4)}, torch.full((2, 4), 1024.0))
    assert torch.allclose(actual, expected, atol=0.02)


def test_what_a_half_file_keeps_in_float32_stays_there(both):
    text = """(float16[2,8] x) => (y) { h = MatMul(x, w)  wide = Cast<to=1>(h)
        a = MatMul(wide, up)  b = Sub(a, offset)  c = MatMul(b, down)  y = Cast<to=10>(c) }"""
    weights = {"w": np.eye(8, dtype=f16) * f16(2), "up": np.full((8, 2), 1e5 + 1, f32)}
    weights |= {"offset": f32([16e5, 16e5 + 4]), "down": f32([[1, 2], [3, 1]])}
    expected, actual = both(text, weights, torch.ones(2, 8, dtype=torch.float16))
    assert actual.tolist() == expected.tolist() == [[52, 44]] * 2


def test_a_quantised_layer_does_not_overflow(both):
    text = """(float[2,64] x) => (y) { n = LayerNormalization(x, gain)
        y = com.microsoft.DynamicQuantizeMatMul(n, w, scale) }"""
    weights = {
        "gain": (64,),
        "w": _random.integers(-127, 127, (64, 8), np.int8),
        "scale": f32(0.01),
    }
    expected, actual = both(text, weights, torch.arange(128.0).reshape(2, 64))
    assert (actual - expected).norm() < 0.05 * expected.norm()
