"""Read an ONNX file, or say what it is instead."""

import shutil
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from unonnx.codegen.frontend.mending import mend_locations, mend_text
from unonnx.codegen.frontend.parsing import LeftInFile, parse_without_weights, refer_to_file
from unonnx.codegen.frontend.stored import all_tensors, number_namesakes, stored_tensors
from unonnx.codegen.frontend.tensors import NARROW_TYPES, allow_widening, external_data_faults
from unonnx.errors import refusal
from unonnx.locations import LFS_POINTER

OLDEST_OPSET = 7
DEFAULT_DOMAINS = ("", "ai.onnx")

# What a file is, by the bytes at an offset.
_SIGNATURES = [
    (0, LFS_POINTER, "a Git LFS pointer; fetch the model with `git lfs pull`"),
    (0, b"PK\x03\x04", "a zip archive, such as a PyTorch checkpoint; export or unpack it first"),
    (0, b"\x80\x02", "a pickle, such as a PyTorch checkpoint; export it to ONNX first"),
    (0, b"\x80\x04", "a pickle, such as a PyTorch checkpoint; export it to ONNX first"),
    (0, b"\x1f\x8b", "a gzip archive; unpack it first"),
    (0, b"\x89HDF", "an HDF5 file, such as a Keras model; export it to ONNX first"),
    (0, b"GGUF", "a GGUF file"),
    (0, b"\x93NUMPY", "a NumPy array"),
    (4, b"TFL3", "a TensorFlow Lite model; convert it to ONNX first"),
    (8, b'{"', "a safetensors file, which holds weights but no graph"),
]
_FOR_ONE_PROCESSOR = (
    "onnxruntime saved this file for one kind of processor: its com.microsoft.nchwc nodes hold "
    "weights in blocks whose size the file doesn't give. Use the model that it was made from, or "
    "save a portable one from that with SessionOptions.graph_optimization_level = "
    "GraphOptimizationLevel.ORT_ENABLE_EXTENDED."
)
_UPGRADE_ERRORS = (
    RuntimeError,
    ValueError,
    IndexError,
    onnx.checker.ValidationError,
    onnx.shape_inference.InferenceError,
    onnx.version_converter.ConvertError,
)
# Operators that take only the values of a tensor, whatever its type, and ones that pass it on.
_TAKE_VALUES = ("Cast", "DequantizeLinear", "GatherBlockQuantized")
_PASS_ON = ("Gather", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")


def load_model(path: Path) -> onnx.ModelProto:
    """The model in the form that the importer takes."""
    model = read_model(path, leave_weights=True)
    if any(node.domain == "com.microsoft.nchwc" for node in model_nodes(model)):
        raise refusal(_FOR_ONE_PROCESSOR)
    opset, newest = opsets_of(model).get("", OLDEST_OPSET), onnx.defs.onnx_opset_version()
    if opset > newest:
        raise refusal(f"The model uses opset {opset}; the newest that is known is {newest}.")
    if opset < OLDEST_OPSET and any(_has_changed(node, opset) for node in model_nodes(model)):
        model = _upgraded(read_model(path), opset)  # The upgrade reads tensors.
    _widen_narrow_tensors(model)
    number_namesakes(model)
    return model


def read_model(path: Path, leave_weights: bool = False) -> onnx.ModelProto:
    """The model as it is but for its spelling, with its external data checked but left on disk."""
    model, left = _parse(path, leave_weights)
    _mend(model, path.parent)
    if faults := external_data_faults(all_tensors(model), path):
        raise refusal(*faults)
    refer_to_file(left, path)
    return model


def mended_file(path: Path, folder: Path) -> Path:
    """A file that other libraries read as `read_model` reads this one: itself, or a copy."""
    if not _mend(_parse(path, leave_weights=True)[0], path.parent):
        return path
    return save_copy(read_model(path), path, folder)


def save_copy(model: onnx.ModelProto, source: Path, folder: Path) -> Path:
    """Write a model that was read from `source` into a folder, with the external data it lacks."""
    external = (t for t in all_tensors(model) if t.data_location == onnx.TensorProto.EXTERNAL)
    # Copies, since onnx refuses links as external data.
    for location in {e.value for t in external for e in t.external_data if e.key == "location"}:
        if not (folder / location).exists():
            (folder / location).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source.parent / location, folder / location)
    (folder / source.name).write_bytes(model.SerializeToString())
    return folder / source.name


