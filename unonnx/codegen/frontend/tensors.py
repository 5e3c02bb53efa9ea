"""The tensors stored in a model, in the file itself or beside it."""

import math
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from unonnx.codegen.frontend.stored import OCCURRENCE
from unonnx.codegen.ir.builder import FOLD_LIMIT
from unonnx.codegen.ir.derivation import READ, Derived
from unonnx.codegen.ir.dtypes import FLOAT16, FLOAT32, FLOATS, INT8, SUPPORTED, Array, DType
from unonnx.codegen.ir.graph import Constant, Invalid, Unsupported, Value
from unonnx.codegen.ir.paths import is_parameter_name, original_name
from unonnx.locations import location_fault

# Types that no target has, each with its bits and a type that holds all its values. Unsigned ones
# become signed too, so that uint8 still means bytes to the operators that unpack those.
_NARROW_NAMES = {
    "INT2": (2, INT8),
    "UINT2": (2, INT8),
    "INT4": (4, INT8),
    "UINT4": (4, INT8),
    "FLOAT4E2M1": (4, FLOAT16),
    "FLOAT6E2M3": (6, FLOAT16),
    "FLOAT6E3M2": (6, FLOAT16),
    "FLOAT8E4M3FN": (8, FLOAT16),
    "FLOAT8E4M3FNUZ": (8, FLOAT16),
    "FLOAT8E5M2": (8, FLOAT16),
    "FLOAT8E5M2FNUZ": (8, FLOAT16),
    "FLOAT8E8M0": (8, FLOAT32),
}
# An older onnx lacks some of them.
NARROW_TYPES: dict[int, tuple[int, DType]] = {
    code: _NARROW_NAMES[name]
    for name, code in TensorProto.DataType.items()
    if name in _NARROW_NAMES
}
# A few bytes of a file can declare a sparse tensor of any size, and both targets store it dense.
MAX_SPARSE_BYTES = 2**30
# The metadata key that `allow_widening` leaves on a tensor.
_MAY_WIDEN = "unonnx.may_widen"


def allow_widening(tensor: TensorProto) -> None:
    """Let a tensor of a narrow type be read as a wider one. Without this it is refused."""
    tensor.metadata_props.add(key=_MAY_WIDEN)


def dtype_of(code: int) -> DType:
    """The element type for an ONNX type code."""
    if code not in TensorProto.DataType.values() or code == TensorProto.UNDEFINED:
        raise Invalid(f"{code} is not an element type")
    dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code))
    if dtype not in SUPPORTED:
        name = TensorProto.DataType.Name(code).lower()
        raise Unsupported(f"the element type {name} is not supported")
    return dtype


def _external_fields(tensor: TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}


def byte_count(tensor: TensorProto) -> int:
    """What the tensor's shape and type call for, whatever length the file gives."""
    if tensor.data_type in NARROW_TYPES:
        bits = NARROW_TYPES[tensor.data_type][0]
    elif tensor.data_type in onnx.helper.get_all_tensor_dtypes():
        bits = 8 * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    else:
        bits = 0
    return (math.prod(tensor.dims) * bits + 7) // 8


def external_data_faults(tensors: Iterable[TensorProto], model: Path) -> list[str]:
    """Every external data file that is missing, too short or out of bounds."""
    needed: dict[str, int] = {}
    for tensor in tensors:
        if tensor.data_location == TensorProto.EXTERNAL:
            fields = _external_fields(tensor)
            location = fields.get("location", "")
            numbers = [fields.get("offset", "0"), fields.get("length", "0")]
            if not all(number.isdecimal() for number in numbers) or "\0" in location:
                return [f"The tensor {tensor.name!r} has a malformed external data entry."]
            offset, length = map(int, numbers)
            size = byte_count(tensor)
            if 0 < length < size:
                return [f"The tensor {tensor.name!r} has {length} of the {size} bytes it needs."]
            needed[location] = max(needed.get(location, 0), offset + max(length, size))
    faults = []
    for location, end in needed.items():
        if fault := location_fault(model, location):
            faults.append(f"The external data file {location[:100]!r} {fault}.")
        elif (size := (model.parent / location).stat().st_size) < end:
            faults.append(f"The external data file {location!r} has {size} of {end} bytes.")
    return faults


def read_array(tensor: TensorProto, folder: Path) -> Array:
    try:
        if tensor.data_location != TensorProto.EXTERNAL:
            return numpy_helper.to_array(tensor)
        fields = _external_fields(tensor)
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
        path, offset = folder / fields["location"], int(fields.get("offset", 0))
        if tensor.data_type in NARROW_TYPES:  # Several elements may share a byte.
            data = np.fromfile(path, np.uint8, byte_count(tensor), offset=offset).tobytes()
            inline = TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=data)
            return numpy_helper.to_array(inline)
        return np.fromfile(path, dtype, math.prod(tensor.dims), offset=offset).reshape(tensor.dims)
    except ValueError as error:
        shape = list(tensor.dims)
        raise Invalid(f"the data of {tensor.name!r} doesn't fit its shape {shape}") from error


def stored_value(tensor: TensorProto, folder: Path, name: str, may_be_weight: bool) -> Value:
    may_widen = any(entry.key == _MAY_WIDEN for entry in tensor.metadata_props)
    narrow = NARROW_TYPES.get(tensor.data_type) if may_widen else None
    dtype, shape = narrow[1] if narrow else dtype_of(tensor.data_type), tuple(tensor.dims)
    size = math.prod(shape)
    if min(shape, default=0) < 0:
        raise Invalid(f"the tensor {tensor.name!r} has a negative size")

    def load() -> Array:
        return read_array(tensor, folder).astype(dtype, copy=False)

    where: dict[str, object] = {"name": name, "dtype": dtype.name, "shape": shape}
    for entry in tensor.metadata_props:
        if entry.key == OCCURRENCE:
            where["occurrence"] = int(entry.value)
    read = Derived(cache(load) if size <= FOLD_LIMIT else load, READ, where)
    name = original_name(name)
    is_trained = may_be_weight and dtype in FLOATS and not narrow
    is_weight = is_trained and (size > 1 or is_parameter_name(name))
    return Value(dtype, shape, constant=Constant(read, name, is_weight))


def dense_tensor(sparse: onnx.SparseTensorProto, folder: Path) -> TensorProto:
    size = byte_count(TensorProto(data_type=sparse.values.data_type, dims=sparse.dims))
    if size > MAX_SPARSE_BYTES or min(sparse.dims, default=0) < 0:
        raise Unsupported(
            f"the sparse tensor {sparse.values.name!r} of shape {list(sparse.dims)} would take "
            f"{size:,} bytes once dense, and the limit is {MAX_SPARSE_BYTES:,}"
        )
    values, indices = read_array(sparse.values, folder), read_array(sparse.indices, folder)
    dense = np.zeros(sparse.dims, values.dtype)
    try:
        if indices.ndim == 1:
            dense.flat[indices] = values
        else:
            dense[tuple(indices.T)] = values
    except (IndexError, ValueError) as error:
        raise Invalid(f"the indices of {sparse.values.name!r} don't fit its shape") from error
    return numpy_helper.from_array(dense, sparse.values.name)
