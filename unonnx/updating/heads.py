"""A head with another number of classes, which may change the outputs' shapes and nothing else."""

from collections.abc import Collection
from pathlib import Path

import onnx

from unonnx.codegen.frontend.loading import all_nodes, load_model, model_nodes, subgraphs
from unonnx.codegen.frontend.model import import_model
from unonnx.codegen.ir.graph import Value
from unonnx.errors import ConversionError, UsageError
from unonnx.options import Options
from unonnx.updating.tensors import FileTensors

# Their results' sizes are given by a constant, and not by their operand.
_SIZING = ("Reshape", "Split", "Slice", "Expand")


def forget_shapes(model: onnx.ModelProto, resized: Collection[str]) -> None:
    """Drop the recorded shapes that the resized tensors have a part in."""
    reached = _reached(model, resized)
    inner = [graph for node in model_nodes(model) for graph in subgraphs(node)]
    for graph in (model.graph, *inner):
        kept = [entry for entry in graph.value_info if entry.name not in reached]
        del graph.value_info[:]
        graph.value_info.extend(kept)
        sizes = {tensor.name: tensor.dims for tensor in graph.initializer}
        for entry in graph.input:
            if entry.name in resized and entry.name in sizes:
                _set_sizes(entry, dict(enumerate(sizes[entry.name])))
    for entry in (entry for graph in inner for entry in graph.output if entry.name in reached):
        for axis in entry.type.tensor_type.shape.dim:
            axis.Clear()


def settle_outputs(file: FileTensors, out: Path, options: Options) -> None:
    """Give the written file's outputs their new sizes. Raises UsageError if it can't have any."""
    resized = resized_tensors(file)
    swaps = {
        pair
        for address, entry in file.changed.items()
        for pair in zip(file.original(address).shape, entry.shape, strict=True)
        if pair[0] != pair[1]
    }
    try:
        before, after = (_outputs(path, options) for path in (file.path, out))
    except ConversionError as error:
        raise UsageError(f"The file fixes the size of {_listed(resized)}. {error}") from None
    model = onnx.load_model(out, format="protobuf", load_external_data=False)
    for entry, old, new in zip(model.graph.output, before, after, strict=True):
        pairs = list(zip(old.shape, new.shape, strict=False))
        changed = {at: pair for at, pair in enumerate(pairs) if str(pair[0]) != str(pair[1])}
        if old.rank != new.rank or not swaps.issuperset(changed.values()):
            raise _fixed(file.model, resized)
        _set_sizes(entry, {at: n for at, (_, n) in changed.items() if isinstance(n, int)})
    if all(str(old.shape) == str(new.shape) for old, new in zip(before, after, strict=True)):
        _refuse_cuts(file.model, resized)
    out.write_bytes(model.SerializeToString())


def resized_tensors(file: FileTensors) -> list[str]:
    changed = file.changed.items()
    return [at.name for at, entry in changed if entry.shape != file.original(at).shape]


def _outputs(path: Path, options: Options) -> list[Value]:
    return import_model(load_model(path), path.parent, options).body.outputs


def _set_sizes(entry: onnx.ValueInfoProto, sizes: dict[int, int]) -> None:
    for at, axis in enumerate(entry.type.tensor_type.shape.dim):
        if at in sizes and axis.HasField("dim_value"):
            axis.dim_value = sizes[at]


def _reached(model: onnx.ModelProto, start: Collection[str]) -> set[str]:
    reached, count = set(start), 0
    while count < len(reached):  # A file's nodes need not be in running order.
        count = len(reached)
        for node in all_nodes(model.graph):
            results = (entry.name for graph in subgraphs(node) for entry in graph.output)
            if not reached.isdisjoint([*node.input, *results]):
                reached.update(filter(None, node.output))
    return reached


def _sizing_node(model: onnx.ModelProto, resized: Collection[str]) -> onnx.NodeProto | None:
    reached = _reached(model, resized)
    nodes = (node for node in all_nodes(model.graph) if node.op_type in _SIZING)
    return next((node for node in nodes if node.input[0] in reached), None)


def _refuse_cuts(model: onnx.ModelProto, resized: Collection[str]) -> None:
    """No output shows the new size. That is right after an ArgMax, but not after a slice."""
    if _sizing_node(model, resized):
        raise _fixed(model, resized)


def _fixed(model: onnx.ModelProto, resized: Collection[str]) -> UsageError:
    node = _sizing_node(model, resized)
    culprit = f"{node.op_type} (node {node.name or node.output[0]!r})" if node else "The file"
    return UsageError(f"{culprit} fixes the size of {_listed(resized)}.")


def _listed(names: Collection[str]) -> str:
    return " and ".join(map(repr, list(names)[:2]))
