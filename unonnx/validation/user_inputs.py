"""Inputs that the user gave, checked against the model."""

from pathlib import Path

import numpy as np

from unonnx.errors import UsageError
from unonnx.validation.signature import Input, Signature
from unonnx.validation.tensors import SUPPORTED_DTYPES, Array, Tensors, is_float, read_tensors


def read_inputs(path: Path, signature: Signature) -> Tensors:
    try:
        given = read_tensors(path)
        _check_names(given, signature)
        _check_shapes(given, signature)
        return {input.name: _cast(given[input.name], input) for input in signature.inputs}
    except OSError as error:
        raise UsageError(f"Can't read {path.name}: {error.strerror}.") from None
    except ValueError as error:
        expected = ", ".join(map(str, signature.inputs)) or "no inputs"
        raise UsageError(f"Can't use {path.name}: {error}. The model takes {expected}.") from None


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
    if array.dtype == input.dtype:
        return array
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
