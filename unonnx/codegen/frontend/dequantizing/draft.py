"""The float graph being written. Quantised nodes stay in it until nothing reads them."""

import hashlib
import re
from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from unonnx.codegen.frontend.dequantizing.codings import Coding, Trace, reshaped
from unonnx.codegen.frontend.loading import all_nodes, opsets_of, subgraphs
from unonnx.codegen.frontend.tensors import read_array
from unonnx.codegen.ir.builder import FOLD_LIMIT
from unonnx.codegen.ir.derivation import READ
from unonnx.codegen.ir.dtypes import Array

# What quantisers add to the names of tensors and nodes.
_SUFFIX = re.compile(r"(_quantized|_quant|(_DQ)?_[Qq][248]|_matmul_Q[248])$")
# How onnxruntime marks the weight of a Gemm that it has made a MatMul.
_TRANSPOSED = "_Transposed"
_ALIGNMENT = 4096


class Unknown(Exception):
    """The graph computes a tensor that would have to be stored. Its node stays as it is."""


def attributes(node: NodeProto) -> dict[str, Any]:
    return {entry.name: helper.get_attribute_value(entry) for entry in node.attribute}


def _graphs(graph: GraphProto) -> list[GraphProto]:
    return [graph, *(inner for node in all_nodes(graph) for inner in subgraphs(node))]


def _defined(graph: GraphProto) -> set[str]:
    names = {entry.name for inner in _graphs(graph) for entry in inner.input}
    names |= {tensor.name for inner in _graphs(graph) for tensor in inner.initializer}
    return names | {name for node in all_nodes(graph) for name in node.output}


def _plain(name: str) -> str:
    """A name as it was before quantising."""
    return re.sub(r"\bqweight$", "weight", _SUFFIX.sub("", name))


def _moved(array: Array, trace: Trace) -> Array:
    if trace["op"] == READ:
        return array
    array = _moved(array, trace["of"][0])
    return array.transpose(trace["perm"]) if "perm" in trace else array.reshape(trace["shape"])


