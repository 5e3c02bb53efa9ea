"""Find a model's external data files, without onnx and without reading its weights."""

import mmap
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from unonnx.errors import refusal
from unonnx.locations import find_location, location_fault
from unonnx.wire import NotProtobuf, fields

# From onnx.proto: in each message, the numbers of the fields that can lead to a tensor.
_LEADS_TO = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
}
_EXTERNAL_DATA, _DATA_LOCATION, _EXTERNAL = 13, 14, 1
_KEY, _VALUE = 1, 2

_LONGEST_TEXT = 4096


def external_data_files(model: Path) -> dict[str, Path]:
    """Each file by its path from the model's folder, which all are in or below."""
    files, faults = {}, []
    for location in sorted({find_location(model.parent, name) for name in locations_in(model)}):
        name = PurePosixPath(location)
        if fault := location_fault(model, location):
            faults.append(f"{location[:100]!r} {fault}")
        elif ".." in name.parts:
            faults.append(f"{location!r} has `..` in its name, which a server refuses")
        elif str(name) != model.name:
            files[str(name)] = (model.parent / name).resolve()
    if faults:
        raise refusal(*(f"The external data file {fault}." for fault in faults))
    return files


def locations_in(model: Path) -> set[bytes]:
    """As they are written. None for a file that is no model: whoever reads it says what it is."""
    if model.stat().st_size == 0:
        return set()
    with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        try:
            return {name for tensor in _tensors(data) for name in _location_of(data, tensor)}
        except NotProtobuf:
            return set()


def _tensors(data: mmap.mmap) -> Iterator[range]:
    pending = [("model", range(len(data)))]
    while pending:
        kind, message = pending.pop()
        if kind == "tensor":
            yield message
            continue
        for number, value, _ in fields(data, message):
            if isinstance(value, range) and number in _LEADS_TO[kind]:
                pending.append((_LEADS_TO[kind][number], value))


def _location_of(data: mmap.mmap, tensor: range) -> list[bytes]:
    """Empty for a tensor that is stored in the model itself."""
    is_external, location = False, b""
    for number, value, _ in fields(data, tensor):
        if number == _DATA_LOCATION:
            is_external = value == _EXTERNAL
        elif number == _EXTERNAL_DATA and isinstance(value, range):
            entry = {
                field: data[text.start : min(text.stop, text.start + _LONGEST_TEXT)]
                for field, text, _ in fields(data, value)
                if isinstance(text, range)
            }
            if entry.get(_KEY) == b"location":
                location = entry.get(_VALUE, b"")
    return [location] if is_external else []