def _mend(model: onnx.ModelProto, folder: Path) -> bool:
    # Locations first, since their bytes tell which file is meant.
    return mend_locations(all_tensors(model), folder) | mend_text(model)


def _parse(path: Path, leave_weights: bool) -> tuple[onnx.ModelProto, LeftInFile]:
    left = LeftInFile()
    try:
        # Protobuf's strings can't hold a file name that isn't Unicode.
        if leave_weights and path.name.isprintable():
            model, left = parse_without_weights(path)
        else:
            model = onnx.load_model(path, format="protobuf", load_external_data=False)
    except OSError as error:
        raise refusal(f"The model file can't be read: {error.strerror}.") from error
    except DecodeError as error:
        raise refusal(_what_it_is(path)) from error
    if not model.HasField("graph") or not model.opset_import:
        raise refusal(_what_it_is(path))
    if not model.graph.output:
        raise refusal("The model's graph has no outputs.")
    return model, left


def _what_it_is(path: Path) -> str:
    with path.open("rb") as file:
        head = file.read(512)
    if not head:
        return "The model file is empty."
    for offset, signature, description in _SIGNATURES:
        if head.startswith(signature, offset):
            return f"The file is not an ONNX model: it is {description}."
    text = head.lstrip(b"\xef\xbb\xbf \t\r\n").lower()
    if text.startswith((b"<!doctype html", b"<html")):
        return "The file is not an ONNX model: it is an HTML page; download the raw file instead."
    if head[0] == 8:  # Writers put the IR version first.
        return "The file starts like an ONNX model but is cut short or damaged; copy it again."
    if all(byte >= 32 or byte in b"\t\r\n" for byte in head):
        return "The file is not an ONNX model: it is text, and a model is binary protobuf."
    return "The file is not an ONNX model: it can't be read as ONNX protobuf."


def opsets_of(owner: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {domain_of(entry.domain): entry.version for entry in owner.opset_import}


def domain_of(name: str) -> str:
    return "" if name in DEFAULT_DOMAINS else name


def _has_changed(node: onnx.NodeProto, opset: int) -> bool:
    """Whether it has a form that no translation knows. onnxruntime runs none of those."""
    name = node.op_type
    if domain_of(node.domain) or name == "Reshape" or not onnx.defs.has(name, OLDEST_OPSET):
        return False
    return onnx.defs.get_schema(name, OLDEST_OPSET).since_version > opset


def _upgraded(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    try:
        return onnx.version_converter.convert_version(model, OLDEST_OPSET)
    except _UPGRADE_ERRORS as error:
        cause = str(error).rpartition("failed: ")[2]
        raise refusal(f"The model uses opset {opset} and can't be upgraded: {cause}") from error


def _widen_narrow_tensors(model: onnx.ModelProto) -> None:
    """A stored int4 or float8 tensor is read as a wider type if nothing could tell."""
    nodes = list(model_nodes(model))
    graphs = [model.graph, *(graph for node in nodes for graph in subgraphs(node))]
    results = {entry.name for graph in graphs for entry in graph.output}
    results |= {name for function in model.functions for name in function.output}
    local = {(function.domain, function.name) for function in model.functions}
    readers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
    for node in nodes:
        for name in node.input:
            readers[name].append(node)

    def type_shows(start: str) -> bool:
        pending, seen = [start], set()
        while pending:
            seen.add(name := pending.pop())
            for node in readers[name]:
                is_known = node.op_type in (*_TAKE_VALUES, *_PASS_ON)
                if not is_known or (node.domain, node.op_type) in local:
                    return True
                pending += set(node.output) - seen if node.op_type in _PASS_ON else ()
        return bool(seen & results)

    for name, tensor in stored_tensors(model):
        if isinstance(tensor, onnx.SparseTensorProto):
            continue
        if tensor.data_type in NARROW_TYPES and not type_shows(name):
            allow_widening(tensor)


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g


def all_nodes(owner: onnx.GraphProto | onnx.FunctionProto) -> Iterator[onnx.NodeProto]:
    for node in owner.node:
        yield node
        for graph in subgraphs(node):
            yield from all_nodes(graph)


def model_nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    yield from all_nodes(model.graph)
    for function in model.functions:
        yield from all_nodes(function)