class Draft:
    def __init__(self, model: onnx.ModelProto, folder: Path, data: BinaryIO) -> None:
        """`folder` has the model's external data. Large new tensors go into the file `data`."""
        self._model, self._folder, self._data = model, folder, data
        self._taken, self._serials = _defined(model.graph), count()
        # For each new tensor, the name that it gets if that is free in the end.
        self._wishes: dict[str, str] = {}
        self._written: dict[tuple[object, ...], str] = {}
        self._nodes: list[NodeProto] = []
        self._stored = ChainMap[str, TensorProto]()
        self.makers = ChainMap[str, NodeProto]()
        # The float tensors that were made so far, by what they were made of.
        self.known = ChainMap[tuple[object, ...], str]()
        # For each new tensor, what it was made of.
        self.codings: dict[str, list[Coding]] = {}
        self.opset = opsets_of(model).get("", 0)

    @contextmanager
    def rewriting(self, graph: GraphProto) -> Iterator[None]:
        """The nodes that are added inside take the place of the graph's."""
        outer = self._nodes, self._stored, self.makers, self.known
        self._nodes, self.known = [], self.known.new_child()
        self._stored = self._stored.new_child({t.name: t for t in graph.initializer})
        self.makers = self.makers.new_child()
        yield
        graph.ClearField("node")
        graph.node.extend(self._nodes)
        self._nodes, self._stored, self.makers, self.known = outer

    def keep(self, node: NodeProto) -> None:
        self._nodes.append(node)
        self.makers.update(dict.fromkeys(filter(None, node.output), node))

    def add(
        self, op: str, inputs: Sequence[str], like: NodeProto, output: str = "", **more: Any
    ) -> str:
        """A node in the module of `like`. Returns the name of its result."""
        output = output or self.fresh(like.output[0])
        node = helper.make_node(op, inputs, [output], _plain(like.name), **more)
        node.metadata_props.extend(like.metadata_props)
        self.keep(node)
        return output

    def fresh(self, like: str) -> str:
        names = (f"{_plain(like)}_float_{serial}" for serial in self._serials)
        name = next(name for name in names if name not in self._taken)
        self._wishes[name] = _plain(like)
        return name

    def store(self, array: Array, like: str, coding: Coding | None = None) -> str:
        if array.ndim == 2 and _plain(like).endswith(_TRANSPOSED):
            coding = coding and replace(coding, is_transposed=not coding.is_transposed)
            weight = self.store(array.T, _plain(like).removesuffix(_TRANSPOSED), coding)
            return self.add("Transpose", [weight], NodeProto(output=[like]))
        # The branches of a merged decoder each ask for the same weight.
        key = like, array.shape, array.dtype.name, hashlib.sha256(array.tobytes()).digest()
        if key not in self._written:
            self._written[key] = self._write(array, self.fresh(like))
        if coding and coding not in self.codings.setdefault(self._written[key], []):
            self.codings[self._written[key]].append(coding)
        return self._written[key]

    def _write(self, array: Array, name: str) -> str:
        if array.size <= FOLD_LIMIT:
            tensor = self._stored.maps[-1][name] = numpy_helper.from_array(array, name)
        else:
            kind = helper.np_dtype_to_tensor_dtype(array.dtype)
            tensor = TensorProto(name=name, data_type=kind, dims=array.shape)
            tensor.data_location = TensorProto.EXTERNAL
            self._data.write(bytes(-self._data.tell() % _ALIGNMENT))
            place = {"location": Path(self._data.name).name, "offset": self._data.tell()}
            for key, value in (place | {"length": array.nbytes}).items():
                tensor.external_data.add(key=key, value=str(value))
            self._data.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        self._model.graph.initializer.append(tensor)
        return name

    def array(self, name: str) -> Array:
        """A stored tensor, also after the steps that quantisers put behind one."""
        tensor, trace = self._traced(name)
        return _moved(read_array(tensor, self._folder), trace)

    def optional_array(self, name: str) -> Array | None:
        return self.array(name) if name else None

    def trace(self, name: str) -> Trace:
        return self._traced(name)[1]

    def coding(self, codes: str, scale: str, zero_point: str, axis: int, block_size: int) -> Coding:
        zero = self.trace(zero_point) if zero_point else None
        return Coding(self.trace(codes), self.trace(scale), zero, axis, block_size)

    def _traced(self, name: str) -> tuple[TensorProto, Trace]:
        node = self.makers.get(name) or NodeProto()
        given = attributes(node)
        if name in self._stored or (node.op_type == "Constant" and "value" in given):
            tensor = self._stored[name] if name in self._stored else given["value"]
            dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type).name
            return tensor, {"op": READ, "name": name, "dtype": dtype, "shape": list(tensor.dims)}
        if node.op_type not in ("Identity", "Transpose", "Reshape"):
            raise Unknown
        tensor, trace = self._traced(node.input[0])
        # Elements of no size give the shape without reading the tensor.
        empty = _moved(np.empty(tensor.dims, []), trace)
        if node.op_type == "Transpose":
            perm = given.get("perm", list(range(empty.ndim))[::-1])
            return tensor, {"op": "transpose", "perm": perm, "of": [trace]}
        if node.op_type == "Reshape":
            if 0 in (shape := self.array(node.input[1])):
                raise Unknown
            return tensor, reshaped(trace, empty.reshape(shape).shape)
        return tensor, trace

    def finish(self) -> None:
        """Drop what nothing reads, and give new tensors the names that have become free."""
        root = self._model.graph
        _prune(root)
        taken, names = _defined(root), dict[str, str]()
        for name, wish in self._wishes.items():
            if name in taken and wish not in taken:
                taken.add(names.setdefault(name, wish))
        self.codings = {names.get(n, n): each for n, each in self.codings.items() if n in taken}
        for graph in _graphs(root):
            for tensor in graph.initializer:
                tensor.name = names.get(tensor.name, tensor.name)
            seen: set[str] = set()
            for at, node in enumerate(graph.node):
                node.input[:] = [names.get(name, name) for name in node.input]
                node.output[:] = [names.get(name, name) for name in node.output]
                if node.name and node.name in seen:  # onnxruntime refuses that.
                    node.name += f"_{at}"
                seen.add(node.name)


def _prune(graph: GraphProto) -> set[str]:
    """Returns the names that the graph still reads."""
    needed = {entry.name for entry in graph.output}
    for at in reversed(range(len(graph.node))):
        node = graph.node[at]
        if needed.isdisjoint(filter(None, node.output)):
            del graph.node[at]
        else:
            needed.update(node.input, *map(_prune, subgraphs(node)))
    unread = {tensor.name for tensor in graph.initializer} - needed
    made = {name for node in graph.node for name in node.output}
    stale = {entry.name for entry in graph.value_info} - made
    for entries, gone in (
        (graph.initializer, unread),
        (graph.input, unread),
        (graph.value_info, stale),
    ):
        for at in reversed(range(len(entries))):
            if entries[at].name in gone:
                del entries[at]
    return needed
