"""Edges of the values: negative indices, large numbers, NaN and Inf, and few or no hits."""

from collections.abc import Callable
from functools import partial

import numpy as np

from unonnx.report import Edge
from unonnx.validation.edges.trials import Trials, Unusable
from unonnx.validation.input_sets import InputSet
from unonnx.validation.signature import Input
from unonnx.validation.tensors import Array, Tensors, is_float
from unonnx.validation.values import is_data

# The square of one such value in five is beyond float16.
_LARGE = 200
# Standard normal values that are moved this far are on one side of any usual threshold.
FAR = 8
_MAX_INPUTS = 4


def try_values(trials: Trials) -> None:
    inputs, risks = trials.signature.inputs, trials.signature.risks
    indices = {i.name: _negative(i, trials.base.inputs[i.name]) for i in inputs if _may_wrap(i)}
    _offer_together(trials, "negative_index", "negative indices", indices)
    floats = float_data(trials, trials.base)
    if risks.has_float16:
        _offer_together(trials, "large", "large values", changed(floats, lambda x: x * _LARGE))
    for is_tested, name, fills in (
        (risks.tests_for_nan, "NaN", [np.nan]),
        (risks.tests_for_inf, "Inf", [np.inf, -np.inf]),
    ):
        for input in list(floats)[:_MAX_INPUTS] if is_tested else ():
            spoiled = {input: _sprinkled(floats[input], fills)}
            trials.offer("nonfinite", f"{name} in {input}", partial(trials.of_values, spoiled))
    if risks.selects:
        for name, change in (
            ("all values low", lambda x: -np.abs(x) - FAR),
            ("one value high", _one_high),
            ("all values high", lambda x: np.abs(x) + FAR),
        ):
            _offer_together(trials, "selection", name, changed(floats, change))
        flags = {
            name: a for name, a in trials.base.inputs.items() if a.dtype == bool and a.size > 1
        }
        for count, name in enumerate(("no flag set", "one flag set")):
            few = {key: np.arange(a.size).reshape(a.shape) < count for key, a in flags.items()}
            _offer_together(trials, "selection", name, few)


def float_data(trials: Trials, origin: InputSet) -> Tensors:
    """The float inputs that are neither masks nor settings."""
    arrays = ((input, origin.inputs[input.name]) for input in trials.signature.inputs)
    return {i.name: a for i, a in arrays if is_float(a.dtype) and a.size and is_data(i, a.shape)}


def changed(arrays: Tensors, change: Callable[[Array], Array]) -> Tensors:
    with np.errstate(over="ignore"):
        return {name: np.asarray(change(a)).astype(a.dtype) for name, a in arrays.items()}


def _offer_together(trials: Trials, edge: Edge, name: str, arrays: Tensors) -> None:
    """If the reference doesn't take them all at once, as many as it takes."""

    def most() -> InputSet:
        try:
            return trials.of_values(arrays)
        except Unusable as refusal:
            found = None
            for key in list(arrays)[:_MAX_INPUTS] if len(arrays) > 1 else ():
                try:
                    found = trials.of_values({key: arrays[key]}, found)
                except Unusable:
                    continue
            if found is None:
                raise refusal from None
            return found

    if arrays:
        trials.offer(edge, name, most)


def _may_wrap(input: Input) -> bool:
    return input.usage.is_index and input.dtype.kind == "i"


def _negative(input: Input, indices: Array) -> Array:
    """Every other one counts from the end."""
    size = input.usage.table_size
    fits = size is not None and size <= np.iinfo(indices.dtype).max
    from_end = indices - size if size and fits else np.full_like(indices, -1)
    is_changed = np.arange(indices.size).reshape(indices.shape) % 2 == 0
    return np.where(is_changed, from_end, indices).astype(indices.dtype)


def _sprinkled(values: Array, fills: list[float]) -> Array:
    """So few that most rows stay whole, and something is left to compare."""
    spoiled = values.copy()
    for at, fill in enumerate(fills, 1):
        spoiled.flat[at * values.size // 3] = fill
    return spoiled


def _one_high(values: Array) -> Array:
    low = np.array(-np.abs(values) - FAR)
    low.flat[0] *= -1
    return low
