"""The tensors of a file, with the changes to them kept on disk until it is written."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from unonnx.codegen.frontend.loading import read_model
from unonnx.codegen.frontend.stored import Stored, stored_lists, stored_tensors
from unonnx.codegen.frontend.tensors import dense_tensor, read_array
from unonnx.codegen.ir.dtypes import Array
from unonnx.errors import UsageError
from unonnx.updating.checkpoints import Entry
from unonnx.updating.steps import Step


class Address(NamedTuple):
    name: str
    occurrence: int = 0
    # The first output of a node and the position of an input, if this is that input's own copy.
    reader: tuple[str, int] | None = None
    # Of the node with that first output, if the numbers are a list there and not a tensor.
    attribute: str | None = None

    @classmethod
    def of(cls, read: Step) -> "Address":
        reader = read.get("reader")
        reader = reader and (reader[0], reader[1])
        return cls(read["name"], read.get("occurrence", 0), reader, read.get("attribute"))

    @property
    def shared(self) -> "Address":
        return self._replace(reader=None)


def addressed(model: onnx.ModelProto) -> dict[Address, Stored]:
    seen, found = Counter[str](), {}
    for stored in stored_tensors(model):
        found[Address(stored.name, seen[stored.name])] = stored
        seen[stored.name] += 1
    return found


def addressed_lists(model: onnx.ModelProto) -> dict[Address, onnx.AttributeProto]:
    return {
        Address(name, occurrence, attribute=attribute.name): attribute
        for name, occurrence, attribute in stored_lists(model)
    }


@dataclass
class FileTensors:
    path: Path
    scratch: Path

    def __post_init__(self) -> None:
        self.model = read_model(self.path, leave_weights=True)
        self.stored, self.lists = addressed(self.model), addressed_lists(self.model)
        self.changed: dict[Address, Entry] = {}
        self.scratch.mkdir()

    def original(self, address: Address) -> Array:
        if address in self.lists:
            return np.array(self.lists[address].floats, np.float32)
        if address.shared not in self.stored:
            raise UsageError(f"The bundle was made from a tensor {address.name!r}, which is gone.")
        tensor = self.stored[address.shared].tensor
        if isinstance(tensor, onnx.SparseTensorProto):
            tensor = dense_tensor(tensor, self.path.parent)
        return read_array(tensor, self.path.parent)

    def get_original(self, read: Step) -> Array:
        array = self.original(Address.of(read))
        return array.astype(read.get("dtype", array.dtype), copy=False)

    def get(self, read: Step) -> Array:
        if (entry := self.changed.get(Address.of(read))) is None:
            return self.get_original(read)
        return entry.load().astype(read.get("dtype", entry.dtype), copy=False)

    def put(self, read: Step, value: Array) -> None:
        address = Address.of(read)
        old = self.original(address)
        value = np.asarray(value.astype(old.dtype, copy=False), order="C")
        if address not in self.changed and is_same(value, old):
            return
        earlier = self.changed.get(address)
        file = earlier.file if earlier else self.scratch / str(len(self.changed))
        file.write_bytes(bytes_of(value))
        self.changed[address] = Entry(file, 0, value.dtype, value.shape)


def bytes_of(array: Array) -> memoryview:
    return np.asarray(array, order="C").reshape(-1).view(np.uint8).data


def is_same(a: Array, b: Array) -> bool:
    """Bit for bit, so that NaN is itself."""
    if (a.dtype, a.shape) != (b.dtype, b.shape):
        return False
    bits = f"u{a.itemsize}"
    return np.array_equal(a.view(bits), b.view(bits))
