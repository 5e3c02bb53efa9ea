import ml_dtypes
import numpy as np
import pytest

from unonnx.report import InputSetResult, Report
from unonnx.validation.compare import compare
from unonnx.validation.verdict import conclude

NAN, INF = np.nan, np.inf
VALUES = np.random.default_rng(0).standard_normal((4, 50))


def floats(*values):
    return np.array(values, np.float32)


def verdict(*runs):
    """Each run maps an output's name to its expected and actual values."""
    results = [
        InputSetResult(
            name="set", seed=0, inputs={}, outputs=[compare(n, *pair) for n, pair in run.items()]
        )
        for run in runs
    ]
    report = Report(
        target="pytorch", verdict="not_run", reason="", model_sha256="", input_sets=results
    )
    conclude(report, is_as_generated=True)
    return report.verdict, report.reason


@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
def test_rounding_passes_and_two_percent_fails_at_any_scale(scale):
    expected = (VALUES * scale).astype(np.float32)
    assert compare("y", expected, np.nextafter(expected, np.float32(INF))).verdict == "match"
    assert compare("y", expected, expected * np.float32(1.02)).verdict == "mismatch"


@pytest.mark.parametrize(("dtype", "fault"), [(np.float16, 1.02), (ml_dtypes.bfloat16, 1.2)])
def test_sixteen_bit_floats_may_differ_in_their_last_place(dtype, fault):
    expected = VALUES.astype(dtype)
    neighbours = (expected.view(np.uint16) + 1).view(dtype)
    assert compare("y", expected, neighbours).verdict == "match"
    assert compare("y", expected, (VALUES * fault).astype(dtype)).verdict == "mismatch"


def test_one_wrong_element_is_found_and_measured():
    expected = np.ones((2, 2), np.float32)
    actual = expected.copy()
    actual[1, 0] = 3
    errors = compare("y", expected, actual).errors
    assert (errors.elements_out_of_tolerance, errors.worst_index) == (1, [1, 0])
    assert (errors.max_absolute, errors.mean_absolute, errors.rmse) == (2, 0.5, 1)
    assert errors.cosine == pytest.approx(6 / (2 * 12**0.5))


@pytest.mark.parametrize("masked", [-1e4, -1e9, np.finfo(np.float32).min])
def test_masked_entries_do_not_widen_the_tolerance(masked):
    assert compare("y", floats(masked, 1, 2), floats(masked, 1.1, 2)).verdict == "mismatch"


@pytest.mark.parametrize(
    ("expected", "actual", "dtype", "error"),
    [
        (2**60, 2**60 + 1, np.int64, 1),
        (-(2**63), 2**63 - 1, np.int64, 2.0**64),
        (0, 255, np.uint8, 255),
        (-128, 127, np.int8, 255),
        (True, False, np.bool_, 1),
    ],
)
def test_integers_are_compared_exactly(expected, actual, dtype, error):
    expected, actual = np.array(expected, dtype), np.array(actual, dtype)
    result = compare("y", expected, actual)
    assert (result.verdict, result.errors.max_absolute) == ("mismatch", error)
    assert compare("y", expected, expected.copy()).verdict == "match"


@pytest.mark.parametrize(
    "actual", [floats(0, INF, 1), floats(NAN, -INF, 1), floats(NAN, 3e38, 1), floats(NAN, INF, NAN)]
)
def test_nan_and_inf_must_be_in_the_same_places(actual):
    expected = floats(NAN, INF, 1)
    assert compare("y", expected, expected.copy()).verdict == "match"
    result = compare("y", expected, actual)
    assert (result.verdict, result.errors.nonfinite_mismatches) == ("mismatch", 1)


@pytest.mark.parametrize("actual", [floats(1), np.array(1, np.float64), None])
def test_rank_type_and_presence_count(actual):
    assert compare("y", np.array(1, np.float32), actual).verdict == "mismatch"


def test_zeros_leave_no_room():
    assert compare("y", floats(0, 0), floats(0, -0.0)).verdict == "match"
    assert compare("y", floats(0, 0), floats(0, 1e-9)).verdict == "mismatch"


GOOD, WRONG = (floats(1), floats(1)), (floats(1), floats(2))
EMPTY, ALL_NAN = (floats(), floats()), (floats(NAN), floats(NAN))


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        ([{"a": GOOD}, {"a": WRONG}], "mismatch"),
        ([{"a": EMPTY}, {"a": EMPTY}], "inconclusive"),
        ([{"a": GOOD, "b": ALL_NAN}], "inconclusive"),
        ([{"a": ALL_NAN}, {"a": GOOD}], "match"),
        ([{"a": ALL_NAN, "b": WRONG}], "mismatch"),
    ],
)
def test_verdict_over_runs(runs, expected):
    assert verdict(*runs)[0] == expected


def test_an_empty_output_beside_a_proved_one_is_named():
    outcome, reason = verdict({"a": GOOD, "nothing": EMPTY})
    assert outcome == "match"
    assert "'nothing'" in reason


def test_the_histogram_counts_errors_by_decade():
    errors = compare("y", floats(1, 1, 1, 1), floats(1, 1.002, 1.003, 1.5)).errors
    counts = {bucket.up_to: bucket.count for bucket in errors.histogram}
    assert counts == {0: 1, 0.01: 2, 0.1: 0, 1: 1}
    assert (errors.max_relative, errors.share_out_of_tolerance) == (0.25, 0.75)


def test_nan_and_inf_are_counted_and_placed():
    result = compare("y", floats(1, 2, 3), floats(1, NAN, -INF))
    assert result.expected_nonfinite is None
    assert result.actual_nonfinite.model_dump() == {"nan": 1, "inf": 1, "first_indices": [[1], [2]]}


@pytest.mark.parametrize(
    ("rtol", "atol", "expected"),
    [(0.1, None, "match"), (None, 0.2, "match"), (0, 0.05, "mismatch"), (0, 0, "mismatch")],
)
def test_users_can_set_the_tolerance(rtol, atol, expected):
    assert compare("y", floats(0, 2), floats(0, 2.1), rtol, atol).verdict == expected
