"""Operators that have no translation, as calls to functions that the user fills in."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx

from unonnx.codegen.frontend import items
from unonnx.codegen.frontend.functions import has_standard_body
from unonnx.codegen.frontend.inputs import declared_rank
from unonnx.codegen.frontend.loading import domain_of
from unonnx.codegen.frontend.operators import OPERATORS
from unonnx.codegen.frontend.registry import Item
from unonnx.codegen.frontend.tensors import dtype_of
from unonnx.codegen.ir import dims
from unonnx.codegen.ir.builder import add_node
from unonnx.codegen.ir.graph import Unsupported, Value


def is_custom(node: onnx.NodeProto, opsets: dict[str, int]) -> bool:
    domain = domain_of(node.domain)
    if (domain, node.op_type) in OPERATORS:
        return False
    key = node.op_type, opsets.get(domain, 1), domain
    return not (onnx.defs.has(*key) and has_standard_body(onnx.defs.get_schema(*key)))


def call_stub(
    node: onnx.NodeProto,
    inputs: Sequence[Item],
    attributes: Mapping[str, Any],
    declared: Mapping[str, onnx.TypeProto],
) -> list[Item]:
    tensors = {
        f"input_{at}" if len(inputs) > 1 else "x": items.tensor(item)
        for at, item in enumerate(inputs)
        if item is not None
    }
    if any(tensor.is_list for tensor in tensors.values()):
        raise Unsupported("a custom operator can't take a sequence")
    first = next(iter(tensors.values()), None)
    operands, arguments = list(tensors.items()), []
    for name, value in sorted(attributes.items()):
        if isinstance(value, Value):
            operands.append((name, value))
        elif not all(isinstance(item, int | float | str) for item in _listed(value)):
            raise Unsupported(f"its attribute {name!r} isn't a number, a text or a tensor")
        elif _listed(value):
            arguments.append((name, tuple(value) if isinstance(value, list) else value))
    types = {name: declared.get(name, onnx.TypeProto()) for name in node.output if name}
    results = {name: _result(name, kind, first) for name, kind in types.items()}
    add_node(
        "custom",
        [value for _, value in operands],
        list(results.values()),
        operator=".".join(filter(None, (domain_of(node.domain), node.op_type))),
        input_names=tuple(name for name, _ in operands),
        arguments=tuple(arguments),
        is_guessed=any(declared_rank(kind) is None for kind in types.values()),
    )
    return [results.get(name) for name in node.output]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _result(name: str, kind: onnx.TypeProto, like: Value | None) -> Value:
    tensor = kind.tensor_type
    if kind.WhichOneof("value") not in (None, "tensor_type"):
        raise Unsupported(f"its result {name!r} is not a tensor")
    if tensor.elem_type and declared_rank(kind) is not None:
        sizes = [axis.dim_value for axis in tensor.shape.dim]
        shape = tuple(size if size > 0 else dims.unknown_size() for size in sizes)
        return Value(dtype_of(tensor.elem_type), shape)
    if like is None:
        raise Unsupported(f"the model doesn't give the type of {name!r}; add it to `value_info`")
    dtype = dtype_of(tensor.elem_type) if tensor.elem_type else like.dtype
    return Value(dtype, tuple(dims.unknown_size() for _ in like.shape))
