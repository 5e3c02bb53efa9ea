import numpy as np
import torch

from tests.codegen.harness import Suite, case, convert, model_of
from tests.codegen.harness.pytorch import import_bundle


def _eye(name, shape, k, code, dtype):
    text = f"(float{list(shape)} x) => (y) {{ y = EyeLike<k={k}, dtype={code}>(x) }}"
    return case(name, text, expected=[np.eye(*shape, k, dtype)])


def _drawn(mean, deviation, low=-np.inf, high=np.inf, dtype=np.float32):
    def check(draws):
        assert (draws.shape, draws.dtype) == ((200, 500), dtype)
        assert low <= draws.min() and draws.max() <= high
        # Eight standard errors of 100,000 draws.
        assert abs(draws.mean() - mean) < 0.026 * deviation
        assert abs(draws.std() - deviation) < 0.018 * deviation

    return check


class TestCreation(Suite):
    snapshot = "creation"
    cases = (
        _eye("eye_wide_above", (3, 5), 1, 1, np.float32),
        _eye("eye_tall_below_int", (5, 3), -2, 6, np.int32),
        _eye("eye_bool", (2, 4), 0, 9, np.bool_),
        _eye("eye_offset_outside", (2, 3), 7, 7, np.int64),
        case("eye_dynamic", "(float[N,M] x) => (y) { y = EyeLike<k=1>(x) }"),
        case("eye_dynamic_below", "(int64[N,M] x) => (y) { y = EyeLike<k=-4, dtype=11>(x) }"),
        case(
            "uniform_without_inputs",
            "() => (y) { y = RandomUniform<shape=[200,500], low=-2.0, high=4.0>() }",
            check=_drawn(1, 6 / 12**0.5, -2, 4),
        ),
        case(
            "normal_without_inputs",
            "() => (y) { y = RandomNormal<shape=[200,500], mean=3.0, scale=0.5, dtype=11>() }",
            check=_drawn(3, 0.5, dtype=np.float64),
        ),
        case(
            "uniform_like",
            "(float[200,500] x) => (y) { y = RandomUniformLike(x) }",
            check=_drawn(0.5, 1 / 12**0.5, 0, 1),
        ),
        case(
            "equal_draws_stay_apart",
            """(float[200,500] x) => (y) {
                a = RandomNormalLike(x)  b = RandomNormalLike(x)  y = Sub(a, b) }""",
            check=_drawn(0, 2**0.5),
        ),
        case(
            "filled",
            "(float[N,2] x) => (y) { s = Shape(x)  y = ConstantOfShape<value=int32[1] {7}>(s) }",
        ),
        case(
            "range_to_size",
            """(float[N] x) => (y) <int64 zero = {0}, int64 two = {2}> {
                n = Size(x)  y = Range(zero, n, two) }""",
        ),
        case(
            "range_at_run_time",
            "(float a, float b, float c) => (y) { y = Range(a, b, c) }",
            inputs=[{"a": 5, "b": 1, "c": -1.5}, {"a": 5, "b": 1, "c": 1}],
        ),
    )


def test_draws_are_made_on_the_models_device(tmp_path):
    model = model_of("() => (y) { y = RandomNormal<shape=[2,3]>() }")
    bundle = import_bundle(convert(model, tmp_path, "pytorch"))
    assert bundle.load(device="meta")().device == torch.device("meta")
