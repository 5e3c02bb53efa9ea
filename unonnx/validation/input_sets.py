"""The ordinary inputs to validate on, each with the outputs that the reference gives for it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from unonnx.errors import UsageError
from unonnx.processes.failures import HostFailed
from unonnx.report import Edge
from unonnx.validation import room
from unonnx.validation.errors import NotRun
from unonnx.validation.reference import Reference, ReferenceFailed
from unonnx.validation.shapes import Shapes, candidate_shapes, shapes_of
from unonnx.validation.signature import Signature
from unonnx.validation.tensors import Tensors
from unonnx.validation.user_inputs import read_inputs
from unonnx.validation.values import draw_values

_SEEDS = (0, 1)
# Beyond this many elements, a guess that runs out of memory is more likely just a bad guess.
_MODEST_ELEMENTS = 2**20


@dataclass(frozen=True)
class InputSet:
    name: str
    seed: int | None
    inputs: Tensors
    expected: Tensors
    seconds: float
    """What the reference took."""
    edge: Edge | None = None
    samples: tuple["InputSet", ...] = ()
    """Of a batch that the reference can't run as one."""
    stored: Tensors = field(default_factory=dict)
    """The outputs that came with the inputs."""


def check_pins(pins: Mapping[str, int], signature: Signature) -> None:
    known = signature.axis_names
    if unknown := [name for name in pins if name not in known]:
        choices = f"Its named axes are {', '.join(map(repr, known))}." if known else "It has none."
        raise UsageError(f"The model has no input axis named {unknown[0]!r}. {choices}")


def given_sets(files: Sequence[Path], signature: Signature, reference: Reference) -> list[InputSet]:
    sets = []
    for name, inputs in read_inputs(files, signature):
        room.check_fit(signature.fitted(inputs), shapes_of(inputs))
        try:
            sets.append(_run(reference, name, None, inputs))
        except ReferenceFailed as error:
            message = f"{reference.name} can't run the model on {name}: {error}"
            if reference.name == "onnxruntime":
                raise UsageError(message) from None
            # The fallback fails on valid inputs too, so its word doesn't put the user at fault.
            raise NotRun(message, "check_yourself") from None
    return sets


def pinned_set(
    given: InputSet, signature: Signature, pins: Mapping[str, int], reference: Reference
) -> InputSet:
    """Inputs of the pinned sizes, beside a set of the user's. Raises ReferenceFailed.

    That set is cut or repeated if the reference takes it, since its values are known to be valid.
    """
    name = ", ".join(f"{axis} = {size}" for axis, size in pins.items())
    shapes, signature = shapes_of(given.inputs), signature.fitted(given.inputs)
    for input in signature.inputs:
        if input.axes is not None:
            pairs = zip(input.axes, shapes[input.name], strict=True)
            shapes[input.name] = tuple(
                pins.get(a, n) if isinstance(a, str) else n for a, n in pairs
            )
    room.check_generated(signature, shapes)
    seed = _SEEDS[0]
    try:
        return _run(reference, f"{given.name} at {name}", seed, _resized(given.inputs, shapes))
    except ReferenceFailed:
        if any(input.axes is None for input in signature.inputs):
            raise
    return _search(signature, pins, reference, f"generated at {name}", seed)


def generated_sets(
    signature: Signature, pins: Mapping[str, int], reference: Reference
) -> list[InputSet]:
    for input in signature.inputs:
        if input.axes is None:
            raise NotRun(f"The input {input.name!r} declares no shape.", "give_inputs")
    sets, failures = [], []
    for seed in _SEEDS if signature.inputs else _SEEDS[:1]:
        try:
            sets.append(_search(signature, pins, reference, f"generated {seed + 1}", seed))
        except ReferenceFailed as failure:
            failures.append(failure)
    if not sets:
        reason = f"{reference.name} can't run the model on generated inputs.\n{failures[0]}"
        raise NotRun(reason, "give_inputs")
    return sets


def drawn_set(
    signature: Signature, shapes: Shapes, seed: int, run: Callable[[Tensors], InputSet]
) -> InputSet:
    """Inputs of these shapes that the reference runs, with values that avoid NaN if any do."""
    runs: list[InputSet] = []
    failures: list[Exception] = []
    for positive in (False, True):
        try:
            runs.append(run(draw_values(signature, shapes, seed, positive=positive)))
        except (ReferenceFailed, HostFailed) as failure:
            # Values can set a size, so that others may well fit.
            if isinstance(failure, HostFailed) and failure.fault.cause != "out_of_memory":
                raise
            failures.append(failure)
            continue
        if _nan_count(runs[-1]) == 0:
            break
    if not runs:
        raise failures[-1]
    return min(runs, key=_nan_count)


def _search(
    signature: Signature, pins: Mapping[str, int], reference: Reference, name: str, seed: int
) -> InputSet:
    """The first candidate that the reference runs."""
    failures: list[str] = []
    for shapes in candidate_shapes(signature, pins, draw=seed):
        try:
            room.check_generated(signature, shapes)
        except HostFailed:
            if failures:  # The guesses grow, and this one is more likely wrong than needed.
                continue
            raise
        try:
            return drawn_set(signature, shapes, seed, partial(_run, reference, name, seed))
        except ReferenceFailed as failure:
            types = (f"{i.name!r} {i.dtype.name}{list(shapes[i.name])}" for i in signature.inputs)
            failures.append(f"With {', '.join(types) or 'no inputs'}: {failure}")
        except HostFailed as failure:
            is_wild = failures and max(map(math.prod, shapes.values())) > _MODEST_ELEMENTS
            if failure.fault.cause != "out_of_memory" or not is_wild:
                raise
    raise ReferenceFailed(failures[0])


def _run(reference: Reference, name: str, seed: int | None, inputs: Tensors) -> InputSet:
    expected = reference.run(inputs)
    return InputSet(name, seed, inputs, expected, reference.seconds)


def _resized(inputs: Tensors, shapes: Shapes) -> Tensors:
    resized = {}
    for name, array in inputs.items():
        if not array.size:
            array = np.zeros(shapes[name], array.dtype)
        for axis, size in enumerate(shapes[name]):
            if size != array.shape[axis]:
                array = array.take(np.arange(size), axis, mode="wrap")
        resized[name] = array
    return resized


def _nan_count(run: InputSet) -> int:
    return sum(int(np.count_nonzero(np.isnan(array))) for array in run.expected.values())
