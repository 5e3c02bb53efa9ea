"""Inputs that the user gave, checked against the model."""

import io
import math
import warnings
import zipfile
from pathlib import Path

import numpy as np

from unonnx.errors import UsageError
from unonnx.validation.signature import Input, Signature
from unonnx.validation.tensors import SUPPORTED_DTYPES, Array, Tensors, is_float, read_safetensors

_ENCRYPTED_FLAG = 0x1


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


def read_tensors(path: Path) -> Tensors:
    """An .npz or .safetensors file, told apart by content. Raises ValueError, naming the cause."""
    with path.open("rb") as file:
        start = file.read(6)
    if start == np.lib.format.MAGIC_PREFIX:
        raise ValueError("an .npy file has no input names; use numpy.savez(file, NAME=array)")
    if not start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return read_safetensors(path)
    try:
        with zipfile.ZipFile(path) as archive:
            entries = [entry for entry in archive.infolist() if not _is_clutter(entry)]
            return {e.filename.removesuffix(".npy"): _read_array(archive, e) for e in entries}
    except (_Unusable, MemoryError):
        raise
    # zipfile and its decompressors raise errors of any type.
    except Exception as error:
        cause = str(error) or type(error).__name__
        raise ValueError(f"the archive is damaged ({cause})") from None


class _Unusable(ValueError):
    pass


def _is_clutter(entry: zipfile.ZipInfo) -> bool:
    """What a Mac adds to arrays that are zipped by hand."""
    return entry.filename.startswith("__MACOSX/") or entry.filename == ".DS_Store"


def _read_array(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Array:
    if entry.flag_bits & _ENCRYPTED_FLAG:
        raise _Unusable("the archive is encrypted; make it again without a password")
    # Read first, so that what is allocated follows the data, and not a size that a header claims.
    data = io.BytesIO(archive.read(entry))
    if data.read(6) != np.lib.format.MAGIC_PREFIX:
        raise _Unusable("it is a zip archive, such as torch.save writes, but not an .npz file")
    is_old = data.read(2) == b"\x01\x00"
    read = np.lib.format.read_array_header_1_0 if is_old else np.lib.format.read_array_header_2_0
    try:
        with warnings.catch_warnings(action="ignore"):
            shape, is_fortran, dtype = read(data)
    except Exception:
        raise ValueError(f"the header of {entry.filename!r} can't be read") from None
    if dtype.hasobject:
        raise _Unusable("it holds pickled Python objects, which are never loaded")
    if min(shape, default=0) < 0:
        raise ValueError(f"{entry.filename!r} has the shape {list(shape)}")
    flat = np.frombuffer(data.getbuffer(), dtype, math.prod(shape), data.tell())
    return flat.reshape(shape, order="F" if is_fortran else "C")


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
