"""One value of the bundle against the reference's."""

import math

import numpy as np

from unonnx.report import Bucket, Errors, InputSetResult, NonFinite, OutputResult, Report, Tolerance
from unonnx.validation.tensors import Array, is_float, type_of

# The share of |expected|, and the share of the value's scale, that an element may be off by.
# The 16-bit types get 8 and 4 units in their last place. float64 gets no less than float32,
# since graphs often compute in float32 and cast at the end.
_TOLERANCES = {
    "float64": (1e-3, 1e-4),
    "float32": (1e-3, 1e-4),
    "float16": (2**-7, 2**-8),
    "bfloat16": (2**-4, 2**-5),
}
_MASK_MAGNITUDE = 1e3
_MASK_GAP = 100
_LISTED_POSITIONS = 5


def compare(
    name: str,
    expected: Array,
    actual: Array | None,
    rtol: float | None = None,
    atol: float | None = None,
    half: bool = False,
) -> OutputResult:
    """`half` says that the weights were rounded to float16, which then sets the tolerance."""
    result = OutputResult(name=name, verdict="mismatch", expected=type_of(expected))
    if actual is None:
        result.reason = "is missing"
        return result
    result.actual = type_of(actual)
    if result.actual != result.expected:
        result.reason = f"is {result.actual}, but should be {result.expected}"
        return result
    if expected.size == 0:
        result.verdict, result.reason = "inconclusive", "is empty"
        return result

    with np.errstate(all="ignore"):
        if is_float(expected.dtype):
            result.tolerance, errors = _measure_floats(expected, actual, rtol, atol, half)
            result.expected_nonfinite, result.actual_nonfinite = map(_nonfinite, (expected, actual))
        else:
            result.tolerance, errors = _measure_integers(expected, actual)
    errors.share_out_of_tolerance = errors.elements_out_of_tolerance / expected.size
    result.errors = errors
    if errors.nonfinite_mismatches:
        result.reason = f"differs in NaN or Inf at {errors.nonfinite_mismatches:,} elements"
    elif errors.elements_out_of_tolerance:
        result.reason = (
            f"is out of tolerance at {errors.elements_out_of_tolerance:,} of {expected.size:,} "
            f"elements, worst at {errors.worst_index}"
        )
    elif errors.max_absolute is None:
        result.verdict, result.reason = "inconclusive", "has no finite value"
    else:
        result.verdict = "match"
    return result


def is_close(expected: Array, actual: Array) -> bool:
    """Whether `compare` would find no mismatch, without the figures that take half of its time."""
    if type_of(expected) != type_of(actual):
        return False
    if not is_float(expected.dtype) or not expected.size:
        return np.array_equal(expected, actual)
    with np.errstate(all="ignore"):
        errors = _measure_floats(expected, actual, None, None, half=False, figures=False)[1]
    return not errors.elements_out_of_tolerance


def compare_output(
    name: str, expected: Array, actual: Array | None, report: Report
) -> OutputResult:
    """With the tolerance that holds for this bundle."""
    half = report.half_precision is not None
    return compare(name, expected, actual, report.options.rtol, report.options.atol, half)


def differs(result: InputSetResult) -> bool:
    return any(output.verdict == "mismatch" for output in result.outputs)


def rounding_type(dtype: str, half: bool) -> str:
    """The coarsest float type that had a hand in a value."""
    return "float16" if half and dtype in ("float32", "float64") else dtype


def _measure_floats(
    expected: Array,
    actual: Array,
    rtol: float | None,
    atol: float | None,
    half: bool,
    figures: bool = True,
) -> tuple[Tolerance, Errors]:
    shape = expected.shape
    relative, share_of_scale = _TOLERANCES[rounding_type(expected.dtype.name, half)]
    expected, actual = expected.astype(np.float64).ravel(), actual.astype(np.float64).ravel()
    is_finite = np.isfinite(expected)
    scale = _scale(expected if is_finite.all() else expected[is_finite])
    tolerance = Tolerance(
        relative=relative if rtol is None else rtol,
        absolute=share_of_scale * scale if atol is None else atol,
    )
    error = np.abs(actual - expected)
    badness = error / (tolerance.absolute + tolerance.relative * np.abs(expected))
    badness[error == 0] = 0
    unmatched = 0
    if not (is_finite := is_finite & np.isfinite(actual)).all():
        same = (expected == actual) | (np.isnan(expected) & np.isnan(actual))
        badness[~is_finite] = np.where(same[~is_finite], 0, np.inf)
        unmatched = int(np.count_nonzero(~is_finite & ~same))
        error, expected, actual = error[is_finite], expected[is_finite], actual[is_finite]
    errors = Errors(
        elements_out_of_tolerance=int(np.count_nonzero(badness > 1)),
        nonfinite_mismatches=unmatched,
        worst_index=_worst_index(badness, shape),
    )
    if figures and error.size:
        _add_figures(errors, error, expected, actual, scale)
    return tolerance, errors


