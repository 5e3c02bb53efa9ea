"""The inputs to validate on, each with the outputs that the reference gives for it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from unonnx.errors import UsageError
from unonnx.validation import NotRun
from unonnx.validation.reference import Reference, ReferenceFailed
from unonnx.validation.shapes import candidate_shapes
from unonnx.validation.signature import Signature
from unonnx.validation.tensors import Tensors, type_of
from unonnx.validation.user_inputs import read_inputs
from unonnx.validation.values import draw_values

_SEEDS = (0, 1)
_ADVICE = "Pin its axes with --dim, or give real inputs with --inputs."


@dataclass(frozen=True)
class InputSet:
    name: str
    seed: int | None
    inputs: Tensors
    expected: Tensors


def check_pins(pins: Mapping[str, int], signature: Signature) -> None:
    known = signature.axis_names
    if unknown := [name for name in pins if name not in known]:
        choices = f"Its named axes are {', '.join(map(repr, known))}." if known else "It has none."
        raise UsageError(f"The model has no input axis named {unknown[0]!r}. {choices}")


def given_sets(files: Sequence[Path], signature: Signature, reference: Reference) -> list[InputSet]:
    sets = []
    for path in files:
        inputs = read_inputs(path, signature)
        try:
            sets.append(InputSet(path.name, None, inputs, reference.run(inputs)))
        except ReferenceFailed as error:
            message = f"{reference.name} can't run the model on {path.name}: {error}"
            # The fallback fails on valid inputs too, so its word doesn't put the user at fault.
            raise (UsageError if reference.name == "onnxruntime" else NotRun)(message) from None
    return sets


def generated_sets(
    signature: Signature, pins: Mapping[str, int], reference: Reference
) -> list[InputSet]:
    for input in signature.inputs:
        if input.axes is None:
            raise NotRun(f"The input {input.name!r} declares no shape. Give inputs with --inputs.")
    sets, failures = [], []
    for seed in _SEEDS if signature.inputs else _SEEDS[:1]:
        try:
            sets.append(_search(signature, pins, reference, seed))
        except ReferenceFailed as failure:
            failures.append(failure)
    if not sets:
        raise NotRun(
            f"{reference.name} can't run the model on generated inputs. {_ADVICE}\n{failures[0]}"
        )
    return sets


def _search(
    signature: Signature, pins: Mapping[str, int], reference: Reference, seed: int
) -> InputSet:
    """The first candidate that the reference runs, with values that avoid NaN if any do."""
    failures = []
    for shapes in candidate_shapes(signature, pins, draw=seed):
        runs = []
        for positive in (False, True):
            inputs = draw_values(signature, shapes, seed, positive=positive)
            try:
                expected = reference.run(inputs)
            except ReferenceFailed as failure:
                types = ", ".join(f"{name!r} {type_of(array)}" for name, array in inputs.items())
                failures.append(f"With {types or 'no inputs'}: {failure}")
                continue
            runs.append(InputSet(f"generated {seed + 1}", seed, inputs, expected))
            if _nan_count(runs[-1]) == 0:
                break
        if runs:
            return min(runs, key=_nan_count)
    raise ReferenceFailed(failures[0])


def _nan_count(run: InputSet) -> int:
    return sum(int(np.count_nonzero(np.isnan(array))) for array in run.expected.values())
