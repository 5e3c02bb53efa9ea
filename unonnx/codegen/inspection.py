"""What a model takes, gives and uses, and what keeps it from converting."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple, get_args

import onnx
from pydantic import BaseModel

from unonnx.codegen.compiler import blockers
from unonnx.codegen.frontend.loading import domain_of, load_model, model_nodes, opsets_of
from unonnx.codegen.frontend.model import import_model
from unonnx.codegen.ir import dims
from unonnx.codegen.ir.dims import Dim
from unonnx.codegen.structure.examples import example_inputs
from unonnx.errors import Blocker
from unonnx.options import Options, Target


class Declared(BaseModel):
    name: str
    # An element type such as "float32", or the kind of a value that is no tensor.
    dtype: str
    # None: the file doesn't give the rank. A dynamic axis is its name, or None if it has none.
    shape: list[int | str | None] | None


class OperatorUse(BaseModel):
    name: str
    domain: str
    count: int


class Inspection(BaseModel):
    producer: str
    opsets: dict[str, int]
    inputs: list[Declared]
    outputs: list[Declared]
    operators: list[OperatorUse]
    blockers: dict[Target, list[Blocker]]


def inspect_model(path: Path) -> Inspection:
    """Raises `ConversionError` only for a file that can't be read as a model."""
    model = load_model(path)
    stored = {tensor.name for tensor in model.graph.initializer}
    uses = Counter((domain_of(node.domain), node.op_type) for node in model_nodes(model))
    return Inspection(
        producer=f"{model.producer_name} {model.producer_version}".strip(),
        opsets=opsets_of(model),
        inputs=[_declared(entry) for entry in model.graph.input if entry.name not in stored],
        outputs=[_declared(entry) for entry in model.graph.output],
        operators=[
            OperatorUse(name=name, domain=domain, count=count)
            for (domain, name), count in sorted(uses.items())
        ],
        blockers={target: blockers(path, target) for target in get_args(Target)},
    )


def _declared(entry: onnx.ValueInfoProto) -> Declared:
    tensor = entry.type.tensor_type
    if tensor.elem_type not in onnx.helper.get_all_tensor_dtypes():
        kind = entry.type.WhichOneof("value") or "unknown"
        return Declared(name=entry.name, dtype=kind.removesuffix("_type"), shape=None)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name.replace("object", "string")
    shape: list[int | str | None] = [
        axis.dim_value if axis.HasField("dim_value") else axis.dim_param or None
        for axis in tensor.shape.dim
    ]
    return Declared(name=entry.name, dtype=dtype, shape=shape if tensor.HasField("shape") else None)


class Suggestion(NamedTuple):
    # A size that fits, or None for an axis that no node asks anything of.
    shape: tuple[int | None, ...]
    # For a sequence, a length that is enough.
    length: int | None


def suggest_inputs(path: Path, options: Options) -> dict[str, Suggestion]:
    """Raises `ConversionError` as generating does."""
    model = import_model(load_model(path), path.parent, options)

    def suggested(size: Dim, example: int) -> int | None:
        atom = dims.as_atom(size)
        return None if atom and not atom.demands else example

    return {
        port.name: Suggestion(tuple(map(suggested, value.shape, example.shape)), example.length)
        for (port, value), example in zip(model.input_values(), example_inputs(model), strict=True)
    }
