"""The types of a graph's inputs, as the file declares them or as their use shows."""

import copy
import math
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import NamedTuple

import onnx

from unonnx.codegen.frontend.tensors import dtype_of
from unonnx.codegen.ir import dims
from unonnx.codegen.ir.graph import Port, Unsupported, Value
from unonnx.errors import UsageError
from unonnx.options import Axis

# What exporters write for an axis that they know nothing about.
_NO_NAME = re.compile(r"\?|-1|None|unk|N/A|")
_RANKS = range(7)
# Each guess costs a walk over the graph.
_MOST_INPUTS = 16
_MOST_COMBINATIONS = len(_RANKS) ** 3


class Containers(NamedTuple):
    """A declared type: its tensors', and what they come in."""

    tensor: onnx.TypeProto.Tensor
    is_sequence: bool
    is_optional: bool


def containers_of(declared: onnx.TypeProto) -> Containers:
    if is_optional := declared.HasField("optional_type"):
        declared = declared.optional_type.elem_type
    if is_sequence := declared.HasField("sequence_type"):
        declared = declared.sequence_type.elem_type
    return Containers(declared.tensor_type, is_sequence, is_optional)


def declared_inputs(
    graph: onnx.GraphProto, shapes: Mapping[str, Sequence[Axis]] | None = None
) -> dict[str, onnx.TypeProto]:
    """The inputs that have no initializer. `shapes` fill in what the file leaves open."""
    stored = {t.name for t in (*graph.initializer, *(s.values for s in graph.sparse_initializer))}
    inputs = {entry.name: entry.type for entry in graph.input if entry.name not in stored}
    for name, shape in (shapes or {}).items():
        if name not in inputs:
            known = ", ".join(map(repr, inputs)) or "none"
            raise UsageError(f"A shape is given for {name!r}, but the model's inputs are {known}.")
        inputs[name] = _with_shape(name, inputs[name], shape)
    return inputs


def _with_shape(name: str, declared: onnx.TypeProto, shape: Sequence[Axis]) -> onnx.TypeProto:
    result = copy.deepcopy(declared)
    tensor = containers_of(result).tensor
    if not tensor.HasField("shape"):
        tensor.shape.SetInParent()
        tensor.shape.dim.extend(onnx.TensorShapeProto.Dimension() for _ in shape)
    own = [a.dim_value if _is_fixed(a) else a.dim_param or "?" for a in tensor.shape.dim]
    pairs = list(zip(own, shape, strict=False))
    if len(own) != len(shape) or any(isinstance(a, int) and b not in (a, None) for a, b in pairs):
        given = ["?" if size is None else size for size in shape]
        raise UsageError(f"The shape {given} is given for {name!r}, which the file has as {own}.")
    for axis, size in zip(tensor.shape.dim, shape, strict=True):
        if isinstance(size, int):
            axis.dim_value = size
        elif size:
            axis.dim_param = size
    return result


def _is_fixed(axis: onnx.TensorShapeProto.Dimension) -> bool:
    return axis.HasField("dim_value") and axis.dim_value >= 0


def declared_rank(declared: onnx.TypeProto) -> int | None:
    tensor = containers_of(declared).tensor
    return len(tensor.shape.dim) if tensor.HasField("shape") else None


def declared_value(name: str, declared: onnx.TypeProto, rank: int | None = None) -> Value:
    """`rank` is for when the file gives none."""
    tensor, is_sequence, is_optional = containers_of(declared)
    if not tensor.ByteSize():
        raise Unsupported("it is no tensor, nor a sequence or an optional of tensors")
    dtype, is_list = dtype_of(tensor.elem_type), is_sequence or is_optional
    # The sizes of a list's items are known only once one is taken out.
    new_size = dims.unknown_size if is_list else dims.axis_size
    if tensor.HasField("shape"):
        shape = tuple(
            axis.dim_value
            if _is_fixed(axis)
            else new_size("" if _NO_NAME.fullmatch(axis.dim_param) else axis.dim_param)
            for axis in tensor.shape.dim
        )
    elif rank is not None:
        shape = tuple(new_size() for _ in range(rank))
    else:
        raise Unsupported(
            "the file doesn't give its rank, and its use doesn't settle it; "
            "give it as in --shape NAME=1,3,224,224, or give an example with --inputs"
        )
    value = Value(dtype, shape, name=name, is_list=is_list)
    if is_optional:
        value.optional = "list" if is_sequence else "tensor"
    return value


def port_of(name: str, declared: onnx.TypeProto, value: Value) -> Port:
    axes = containers_of(declared).tensor.shape.dim
    return Port.of(name, value, [axis.dim_param for axis in axes])


def settle_ranks(names: Sequence[str], fits: Callable[[dict[str, int]], bool]) -> dict[str, int]:
    """The ranks of those inputs for which just one will do.

    `fits` says whether the graph holds with some ranks, leaving aside the nodes that need others.
    """
    options = {name: list(_RANKS) for name in names[:_MOST_INPUTS]}
    settled: dict[str, int] = {}
    while True:
        before = len(settled)
        for name in list(options):
            options[name] = [rank for rank in options[name] if fits(settled | {name: rank})]
            if len(options[name]) == 1:
                settled[name] = options.pop(name)[0]
        if len(settled) == before:
            break
    # Inputs that meet in one node can only be tried together.
    if len(options) > 1 and math.prod(map(len, options.values())) <= _MOST_COMBINATIONS:
        guesses = (dict(zip(options, ranks, strict=True)) for ranks in product(*options.values()))
        fitting = [guess for guess in guesses if fits(settled | guess)]
        for name in options:
            if len({guess[name] for guess in fitting}) == 1:
                settled[name] = fitting[0][name]
    return settled
