"""The files that people keep tensors in."""

import io
import math
import warnings
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from unonnx.locations import LFS_POINTER
from unonnx.validation.tensors import Array, Tensors, read_safetensors

_ENCRYPTED_FLAG = 0x1


@dataclass(frozen=True)
class Single:
    """What an .npy or .pb file holds."""

    array: Array
    name: str = ""


class _Unusable(ValueError):
    pass


def read_file(path: Path) -> Tensors | Single:
    """Raises ValueError, naming the cause. Only a .pb file is known by its name, not its start."""
    with path.open("rb") as file:
        start = file.read(32)
    if start.startswith(LFS_POINTER):
        raise ValueError("it is a Git LFS pointer; fetch it with `git lfs pull`")
    if start.startswith(np.lib.format.MAGIC_PREFIX):
        return Single(_read_npy(path.read_bytes(), path.name))
    if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return _read_npz(path)
    return read_pb(path) if path.suffix.lower() == ".pb" else read_safetensors(path)


def read_pb(path: Path) -> Single:
    try:
        tensor = onnx.TensorProto.FromString(path.read_bytes())
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            raise ValueError("its data is in another file")
        return Single(onnx.numpy_helper.to_array(tensor), tensor.name)
    except (DecodeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"it is not a saved TensorProto ({error})") from None


def _read_npz(path: Path) -> Tensors:
    try:
        with zipfile.ZipFile(path) as archive:
            entries = [entry for entry in archive.infolist() if not _is_clutter(entry)]
            return {e.filename.removesuffix(".npy"): _read_entry(archive, e) for e in entries}
    except (_Unusable, MemoryError):
        raise
    # zipfile and its decompressors raise errors of any type.
    except Exception as error:
        cause = str(error) or type(error).__name__
        raise ValueError(f"the archive is damaged ({cause})") from None


def _is_clutter(entry: zipfile.ZipInfo) -> bool:
    """What a Mac adds to arrays that are zipped by hand."""
    return entry.filename.startswith("__MACOSX/") or entry.filename == ".DS_Store"


def _read_entry(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Array:
    if entry.flag_bits & _ENCRYPTED_FLAG:
        raise _Unusable("the archive is encrypted; make it again without a password")
    content = archive.read(entry)
    if not content.startswith(np.lib.format.MAGIC_PREFIX):
        raise _Unusable("it is a zip archive, such as torch.save writes, but not an .npz file")
    return _read_npy(content, entry.filename)


def _read_npy(content: bytes, name: str) -> Array:
    """From bytes, so that what is allocated follows the data, and not what a header claims."""
    data = io.BytesIO(content)
    is_old = data.read(8).endswith(b"\x01\x00")
    read = np.lib.format.read_array_header_1_0 if is_old else np.lib.format.read_array_header_2_0
    try:
        with warnings.catch_warnings(action="ignore"):
            shape, is_fortran, dtype = read(data)
    except Exception:
        raise ValueError(f"the header of {name!r} can't be read") from None
    if dtype.hasobject:
        raise _Unusable("it holds pickled Python objects, which are never loaded")
    if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize > len(content) - data.tell():
        raise ValueError(f"{name!r} lacks the data for its shape {list(shape)}")
    flat = np.frombuffer(data.getbuffer(), dtype, math.prod(shape), data.tell())
    return flat.reshape(shape, order="F" if is_fortran else "C")
