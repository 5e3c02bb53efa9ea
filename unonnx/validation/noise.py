"""How far the reference moves against itself when nothing changes but rounding."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import ml_dtypes
import numpy as np

from unonnx.report import Noise, Report
from unonnx.validation.compare import compare_output
from unonnx.validation.reference import ReferenceFailed
from unonnx.validation.tensors import Array, Tensors, is_float


def nudged_runs(
    run: Callable[[Tensors], Tensors], inputs: Tensors, pairs: int, width: int = 1
) -> Iterator[Tensors]:
    """Results for inputs whose last bits were changed, each change followed by its opposite."""
    if any(is_float(array.dtype) for array in inputs.values()):
        for seed in range(pairs):
            for sign in (1, -1):
                with suppress(ReferenceFailed):
                    yield run(
                        {name: nudged(array, seed, sign, width) for name, array in inputs.items()}
                    )


def nudged(values: Array, seed: int, sign: int, width: int = 1) -> Array:
    """Each float moved by one or two units in its last place, times `width` beyond 16 bits.

    Round numbers such as 0.5 stay, and equal numbers stay equal. Otherwise noise would excuse a
    wrong rule for breaking ties.
    """
    if not is_float(values.dtype):
        return values
    flat = values.ravel()
    bits = flat.view(f"i{flat.itemsize}")
    factor = np.random.default_rng(seed).integers(2**63, dtype=np.uint64) | np.uint64(1)
    choices = (bits.astype(np.uint64) * factor) >> np.uint64(62)
    sizes = [-2 * width, -width, width, 2 * width] if flat.itemsize > 2 else [-1, -1, 1, 1]
    moved = (bits + sign * np.array(sizes, bits.dtype)[choices]).view(flat.dtype)
    mantissa_bits = ml_dtypes.finfo(flat.dtype).nmant  # type: ignore[no-untyped-call]
    is_round = bits % (1 << mantissa_bits // 2) == 0
    with np.errstate(invalid="ignore"):
        stays = is_round | ~np.isfinite(moved) | ~np.isfinite(flat)
    return np.where(stays, flat, moved).reshape(values.shape)


def measure_noise(expected: Array, variants: Sequence[Array], report: Report) -> Noise | None:
    if not variants:
        return None
    results = [compare_output("", expected, variant, report) for variant in variants]
    moves = [result.errors.max_absolute or 0.0 for result in results if result.errors]
    return Noise(
        max_absolute=max(moves) if len(moves) == len(results) else None,
        exceeds_tolerance=any(result.verdict == "mismatch" for result in results),
    )
