"""The `test_data_set_N` folders that came with a model: inputs, and the outputs to expect."""

from collections.abc import Sequence
from pathlib import Path

from unonnx.sources.folders import example_files
from unonnx.validation import room
from unonnx.validation.classical.words import as_positions
from unonnx.validation.input_sets import InputSet
from unonnx.validation.reference import Reference, ReferenceFailed
from unonnx.validation.shapes import shapes_of
from unonnx.validation.signature import Signature
from unonnx.validation.tensor_files import read_pb
from unonnx.validation.tensors import Tensors
from unonnx.validation.user_inputs import checked


def example_sets(
    folders: Sequence[Path], signature: Signature, reference: Reference, notes: list[str]
) -> list[InputSet]:
    """One that can't be used gets a note and no error, since the user didn't ask for it."""
    sets = []
    for folder in folders:
        try:
            inputs = example_inputs(folder, signature)
            stored = _read(folder, "output", signature.outputs)
            room.check_fit(signature.fitted(inputs), shapes_of(inputs))
            expected = reference.run(inputs)
        except (OSError, ValueError, ReferenceFailed) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            notes.append(f"{folder.name} can't be used: {cause}.")
            continue
        stored = {name: as_positions(array, signature.classes) for name, array in stored.items()}
        stored = {} if signature.is_random else stored
        sets.append(InputSet(folder.name, None, inputs, expected, reference.seconds, stored=stored))
    return sets


def example_inputs(folder: Path, signature: Signature) -> Tensors:
    """Raises OSError or ValueError."""
    return checked(_read(folder, "input", [port.name for port in signature.ports]), signature)


def _read(folder: Path, side: str, names: Sequence[str]) -> Tensors:
    tensors = {}
    for position, path in enumerate(example_files(folder, side)):
        try:
            tensor = read_pb(path)
        except ValueError as error:
            raise ValueError(f"{path.name}: {error}") from None
        if position >= len(names):
            raise ValueError(f"the model has no {side} for {path.name}")
        name = tensor.name if tensor.name in names else names[position]
        if name in tensors:
            raise ValueError(f"two of its files hold {name!r}")
        tensors[name] = tensor.array
    return tensors