def _measure_integers(expected: Array, actual: Array) -> tuple[Tolerance, Errors]:
    shape, expected, actual = expected.shape, expected.ravel(), actual.ravel()
    # Unsigned subtraction is exact for any two 64-bit integers. Floats would round them.
    larger, smaller = np.maximum(expected, actual), np.minimum(expected, actual)
    error = larger.astype(np.uint64) - smaller.astype(np.uint64)
    errors = Errors(
        elements_out_of_tolerance=int(np.count_nonzero(error)),
        nonfinite_mismatches=0,
        worst_index=_worst_index(error, shape),
    )
    expected, actual = expected.astype(np.float64), actual.astype(np.float64)
    _add_figures(errors, error.astype(np.float64), expected, actual, rms(expected))
    return Tolerance(relative=0, absolute=0), errors


def _add_figures(
    errors: Errors, error: Array, expected: Array, actual: Array, scale: float
) -> None:
    errors.max_absolute = float(error.max())
    errors.mean_absolute = float(error.mean())
    errors.rmse = rms(error)
    if scale:
        relative = error / (np.abs(expected) + scale)
        errors.max_relative, errors.rms_relative = float(relative.max()), rms(relative)
    cosine = float(np.mean((expected / rms(expected)) * (actual / rms(actual))))
    errors.cosine = max(-1.0, min(cosine, 1.0)) if math.isfinite(cosine) else None
    errors.histogram = _histogram(error)


def _histogram(error: Array) -> list[Bucket]:
    nonzero = error[error > 0]
    buckets = [Bucket(up_to=0, count=error.size - nonzero.size)]
    if nonzero.size:
        decades = np.ceil(np.log10(nonzero)).clip(-300, 300).astype(np.int64)
        lowest = int(decades.min())
        for decade, count in enumerate(np.bincount(decades - lowest).tolist(), lowest):
            buckets.append(Bucket(up_to=float(f"1e{decade}"), count=count))
    return buckets


def _nonfinite(values: Array) -> NonFinite | None:
    positions = np.flatnonzero(~np.isfinite(values))
    if not positions.size:
        return None
    nan = int(np.count_nonzero(np.isnan(values)))
    first = (np.unravel_index(position, values.shape) for position in positions[:_LISTED_POSITIONS])
    return NonFinite(
        nan=nan, inf=positions.size - nan, first_indices=[list(map(int, at)) for at in first]
    )


def _worst_index(badness: Array, shape: tuple[int, ...]) -> list[int] | None:
    if not badness.any():
        return None
    return [int(index) for index in np.unravel_index(badness.argmax(), shape)]


def unmasked(values: Array) -> Array:
    """Which values aren't masked entries such as -1e9.

    Those would widen the tolerance until any value beside them passed.
    """
    magnitudes = np.abs(values)
    if (is_huge := magnitudes >= _MASK_MAGNITUDE).any():
        huge, rest = magnitudes[is_huge], magnitudes[~is_huge]
        if rest.any() and huge.min() >= _MASK_GAP * rest.max():
            return np.logical_not(is_huge)
    return np.ones(values.shape, bool)


def _scale(values: Array) -> float:
    """The typical size of an output's values."""
    counted = unmasked(values)
    return rms(values if counted.all() else values[counted])


def rms(values: Array) -> float:
    # Divided by the peak first, so that squaring neither overflows nor underflows.
    peak = float(np.abs(values).max(initial=0))
    return peak * math.sqrt(np.mean(np.square(values / peak))) if peak else 0.0
