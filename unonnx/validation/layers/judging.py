"""Whether one step's error is rounding, given the same inputs on both sides."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from unonnx.report import Errors, Outcome, OutputResult
from unonnx.validation.compare import compare, rounding_type
from unonnx.validation.tensors import Array, is_float

# The RMS relative error that rounding may add in one step. Being within the tolerance of an
# output isn't enough here, or many small faults would add up to a `match`.
ROUNDING_LEVELS = {"float64": 2e-5, "float32": 2e-5, "float16": 2**-10, "bfloat16": 2**-7}
# A step that is unsteady at no more than this share of its elements has ties, and is not chaotic.
_MAX_TIE_SHARE = 0.01
# Another implementation's rounding may move a chaotic step this much more than a nudge does.
_CHAOS_MARGIN = 4


@dataclass(frozen=True)
class Judgement:
    verdict: Outcome
    reason: str | None = None
    errors: Errors | None = None


def judge(
    expected: Array, actual: Array, vary: Callable[[], Sequence[Array]], half: bool = False
) -> Judgement:
    """`vary` gives the reference's results for inputs that differ in their last bits."""
    result = compare("", expected, actual, half=half)
    if (fault := _fault(result, half)) is None:
        return Judgement("match", None, result.errors)
    variants = vary()
    noises = [compare("", expected, variant) for variant in variants]
    is_steady = all(_is_steady(noise, expected) for noise in noises)
    alike = [a for a in (expected, *variants) if (a.shape, a.dtype) == (actual.shape, actual.dtype)]
    is_explained = bool(alike) and not _fault(
        compare("", _nearest(actual, alike), actual, half=half), half
    )
    if is_explained and is_steady:
        return Judgement("match", "differs only where the reference is unsteady", result.errors)
    if is_explained or (not is_steady and _is_like_noise(result, noises)):
        reason = "moves as far in the reference itself when its inputs change in their last bits"
        return Judgement("inconclusive", reason, result.errors)
    return Judgement("mismatch", fault, result.errors)


def _fault(result: OutputResult, half: bool) -> str | None:
    if result.verdict == "mismatch":
        return result.reason
    error = (result.errors and result.errors.rms_relative) or 0
    if error > ROUNDING_LEVELS.get(rounding_type(result.expected.dtype, half), 0):
        return f"has a relative error of {error:.2g}, which is more than rounding"
    return None


def _is_steady(noise: OutputResult, expected: Array) -> bool:
    if noise.errors is None:
        return noise.verdict != "mismatch"
    # One tie swaps two indices, however few there are.
    allowed = max(0 if is_float(expected.dtype) else 2, _MAX_TIE_SHARE * expected.size)
    return noise.errors.elements_out_of_tolerance <= allowed


def _nearest(actual: Array, results: list[Array]) -> Array:
    """For each element, what comes closest to the bundle's among what the reference may give."""
    # An index between two tied ones is simply wrong, so integers must be met exactly.
    nearest = np.where(np.any([result == actual for result in results], axis=0), actual, results[0])
    if not is_float(actual.dtype):
        return nearest
    with np.errstate(invalid="ignore"):
        between = np.clip(actual, np.min(results, axis=0), np.max(results, axis=0))
    return np.where(np.isfinite(between), between, nearest).astype(actual.dtype)


def _is_like_noise(result: OutputResult, noises: list[OutputResult]) -> bool:
    if result.actual is None or result.actual.dtype != result.expected.dtype:
        return False
    if any(noise.actual != noise.expected for noise in noises):
        return len(result.actual.shape) == len(result.expected.shape)
    if result.errors is None or result.errors.nonfinite_mismatches:
        return False
    largest = max(noise.errors.rmse or 0 for noise in noises if noise.errors)
    return (result.errors.rmse or 0) <= _CHAOS_MARGIN * largest
