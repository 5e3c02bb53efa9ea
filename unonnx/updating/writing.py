"""Write a copy of a file with its changed tensors, and all else as it is."""

import shutil
from collections import Counter, defaultdict
from collections.abc import Callable
from itertools import count
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from unonnx.codegen.frontend.loading import model_nodes
from unonnx.codegen.frontend.stored import Stored, all_tensors, stored_lists, stored_tensors
from unonnx.codegen.frontend.tensors import NARROW_TYPES, byte_count
from unonnx.codegen.ir.dtypes import Array
from unonnx.locations import find_location
from unonnx.updating.checkpoints import Entry
from unonnx.updating.tensors import Address, FileTensors, bytes_of, is_same

_ALIGNMENT = 4096
_DATA_FIELDS = ("raw_data", "float_data", "double_data", "int32_data", "int64_data", "uint64_data")


def write_copy(
    file: FileTensors, out: Path, adjust: Callable[[onnx.ModelProto], None] = lambda model: None
) -> list[str]:
    """Returns the names of new tensors, for weights that the file stored once for being equal."""
    # Parsed again, since reading it mends text and points to weights that are left in the file.
    model = onnx.load_model(file.path, format="protobuf", load_external_data=False)
    stored = dict(zip(file.stored, stored_tensors(model), strict=True))
    data = _DataFiles(model, file.path, out)
    changed, added = _with_copies_settled(file, model, stored)
    lists = dict(zip(file.lists, stored_lists(model), strict=True))
    for address, entry in changed.items():
        if address in lists:
            lists[address].attribute.floats[:] = entry.load().tolist()
        else:
            _replace(stored[address].tensor, entry.load(), data)
    adjust(model)
    out.write_bytes(model.SerializeToString())
    return added


def _with_copies_settled(
    file: FileTensors, model: onnx.ModelProto, stored: dict[Address, Stored]
) -> tuple[dict[Address, Entry], list[str]]:
    """A reader whose copy has come to differ from the shared tensor gets a tensor of its own."""
    changed = {address: entry for address, entry in file.changed.items() if not address.reader}
    copies = {address: entry for address, entry in file.changed.items() if address.reader}
    # By the names of the mended model, which the bundle knows.
    nodes = list(zip(model_nodes(file.model), model_nodes(model), strict=True))
    readers = Counter(name for node, _ in nodes for name in node.input)
    readers.update(entry.name for entry in file.model.graph.output)
    by_output = defaultdict(list)
    for known, node in nodes:
        by_output[next(iter(known.output), "")].append(node)
    taken = {*readers, *by_output, *(address.name for address in stored)}
    moved = Counter(address.shared for address in copies)
    added = []
    for address, entry in copies.items():
        assert address.reader
        shared, (output, position) = address.shared, address.reader
        if shared not in changed and moved[shared] == readers[shared.name]:
            changed[shared] = entry  # Nothing needs its old values.
        elif shared not in changed or not is_same(changed[shared].load(), entry.load()):
            name = next(name for n in count(2) if (name := f"{shared.name}_{n}") not in taken)
            taken.add(name)
            added.append(name)
            stored[Address(name)] = _twin(stored[shared], name, model)
            changed[Address(name)] = entry
            for node in by_output[output]:
                node.input[position] = name
    return changed, added


def _twin(stored: Stored, name: str, model: onnx.ModelProto) -> Stored:
    """In the main graph, which every subgraph can read from."""
    twin = model.graph.initializer.add()
    if isinstance(stored.tensor, TensorProto):
        twin.CopyFrom(stored.tensor)
    else:
        twin.data_type = stored.tensor.values.data_type
    twin.name = name
    _set_place(twin, offset=None)
    if model.ir_version < 4:  # Until then a weight had to be an input too.
        model.graph.input.append(
            onnx.helper.make_tensor_value_info(name, twin.data_type, twin.dims)
        )
    return Stored(name, twin)


def _replace(
    tensor: TensorProto | onnx.SparseTensorProto, array: Array, data: "_DataFiles"
) -> None:
    if isinstance(tensor, onnx.SparseTensorProto):
        positions = np.flatnonzero(array)
        tensor.dims[:] = array.shape
        _replace(tensor.values, array.reshape(-1)[positions], data)
        _replace(tensor.indices, positions.astype(np.int64), data)
        return
    is_packed = tensor.data_type in NARROW_TYPES
    content = numpy_helper.from_array(array).raw_data if is_packed else bytes_of(array)
    if tensor.data_location == TensorProto.EXTERNAL:
        data.write(tensor, content)
    else:
        for name in _DATA_FIELDS:
            tensor.ClearField(name)
        tensor.raw_data = bytes(content)
    tensor.dims[:] = array.shape


def _place(tensor: TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}


def _set_place(tensor: TensorProto, **fields: str | int | None) -> None:
    """An offset of None means that it has no place yet."""
    if tensor.data_location == TensorProto.EXTERNAL:
        place = _place(tensor) | {key: "" if v is None else str(v) for key, v in fields.items()}
        place.pop("checksum", None)  # It is of the whole file.
        del tensor.external_data[:]
        for key, value in place.items():
            tensor.external_data.add(key=key, value=value)


class _DataFiles:
    """Copies of a model's external data files, in which changed tensors are overwritten."""

    def __init__(self, model: onnx.ModelProto, original: Path, out: Path) -> None:
        self._folder = out.parent
        self._holders = Counter[tuple[str, str]]()
        names: dict[str, str] = {}
        for tensor in all_tensors(model):
            if tensor.data_location == TensorProto.EXTERNAL:
                location = find_location(original.parent, _place(tensor)["location"])
                if location not in names:
                    names[location] = name = _data_name(location, original, out, names)
                    (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(original.parent / location, self._folder / name)
                _set_place(tensor, location=names[location])
                self._holders[names[location], _place(tensor).get("offset", "0")] += 1

    def write(self, tensor: TensorProto, content: bytes | memoryview) -> None:
        place = _place(tensor)
        offset = place.get("offset", "0")
        is_its_own = self._holders[place["location"], offset] == 1
        with (self._folder / place["location"]).open("r+b") as file:
            if is_its_own and len(content) == byte_count(tensor):
                file.seek(int(offset))
            else:
                end = file.seek(0, 2)
                _set_place(tensor, offset=file.seek(end + -end % _ALIGNMENT), length=len(content))
            file.write(content)


def _data_name(location: str, original: Path, out: Path, taken: dict[str, str]) -> str:
    """Named after the new file, so that both models can lie in one folder."""
    if out.name == original.name:
        return location
    flat = "_".join(Path(location).parts)
    name = out.stem + flat.removeprefix(original.stem)
    if not flat.startswith(original.stem) or name == out.name:
        name = f"{out.name}.{flat}"
    while name in taken.values():
        name += "_"
    return name
