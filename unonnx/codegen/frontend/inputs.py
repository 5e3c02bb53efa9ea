"""The types of a graph's inputs, as the file declares them or as their use shows."""

import math
import re
from collections.abc import Callable, Sequence
from itertools import product

import onnx

from unonnx.codegen.frontend.tensors import dtype_of
from unonnx.codegen.ir import dims
from unonnx.codegen.ir.graph import Port, Unsupported, Value

# What exporters write for an axis that they know nothing about.
_NO_NAME = re.compile(r"\?|-1|None|unk|N/A|")
_RANKS = range(7)
# Each guess costs a walk over the graph.
_MOST_INPUTS = 16
_MOST_COMBINATIONS = len(_RANKS) ** 3


def declared_inputs(graph: onnx.GraphProto) -> dict[str, onnx.TypeProto]:
    """The inputs that have no initializer."""
    stored = {t.name for t in (*graph.initializer, *(s.values for s in graph.sparse_initializer))}
    return {entry.name: entry.type for entry in graph.input if entry.name not in stored}


def declared_rank(declared: onnx.TypeProto) -> int | None:
    tensor = declared.tensor_type
    return len(tensor.shape.dim) if tensor.HasField("shape") else None


def declared_value(name: str, declared: onnx.TypeProto, rank: int | None = None) -> Value:
    """`rank` is for when the file gives none."""
    if not declared.HasField("tensor_type"):
        raise Unsupported("it is not a tensor")
    tensor = declared.tensor_type
    dtype = dtype_of(tensor.elem_type)
    if not tensor.HasField("shape"):
        if rank is None:
            raise Unsupported("the file doesn't give its rank, and its use doesn't settle it")
        return Value(dtype, tuple(dims.axis_size() for _ in range(rank)), name=name)
    shape = tuple(
        axis.dim_value
        if axis.HasField("dim_value") and axis.dim_value >= 0
        else dims.axis_size("" if _NO_NAME.fullmatch(axis.dim_param) else axis.dim_param)
        for axis in tensor.shape.dim
    )
    return Value(dtype, shape, name=name)


def port_of(name: str, declared: onnx.TypeProto, value: Value) -> Port:
    return Port.of(name, value, [axis.dim_param for axis in declared.tensor_type.shape.dim])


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
