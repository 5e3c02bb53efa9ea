"""What the original model takes and gives, read without the compiler's help."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from google.protobuf.message import DecodeError
from onnx_ir.passes.common import InlinePass

from unonnx.errors import Blocker, ConversionError
from unonnx.validation.classical.columns import DOMAIN, feature_count
from unonnx.validation.classical.features import Pipeline
from unonnx.validation.errors import NotRun
from unonnx.validation.risks import Risks, find_risks
from unonnx.validation.tensors import SUPPORTED_DTYPES, Tensors, item_name, items_of
from unonnx.validation.unordered import Unordered, find_unordered
from unonnx.validation.usage import Usage, find_usage

RANDOM_OPERATORS = frozenset(
    {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike"}
    | {"RandomUniform", "RandomUniformLike"}
)

Axis = int | str | None
"""A fixed size, the name of a dynamic axis, or None for a dynamic axis without a name."""


@dataclass(frozen=True)
class Input:
    name: str
    dtype: np.dtype[Any]
    axes: tuple[Axis, ...] | None
    """None when the model doesn't declare a rank."""
    usage: Usage
    words: tuple[str, ...] = ()
    """The strings that it gives the positions of, if it is one of strings in the file."""
    is_sequence: bool = False
    is_optional: bool = False
    length: int = 0
    """How many tensors are generated for a sequence."""

    def __str__(self) -> str:
        axes = ("?" if axis is None else str(axis) for axis in self.axes or ())
        kind = "optional " * self.is_optional + "sequence of " * self.is_sequence + self.dtype.name
        return f"{self.name!r} {kind}[{'...' if self.axes is None else ', '.join(axes)}]"

    def tensors(self, length: int) -> list["Input"]:
        """Itself, or the items of a sequence of this length."""
        if not self.is_sequence:
            return [self]
        names = (item_name(self.name, at) for at in range(length))
        return [replace(self, name=name, is_sequence=False, is_optional=False) for name in names]

    def tensors_in(self, given: Tensors) -> list["Input"]:
        is_left_out = self.is_optional and not self.is_sequence and self.name not in given
        return [] if is_left_out else self.tensors(len(items_of(self.name, given)))


@dataclass(frozen=True)
class Declared:
    """The size that the file gives for a value that it computes."""

    axes: tuple[Axis, ...]
    itemsize: int
    is_output: bool


@dataclass(frozen=True)
class Signature:
    ports: list[Input]
    """The inputs as the model takes them."""
    inputs: list[Input]
    """The tensors that a set has for them."""
    outputs: list[str]
    is_random: bool
    risks: Risks
    unordered: list[Unordered]
    declared: list[Declared]
    pipeline: Pipeline | None = None
    """Of a classical model."""
    classes: tuple[str, ...] = ()
    """The strings that its outputs give the positions of, where the file has strings."""

    def with_ports(self, ports: Iterable[Input]) -> "Signature":
        listed = list(ports)
        return replace(self, ports=listed, inputs=[x for p in listed for x in p.tensors(p.length)])

    def fitted(self, given: Tensors) -> "Signature":
        """With the lengths that sequences have in a set, and without its empty optionals."""
        return replace(self, inputs=[x for port in self.ports for x in port.tensors_in(given)])

    @property
    def has_grouped_cache(self) -> bool:
        return any(input.usage.head_size for input in self.inputs)

    @property
    def axis_names(self) -> list[str]:
        axes = (axis for input in self.ports for axis in input.axes or ())
        return list(dict.fromkeys(axis for axis in axes if isinstance(axis, str)))


def read_signature(path: Path) -> Signature:
    try:
        model = ir.load(path, format="protobuf")
    except DecodeError:
        model = None
    if model is None or not model.graph.outputs:
        raise ConversionError([Blocker(f"{path.name} is not an ONNX model, or it is cut short.")])
    if model.functions:
        # Inlining only lets find_usage see further, so a model that resists it is still usable.
        with suppress(ValueError, ir.passes.PassError):
            InlinePass()(model)
    graph = model.graph
    ports = [_input(value) for value in graph.inputs if value.name not in graph.initializers]
    for value in graph.outputs:
        if value.type is not None:
            _dtype(value)
    return Signature(
        ports=ports,
        inputs=[port for port in ports if not port.is_sequence],
        outputs=[value.name or "" for value in graph.outputs],
        is_random=any(map(_may_draw, graph.all_nodes())),
        risks=find_risks(graph),
        unordered=find_unordered(graph),
        pipeline=Pipeline(graph) if any(node.domain == DOMAIN for node in graph) else None,
        declared=[
            Declared(axes, value.dtype.numpy().itemsize, value.is_graph_output())
            for node in graph
            for value in node.outputs
            if (axes := _axes(value)) and value.dtype
        ],
    )


def _may_draw(node: ir.Node) -> bool:
    if node.op_type == "Dropout" and len(node.inputs) > 2 and (training := node.inputs[2]):
        fixed = ir.convenience.get_const_tensor(training)
        return fixed is None or isinstance(fixed, ir.ExternalTensor) or bool(fixed.numpy().any())
    return node.op_type in RANDOM_OPERATORS


def _input(value: ir.Value) -> Input:
    _, is_sequence, is_optional = _unwrapped(value)
    plain = Input(value.name or "", _dtype(value), _input_axes(value), find_usage(value))
    return replace(plain, is_sequence=is_sequence, is_optional=is_optional)


def _unwrapped(value: ir.Value) -> tuple[object, bool, bool]:
    """The type of its tensors, and whether they come in a sequence, and in an optional."""
    held = value.type.elem_type if isinstance(value.type, ir.OptionalType) else value.type
    tensor = held.elem_type if isinstance(held, ir.SequenceType) else held
    return tensor, tensor is not held, held is not value.type


def _dtype(value: ir.Value) -> np.dtype[Any]:
    tensor = _unwrapped(value)[0]
    if isinstance(tensor, ir.TensorType) and tensor.dtype != ir.DataType.UNDEFINED:
        dtype = tensor.dtype.numpy()
        if dtype in SUPPORTED_DTYPES:
            return dtype
    reason = f"{value.name!r} has the type {value.type}, which validation can't handle."
    raise NotRun(reason, "check_yourself")


def _input_axes(value: ir.Value) -> tuple[Axis, ...] | None:
    axes = _axes(value)
    return (axes[0], feature_count(value)) if axes and axes[1:] == (None,) else axes


def _axes(value: ir.Value) -> tuple[Axis, ...] | None:
    return None if value.shape is None else tuple(map(_axis, value.shape))


def _axis(dim: int | ir.SymbolicDim) -> Axis:
    # Exporters also spell an unnamed axis as -1 or "?".
    if isinstance(dim, int):
        return dim if dim >= 0 else None
    return None if dim.value in ("", "?") else dim.value
