"""Parse a model file but leave its large tensors in it, so that memory doesn't follow its size."""

import mmap
from pathlib import Path

import onnx

from unonnx.codegen.frontend.tensors import byte_count
from unonnx.wire import NotProtobuf, fields

# Field numbers in onnx.proto.
_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9
_LARGE_BYTES = 2**16

# A tensor without its data, and where in the file that is.
LeftInFile = list[tuple[onnx.TensorProto, range]]


def parse_without_weights(path: Path) -> tuple[onnx.ModelProto, LeftInFile]:
    """Raises DecodeError as onnx does."""
    if path.stat().st_size > _LARGE_BYTES:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            try:
                return _parse(data)
            except NotProtobuf:
                pass  # The library has the last word on that.
    return onnx.load_model(path, format="protobuf", load_external_data=False), []


def refer_to_file(left: LeftInFile, path: Path) -> None:
    """From here on the tensors are external data, which is read on demand."""
    for tensor, place in left:
        tensor.data_location = onnx.TensorProto.EXTERNAL
        del tensor.external_data[:]
        tensor.external_data.add(key="location", value=path.name)
        tensor.external_data.add(key="offset", value=str(place.start))


def _parse(data: mmap.mmap) -> tuple[onnx.ModelProto, LeftInFile]:
    """Parsing a message piece by piece gives what parsing it whole does."""
    model, left, done = onnx.ModelProto(), LeftInFile(), 0
    for number, graph, start in fields(data, range(len(data))):
        if number == _GRAPH and isinstance(graph, range):
            model.MergeFromString(data[done:start])
            left += _parse_graph(data, graph, model.graph)
            done = graph.stop
    model.MergeFromString(data[done:])
    return model, left


def _parse_graph(data: mmap.mmap, message: range, graph: onnx.GraphProto) -> LeftInFile:
    left, done = LeftInFile(), message.start
    graph.SetInParent()
    for number, place, start in fields(data, message):
        if number == _INITIALIZER and isinstance(place, range) and len(place) > _LARGE_BYTES:
            graph.MergeFromString(data[done:start])
            tensor, done = graph.initializer.add(), place.stop
            if raw := _parse_tensor(data, place, tensor):
                left.append((tensor, raw))
    graph.MergeFromString(data[done : message.stop])
    return left


def _parse_tensor(data: mmap.mmap, message: range, tensor: onnx.TensorProto) -> range | None:
    """The place of its data, unless there is anything unusual about that."""
    found = [(raw, start) for number, raw, start in fields(data, message) if number == _RAW_DATA]
    if len(found) == 1 and isinstance(raw := found[0][0], range):
        tensor.ParseFromString(data[message.start : found[0][1]] + data[raw.stop : message.stop])
        if len(raw) == byte_count(tensor) and tensor.data_location == onnx.TensorProto.DEFAULT:
            return raw
    tensor.ParseFromString(data[message.start : message.stop])
    return None
