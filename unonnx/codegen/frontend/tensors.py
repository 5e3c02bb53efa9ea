"""The tensors stored in a model, in the file itself or beside it."""

import math
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from unonnx.codegen.ir.builder import FOLD_LIMIT
from unonnx.codegen.ir.dtypes import FLOATS, SUPPORTED, Array, DType
from unonnx.codegen.ir.graph import Constant, Invalid, Unsupported, Value

# How exporters name a module's parameter, as against a number that its code holds.
_PARAMETER_NAME = re.compile(r"[\w.]+\.[A-Za-z_]+")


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


def external_data_faults(tensors: Iterable[TensorProto], folder: Path) -> list[str]:
    """Every external data file that is missing, too short or out of bounds."""
    needed: dict[str, int] = {}
    for tensor in tensors:
        if tensor.data_location == TensorProto.EXTERNAL:
            fields = _external_fields(tensor)
            location = fields.get("location", "")
            numbers = [fields.get("offset", "0"), fields.get("length", "0")]
            if not all(number.isdecimal() for number in numbers) or "\0" in location:
                return [f"The tensor {tensor.name!r} has a malformed external data entry."]
            needed[location] = max(needed.get(location, 0), sum(map(int, numbers)))
    faults = []
    for location, end in needed.items():
        file = folder / location
        if Path(location).is_absolute() or not file.resolve().is_relative_to(folder.resolve()):
            faults.append(f"The external data file {location!r} is outside the model's folder.")
        elif not file.is_file():
            faults.append(f"The external data file {location!r} is missing beside the model.")
        elif (size := file.stat().st_size) < end:
            faults.append(f"The external data file {location!r} has {size} of {end} bytes.")
    return faults


def read_array(tensor: TensorProto, folder: Path) -> Array:
    try:
        if tensor.data_location != TensorProto.EXTERNAL:
            return numpy_helper.to_array(tensor)
        fields = _external_fields(tensor)
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
        path, offset = folder / fields["location"], int(fields.get("offset", 0))
        return np.fromfile(path, dtype, math.prod(tensor.dims), offset=offset).reshape(tensor.dims)
    except ValueError as error:
        shape = list(tensor.dims)
        raise Invalid(f"the data of {tensor.name!r} doesn't fit its shape {shape}") from error


def stored_value(tensor: TensorProto, folder: Path, name: str, may_be_weight: bool) -> Value:
    dtype, shape = dtype_of(tensor.data_type), tuple(tensor.dims)
    size = math.prod(shape)

    def load() -> Array:
        return read_array(tensor, folder)

    is_weight = may_be_weight and dtype in FLOATS and (size > 1 or is_parameter_name(name))
    constant = Constant(cache(load) if size <= FOLD_LIMIT else load, name, is_weight)
    return Value(dtype, shape, constant=constant)


def is_parameter_name(name: str) -> bool:
    return _PARAMETER_NAME.fullmatch(name) is not None


def dense_tensor(sparse: onnx.SparseTensorProto, folder: Path) -> TensorProto:
    values, indices = read_array(sparse.values, folder), read_array(sparse.indices, folder)
    dense = np.zeros(sparse.dims, values.dtype)
    if indices.ndim == 1:
        dense.flat[indices] = values
    else:
        dense[tuple(indices.T)] = values
    return numpy_helper.from_array(dense, sparse.values.name)
