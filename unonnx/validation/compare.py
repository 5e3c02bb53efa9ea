"""One output of the bundle against the reference's."""

import math

import numpy as np

from unonnx.report import Errors, OutputResult, Tolerance
from unonnx.validation.tensors import Array, is_float, type_of

# The share of |expected|, and the share of the output's scale, that an element may be off by.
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


def compare(name: str, expected: Array, actual: Array | None) -> OutputResult:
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

    measure = _measure_floats if is_float(expected.dtype) else _measure_integers
    with np.errstate(all="ignore"):
        result.tolerance, errors = measure(expected.ravel(), actual.ravel(), expected.shape)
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


def _measure_floats(
    expected: Array, actual: Array, shape: tuple[int, ...]
) -> tuple[Tolerance, Errors]:
    relative, share_of_scale = _TOLERANCES[expected.dtype.name]
    expected, actual = expected.astype(np.float64), actual.astype(np.float64)
    finite = np.isfinite(expected) & np.isfinite(actual)
    same = (expected == actual) | (np.isnan(expected) & np.isnan(actual))
    unmatched = ~finite & ~same

    scale = _scale(expected[np.isfinite(expected)])
    tolerance = Tolerance(relative=relative, absolute=share_of_scale * scale)
    allowed = tolerance.absolute + relative * np.abs(expected)
    error = np.abs(actual - expected)
    badness = np.where(same, 0, np.where(unmatched, np.inf, error / allowed))
    errors = Errors(
        elements_out_of_tolerance=int(np.count_nonzero(badness > 1)),
        nonfinite_mismatches=int(np.count_nonzero(unmatched)),
        worst_index=_worst_index(badness, shape),
    )
    if finite.any():
        _add_figures(errors, error[finite], expected[finite], actual[finite])
    return tolerance, errors


def _measure_integers(
    expected: Array, actual: Array, shape: tuple[int, ...]
) -> tuple[Tolerance, Errors]:
    # Unsigned subtraction is exact for any two 64-bit integers. Floats would round them.
    larger, smaller = np.maximum(expected, actual), np.minimum(expected, actual)
    error = larger.astype(np.uint64) - smaller.astype(np.uint64)
    errors = Errors(
        elements_out_of_tolerance=int(np.count_nonzero(error)),
        nonfinite_mismatches=0,
        worst_index=_worst_index(error, shape),
    )
    _add_figures(errors, *(array.astype(np.float64) for array in (error, expected, actual)))
    return Tolerance(relative=0, absolute=0), errors


def _add_figures(errors: Errors, error: Array, expected: Array, actual: Array) -> None:
    errors.max_absolute = float(error.max())
    errors.mean_absolute = float(error.mean())
    errors.rmse = _rms(error)
    cosine = float(np.mean((expected / _rms(expected)) * (actual / _rms(actual))))
    errors.cosine = max(-1.0, min(cosine, 1.0)) if math.isfinite(cosine) else None


def _worst_index(badness: Array, shape: tuple[int, ...]) -> list[int] | None:
    if not badness.any():
        return None
    return [int(index) for index in np.unravel_index(badness.argmax(), shape)]


def _scale(values: Array) -> float:
    """The typical size of an output's values.

    Masked entries such as -1e9 are left out. They would widen the tolerance until any value
    beside them passed.
    """
    magnitudes = np.abs(values)
    is_huge = magnitudes >= _MASK_MAGNITUDE
    huge, rest = magnitudes[is_huge], magnitudes[~is_huge]
    if huge.size and rest.any() and huge.min() >= _MASK_GAP * rest.max():
        return _rms(rest)
    return _rms(magnitudes)


def _rms(values: Array) -> float:
    # Divided by the peak first, so that squaring neither overflows nor underflows.
    peak = float(np.abs(values).max(initial=0))
    return peak * math.sqrt(np.mean(np.square(values / peak))) if peak else 0.0
