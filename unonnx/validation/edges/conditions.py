"""Looks for inputs that take a branch which no other set takes."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from unonnx.validation.branches import Branches
from unonnx.validation.edges.sizes import Axes
from unonnx.validation.edges.trials import Trials, Unusable
from unonnx.validation.edges.values import FAR, changed, float_data
from unonnx.validation.input_sets import InputSet
from unonnx.validation.tensors import Array, Tensors

_MAX_THRESHOLDS = 8
_MAX_INPUTS = 8
_MAX_SIZE = 4096

Candidate = Callable[[], InputSet]


def try_conditions(trials: Trials, axes: Axes, branches: Branches) -> None:
    taken: set[int] = set()
    for each in (*trials.ordinary, *trials.sets):
        taken |= branches.taken(each.inputs, trials.run_seconds)
    # A branch that is reached may hold conditions of its own, so each find is varied in turn.
    origins = list(trials.ordinary)
    for origin in origins:
        resized = _resizings(trials, axes) if origin is trials.base else ()
        for candidate in (*_variations(trials, origin), *resized):
            if not branches.untaken(taken) or trials.is_full("branch"):
                return
            try:
                found = candidate()
            except Unusable:
                continue
            if new := branches.taken(found.inputs, trials.run_seconds) - taken:
                taken |= new
                branch = branches.all[min(new)]
                trials.keep("branch", f"{branch.side} branch of {branch.node}", found)
                origins.append(found)


def _variations(trials: Trials, origin: InputSet) -> Iterator[Candidate]:
    thresholds = trials.signature.risks.thresholds[:_MAX_THRESHOLDS]
    floats = float_data(trials, origin)
    changes: list[Tensors] = []
    for name, array in list(origin.inputs.items())[:_MAX_INPUTS] + _scalars(origin.inputs):
        if array.dtype == bool:
            flags = (~array, np.zeros_like(array), np.ones_like(array))
            changes += ({name: np.asarray(each)} for each in flags)
        elif array.dtype.kind in "iu":
            limits = np.iinfo(array.dtype)
            near = (math.floor(each) + step for each in (*thresholds, 0) for step in (0, 1, -1))
            fills = (fill for fill in dict.fromkeys(near) if limits.min <= fill <= limits.max)
            changes += ({name: np.full_like(array, fill)} for fill in fills)
        else:
            changes += (changed({name: array}, change) for change in _float_changes(thresholds))
    if len(floats) > 1:
        changes += (changed(floats, change) for change in _float_changes(thresholds))
    return (partial(trials.of_values, change, origin) for change in changes)


def _scalars(inputs: Tensors) -> list[tuple[str, Array]]:
    """A flag often comes last, after dozens of caches."""
    return [(name, a) for name, a in list(inputs.items())[_MAX_INPUTS:] if a.size == 1]


def _float_changes(thresholds: tuple[float, ...]) -> Iterator[Callable[[Array], Array]]:
    yield np.negative
    for threshold in dict.fromkeys((0, *thresholds)):
        for sign in (1, -1):
            yield partial(_beyond, threshold, sign)
    yield lambda x: x / FAR**3
    yield np.zeros_like


def _beyond(threshold: float, sign: int, values: Array) -> Array:
    return np.asarray(threshold + sign * (np.abs(values.astype(np.float64)) + 1))


def _resizings(trials: Trials, axes: Axes) -> Iterator[Candidate]:
    for threshold in trials.signature.risks.thresholds[:_MAX_THRESHOLDS]:
        for size in (int(threshold), int(threshold) + 1):
            for key in axes.free[:_MAX_INPUTS] if 1 < size <= _MAX_SIZE else ():
                yield partial(trials.of_shapes, *axes.at(key, size))
