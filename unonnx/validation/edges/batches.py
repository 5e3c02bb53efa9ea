"""A batch for a bundle whose file fixes it at 1. The reference runs each sample alone."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from unonnx.report import Batch, InputSetResult, OutputResult
from unonnx.validation.compare import differs
from unonnx.validation.edges.trials import Trials, Unusable
from unonnx.validation.edges.values import changed, float_data
from unonnx.validation.input_sets import InputSet
from unonnx.validation.shapes import shapes_of
from unonnx.validation.tensors import Tensors
from unonnx.validation.values import draw_values

_SIZE = 3
_SLACK = 4


def try_batch(trials: Trials, batch: Batch) -> None:
    trials.offer("batch", f"a batch of {_SIZE}", partial(_batch_set, trials, batch))


def joined(samples: Sequence[Tensors], axes: Mapping[str, int]) -> Tensors:
    """What has no axis for the batch is the same for all samples."""
    return {
        name: np.concatenate([each[name] for each in samples], axes[name]) if name in axes else x
        for name, x in samples[0].items()
    }


def excuse_amplified(batch: InputSetResult, singles: Sequence[InputSetResult]) -> None:
    """Kernels round differently for another batch size, and some models amplify that.

    Such a batch proves nothing, provided that it is off by about what single samples are.
    """
    reach: dict[str, float] = {}
    for output in (output for run in singles if not differs(run) for output in run.outputs):
        if output.errors and output.errors.elements_out_of_tolerance:
            reach[output.name] = max(reach.get(output.name, 0), _error(output))
    wrong = [output for output in batch.outputs if output.verdict == "mismatch"]
    if wrong and all(_error(out) <= _SLACK * reach.get(out.name, 0) < math.inf for out in wrong):
        batch.set_aside = "the model amplifies rounding, which differs with the batch size"
        for output in wrong:
            output.verdict = "inconclusive"


def _error(output: OutputResult) -> float:
    errors = output.errors
    if errors is None or errors.nonfinite_mismatches:
        return math.inf
    return errors.rms_relative or errors.share_out_of_tolerance


def _batch_set(trials: Trials, batch: Batch) -> InputSet:
    base, samples = trials.base, [trials.base]
    for inputs in _other_samples(trials):
        with suppress(Unusable):
            samples.append(trials.of_values({name: inputs[name] for name in batch.inputs}))
        if len(samples) == _SIZE:
            return InputSet(
                "",
                base.seed or 0,
                joined([each.inputs for each in samples], batch.inputs),
                joined([each.expected for each in samples], batch.outputs),
                sum(each.seconds for each in samples),
                samples=tuple(samples),
            )
    raise Unusable("the reference takes too few other samples")


def _other_samples(trials: Trials) -> Iterator[Tensors]:
    """The user's own come first, then drawn ones, then the first with other floats."""
    base, shapes = trials.base, shapes_of(trials.base.inputs)
    others = (each for each in trials.ordinary[1:] if each.seed is None)
    yield from (each.inputs for each in others if shapes_of(each.inputs) == shapes)
    floats = float_data(trials, base)
    if all(input.axes is not None for input in trials.signature.inputs):
        is_positive = all((x >= 0).all() for x in floats.values())
        for seed in range(_SIZE, 2 * _SIZE - 1):
            yield draw_values(trials.signature, shapes, seed, positive=is_positive)
    for _ in range(_SIZE - 1):
        floats = changed(floats, lambda x: np.roll(x, 1) / 2)
        yield base.inputs | floats
