import numpy as np

from tests.codegen.harness import Suite, case

_DRAWS = 100_000
# Eight standard errors of a share, at most.
_SLACK = 8 * 0.5 / _DRAWS**0.5


def _a_quarter_dropped(y, kept):
    np.testing.assert_allclose(y, kept / 0.75, rtol=1e-6)
    assert abs(kept.mean() - 0.75) < _SLACK


def _shares(dtype, *rows):
    def check(draws):
        assert (draws.dtype, draws.shape) == (dtype, (len(rows), _DRAWS))
        for drawn, shares in zip(draws.astype(int), rows, strict=True):
            found = np.bincount(drawn, minlength=len(shares)) / _DRAWS
            np.testing.assert_allclose(found, shares, atol=_SLACK)
            assert not found[np.equal(shares, 0)].any()

    return check


class TestSampling(Suite):
    snapshot = "sampling"
    cases = (
        case("dropout_off", "(float[N] x) => (y, kept) { y, kept = Dropout(x) }"),
        case("old_dropout", "(float[N] x) => (y) { y = Dropout<ratio=0.3>(x) }", opset=7),
        case(
            "dropout_off_at_run_time",
            "(float[N] x, bool training) => (y) { y = Dropout(x, , training) }",
            inputs={"training": False},
        ),
        case(
            "dropout_on",
            """(float[N] x, bool training) => (y, kept) <float rate = {0.25}> {
                y, kept = Dropout(x, rate, training) }""",
            inputs=[{"x": np.ones(_DRAWS), "training": True}],
            check=_a_quarter_dropped,
        ),
        case(
            "bernoulli",
            "(float16[3,N] x) => (y) { y = Bernoulli<dtype=9>(x) }",
            inputs=[{"x": np.tile([[0], [0.25], [1]], _DRAWS)}],
            check=_shares(np.bool_, [1, 0], [0.75, 0.25], [0, 1]),
        ),
        case(
            "multinomial",
            f"(float[2,3] x) => (y) {{ y = Multinomial<sample_size={_DRAWS}>(x) }}",
            inputs={"x": [[500, 500 + np.log(3), -np.inf], [-np.inf, 0, 0]]},
            check=_shares(np.int32, [0.25, 0.75, 0], [0, 0.5, 0.5]),
        ),
    )
