"""Rewrite a model so that its strings are integers, and its maps of scores are matrices."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import starmap
from typing import Any, get_args

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from unonnx.codegen.frontend.classical.operands import DOMAIN
from unonnx.codegen.frontend.classical.string_flow import CLASSIFIERS, ENCODERS, Role, StringFlow
from unonnx.codegen.frontend.ordering import node_name
from unonnx.codegen.ir.graph import Vocabulary
from unonnx.errors import Blocker, ConversionError

# Operators that never reach the importer.
REWRITTEN = {(DOMAIN, "CategoryMapper"), (DOMAIN, "ZipMap")}
_TAKE_MAPS = ("CastMap", "DictVectorizer")


@dataclass(frozen=True)
class Numbered:
    model: onnx.ModelProto
    vocabulary: Vocabulary = field(default_factory=Vocabulary)
    # For each output that was a list of maps, the key of each column.
    map_keys: dict[str, list[int | str]] = field(default_factory=dict)


def number_strings(model: onnx.ModelProto) -> Numbered:
    """The model itself if there is nothing to rewrite, and else a copy. Raises ConversionError."""
    is_classical = any(node.domain == DOMAIN for node in model.graph.node)
    ports = (*model.graph.input, *model.graph.output)
    if not is_classical and all(e.type.tensor_type.elem_type != TensorProto.STRING for e in ports):
        return Numbered(model)
    flow = StringFlow(model.graph)
    if blockers := [*flow.blockers, *_map_readers(flow.nodes)]:
        raise ConversionError(blockers)
    if not any(flow) and not any(_is(node, "ZipMap") for node in flow.nodes):
        return Numbered(model)
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return _Numbering(copy).run()


def _is(node: onnx.NodeProto, *operators: str) -> bool:
    return node.domain == DOMAIN and node.op_type in operators


def _map_readers(nodes: Iterable[onnx.NodeProto]) -> list[Blocker]:
    reason = "it takes a dictionary. Export the model without it, and pass the matrix that it makes"
    return [Blocker(reason, node_name(n), n.op_type) for n in nodes if _is(n, *_TAKE_MAPS)]


class _Numbering:
    def __init__(self, model: onnx.ModelProto) -> None:
        self._model, self._flow = model, StringFlow(model.graph)
        self._words: dict[Role, dict[bytes, int]] = {role: {} for role in get_args(Role)}
        # New nodes, by the value that each reads.
        self._after: dict[str, onnx.NodeProto] = {}

    def run(self) -> Numbered:
        graph, flow = self._model.graph, self._flow
        # The maps go first, so that their columns are in the order of the classes.
        map_keys = self._unzip()
        for tensor in graph.initializer:
            if tensor.name in flow:
                self._number_tensor(tensor.name, tensor)
        # Of the nodes, those that make strings go first, since only they bring classes.
        for node in sorted(flow.nodes, key=lambda node: not any(n in flow for n in node.output)):
            if any(name in flow for name in (*node.input, *node.output)):
                self._number_node(node)
        # Nodes that nothing reads are left out, since onnxruntime would check their types.
        graph.ClearField("node")
        for node in flow.nodes:
            graph.node.extend([node, *(self._after[n] for n in node.output if n in self._after)])
        for entry in (*graph.input, *graph.output, *graph.value_info):
            if entry.name in flow:
                entry.type.tensor_type.elem_type = TensorProto.INT64
        for opset in self._model.opset_import:
            if opset.domain == DOMAIN:  # LabelEncoder takes integers to integers from 2 on.
                opset.version = max(opset.version, 2)
        classes, categories = (_texts(self._words[role]) for role in ("classes", "categories"))
        vocabulary = Vocabulary(classes, categories, tuple(flow.inputs), tuple(flow.outputs))
        return Numbered(self._model, vocabulary, map_keys)

    def _numbers(self, value: str, words: Iterable[bytes]) -> list[int]:
        return self._add(self._flow.role(value), words)

    def _add(self, role: Role, words: Iterable[bytes]) -> list[int]:
        known = self._words[role]
        return [known.setdefault(word, len(known)) for word in words]

    def _unzip(self) -> dict[str, list[int | str]]:
        graph = self._model.graph
        keys: dict[str, list[int | str]] = {}
        for node in self._flow.nodes:
            if _is(node, "ZipMap") and node.output:
                words, numbers = (
                    _take(node, "classlabels_strings"),
                    _take(node, "classlabels_int64s"),
                )
                self._add("classes", words or ())
                keys[node.output[0]] = [*_texts(words)] if words else numbers or []
                # It gives its input as a matrix, and needs no other domain.
                node.op_type = "FeatureVectorizer"
                _put(node, "inputdimensions", [len(keys[node.output[0]])])
            elif node.op_type == "Identity" and node.input and node.input[0] in keys:
                keys.update(dict.fromkeys(node.output, keys[node.input[0]]))
        for entry in (*graph.output, *graph.value_info):
            if entry.name in keys:
                shape = [None, len(keys[entry.name])]
                entry.type.CopyFrom(helper.make_tensor_type_proto(TensorProto.FLOAT, shape))
        return {entry.name: keys[entry.name] for entry in graph.output if entry.name in keys}

    def _number_tensor(self, value: str, tensor: TensorProto) -> None:
        tensor.int64_data.extend(self._numbers(value, tensor.string_data))
        tensor.data_type = TensorProto.INT64
        tensor.ClearField("string_data")

    def _number_node(self, node: onnx.NodeProto) -> None:
        if _is(node, *CLASSIFIERS):
            self._number_classifier(node)
        elif _is(node, "OneHotEncoder"):
            _put(node, "cats_int64s", self._numbers(node.input[0], _take(node, "cats_strings", [])))
        elif _is(node, *ENCODERS):
            self._number_encoder(node)
        elif node.op_type == "Cast":
            _put(node, "to", TensorProto.INT64)
        elif node.op_type == "Constant":
            if node.attribute[0].name != "value":
                words = np.array(_take(node, node.attribute[0].name), object)
                _put(node, "value", numpy_helper.from_array(words))
            self._number_tensor(node.output[0], node.attribute[0].t)

    def _number_classifier(self, node: onnx.NodeProto) -> None:
        result, is_forest = node.output[0], node.op_type == "TreeEnsembleClassifier"
        labels = self._numbers(result, _take(node, "classlabels_strings"))
        if len(labels) <= 2 and labels != [0, 1]:
            # With so few classes, onnxruntime may give 0 or 1 in the place of an integer label.
            node.output[0], positions = f"{result} as a position", list(range(len(labels)))
            codes = {"keys_int64s": positions, "values_int64s": labels, "default_int64": labels[0]}
            encoder = helper.make_node(
                "LabelEncoder", node.output[:1], [result], f"{node_name(node)} labels", None, DOMAIN
            )
            encoder.attribute.extend(starmap(helper.make_attribute, codes.items()))
            self._after[node.output[0]], labels = encoder, positions
        _put(node, "classlabels_int64s" if is_forest else "classlabels_ints", labels)

    def _number_encoder(self, node: onnx.NodeProto) -> None:
        source, result = node.input[0], node.output[0]
        default = _take(node, "default_string", b"_Unused")
        if words := _take(node, "cats_strings") or _take(node, "classes_strings"):
            # The older encoders work both ways, and of equal keys the last one counts.
            numbers = _take(node, "cats_int64s") or range(len(words))
            sides = (words, numbers) if source in self._flow else (numbers, words)
            table: dict[Any, Any] = dict(zip(*sides, strict=False))
            node.op_type = "LabelEncoder"
            for side, value, items in (("keys", source, table), ("values", result, table.values())):
                _put(node, f"{side}_{'strings' if value in self._flow else 'int64s'}", [*items])
        if source in self._flow:
            keys = _take(node, "keys_strings") or _strings_of(_take(node, "keys_tensor"))
            _put(node, "keys_int64s", self._numbers(source, keys))
        if result in self._flow:
            values = _take(node, "values_strings") or _strings_of(_take(node, "values_tensor"))
            defaults = _strings_of(_take(node, "default_tensor")) or [default]
            _put(node, "values_int64s", self._numbers(result, values))
            _put(node, "default_int64", self._numbers(result, defaults)[0])


def _texts(words: Iterable[bytes]) -> tuple[str, ...]:
    return tuple(word.decode(errors="backslashreplace") for word in words)


def _strings_of(tensor: TensorProto | None) -> list[bytes]:
    return list(tensor.string_data) if tensor else []


def _take(node: onnx.NodeProto, name: str, default: Any = None) -> Any:
    """Remove an attribute, and return its value."""
    for at, attribute in enumerate(node.attribute):
        if attribute.name == name:
            value = helper.get_attribute_value(attribute)
            del node.attribute[at]
            return value
    return default


def _put(node: onnx.NodeProto, name: str, value: Any) -> None:
    _take(node, name)
    kind = onnx.AttributeProto.INTS if value == [] else None
    node.attribute.append(helper.make_attribute(name, value, attr_type=kind))
