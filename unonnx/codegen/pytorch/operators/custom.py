"""Calls to the functions that a user fills in."""

from typing import Any

from unonnx.codegen.emit.emitters import Emitters
from unonnx.codegen.emit.stubs import stub_for
from unonnx.codegen.ir.dtypes import FLOAT32, INT64
from unonnx.codegen.ir.graph import Node
from unonnx.codegen.pytorch.syntax import RESERVED, call, literal
from unonnx.codegen.pytorch.writer import TorchWriter
from unonnx.codegen.source.code import Code

EMITTERS = Emitters[TorchWriter]()

_TYPES = {kind: kind for kind in ("int", "float", "str")}
_TYPES |= {f"[{kind}]": f"list[{kind}]" for kind in _TYPES}


def _written(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_written, value))}]"
    if isinstance(value, str):
        return ascii(value)
    return literal(value, INT64 if isinstance(value, int) else FLOAT32)


@EMITTERS.emits("custom")
def custom(w: TorchWriter, node: Node) -> Code:
    stub = stub_for(w, node, _TYPES, RESERVED)
    names = (name for name, _ in stub.parameters[len(node.operands) :])
    values = (_written(value) for _, value in node.attrs["arguments"])
    keywords = (f"{name}={value}" for name, value in zip(names, values, strict=True))
    return call(stub.name, *map(w.use, node.operands), *keywords)
