"""Inputs that the user gave, checked against the model."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import ml_dtypes
import numpy as np

from unonnx.errors import UsageError
from unonnx.validation.classical.words import as_positions
from unonnx.validation.signature import Input, Signature
from unonnx.validation.tensor_files import Single, read_file
from unonnx.validation.tensors import SUPPORTED_DTYPES, Array, Tensors, flattened, is_float


def read_inputs(files: Sequence[Path], signature: Signature) -> Iterator[tuple[str, Tensors]]:
    """Each set with its name. Files of one tensor make a set together, until an input repeats."""
    names = [port.name for port in signature.ports]
    single: Tensors = {}
    sources: list[str] = []
    for path in files:
        with _blaming(path.name, signature):
            content = read_file(path)
            if isinstance(content, dict):
                yield path.name, checked(content, signature)
                continue
            name = _name_of(content, path, names)
        if name in single:
            yield _gathered(single, sources, signature)
            single, sources = {}, []
        single[name] = content.array
        sources.append(path.name)
    if single:
        yield _gathered(single, sources, signature)


def checked(given: Tensors, signature: Signature) -> Tensors:
    """In the model's order and types. Raises ValueError, naming the cause."""
    given = _unstacked(given, signature)
    signature = signature.fitted(given)
    _check_names(given, signature)
    _check_shapes(given, signature)
    return {input.name: _cast(given[input.name], input) for input in signature.inputs}


def _unstacked(given: Tensors, signature: Signature) -> Tensors:
    """A sequence may also come as one array, whose first axis runs over its items."""
    stacked = {port.name for port in signature.ports if port.is_sequence}
    return flattened(
        {
            name: list(map(np.asarray, array)) if name in stacked and array.ndim else array
            for name, array in given.items()
        }
    )


def _name_of(tensor: Single, path: Path, names: Sequence[str]) -> str:
    """By the tensor's own name, its file's, the number in `input_0`, or for want of a choice."""
    if tensor.name in names:
        return tensor.name
    if path.stem in names or re.sub(r"\[[0-9]+\]$", "", path.stem) in names:
        return path.stem
    # A file's name can't hold every sign that an input's can.
    if len(alike := [name for name in names if _plain(name) == _plain(path.stem)]) == 1:
        return alike[0]
    number = re.fullmatch(r"input_([0-9]{1,6})", path.stem)
    if number and int(number[1]) < len(names):
        return names[int(number[1])]
    if len(names) == 1:
        return names[0]
    raise ValueError(f"it holds one tensor; name the file after its input, as in NAME{path.suffix}")


def _plain(name: str) -> str:
    return re.sub(r"\W", "_", name)


def _gathered(given: Tensors, sources: Sequence[str], signature: Signature) -> tuple[str, Tensors]:
    name = " + ".join(sources)
    with _blaming(name, signature):
        return name, checked(given, signature)


@contextmanager
def _blaming(name: str, signature: Signature) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"Can't read {name}: {error.strerror}.") from None
    except ValueError as error:
        expected = ", ".join(map(str, signature.ports)) or "no inputs"
        raise UsageError(f"Can't use {name}: {error}. The model takes {expected}.") from None


def _check_names(given: Tensors, signature: Signature) -> None:
    names = [input.name for input in signature.inputs]
    faults = [f"{name!r} is missing" for name in names if name not in given]
    faults += [f"{name!r} is not an input" for name in given if name not in names]
    if faults:
        raise ValueError(", ".join(faults))


def _check_shapes(given: Tensors, signature: Signature) -> None:
    # Axes of the same name aren't compared: real models reuse a name for sizes that differ.
    for input in signature.inputs:
        shape = given[input.name].shape
        if input.axes is not None and (
            len(shape) != len(input.axes)
            or any(
                isinstance(axis, int) and axis != size
                for axis, size in zip(input.axes, shape, strict=True)
            )
        ):
            raise ValueError(f"{input.name!r} has the shape {list(shape)}")


def _cast(array: Array, input: Input) -> Array:
    """Floats may be rounded. Any other change of a value is refused."""
    array = as_positions(array, input.words)
    if array.dtype == input.dtype:
        return array
    # NumPy's files have no name for bfloat16, and hold it as pairs of bytes.
    if array.dtype == np.dtype("V2") and is_float(input.dtype):
        array = array.view(ml_dtypes.bfloat16)
    if array.dtype.newbyteorder("=") in SUPPORTED_DTYPES:
        with np.errstate(all="ignore"):
            cast = array.astype(input.dtype)
            if is_float(array.dtype) and is_float(input.dtype):
                if np.array_equal(np.isfinite(cast), np.isfinite(array)):
                    return cast
            # The round trip alone would miss a sign that wraps around and back.
            elif np.array_equal(cast.astype(array.dtype), array) and np.array_equal(
                cast < 0, array < 0
            ):
                return cast
    raise ValueError(
        f"{input.name!r} has {array.dtype.name} values that don't fit {input.dtype.name}"
    )
