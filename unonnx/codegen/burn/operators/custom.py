"""Calls to the functions that a user fills in."""

from typing import Any

from unonnx.codegen.burn.syntax import RESERVED, literal, string_literal
from unonnx.codegen.burn.writer import BurnWriter
from unonnx.codegen.emit.emitters import Emitters
from unonnx.codegen.emit.stubs import stub_for
from unonnx.codegen.ir.dtypes import FLOAT32, INT64
from unonnx.codegen.ir.graph import Node
from unonnx.codegen.source.code import Code, code, joined

EMITTERS = Emitters[BurnWriter]()

_SCALARS = {"int": "i64", "float": "f64", "str": "&str"}
_TYPES = _SCALARS | {f"[{kind}]": f"&[{name}]" for kind, name in _SCALARS.items()}


def _written(value: Any) -> str:
    if isinstance(value, tuple):
        return f"&[{', '.join(map(_written, value))}]"
    if isinstance(value, str):
        return string_literal(value)
    return literal(value, INT64 if isinstance(value, int) else FLOAT32)


@EMITTERS.emits("custom")
def custom(w: BurnWriter, node: Node) -> Code:
    arguments = (_written(value) for _, value in node.attrs["arguments"])
    stub = stub_for(w, node, _TYPES, RESERVED)
    return code("{}({})", stub.name, joined([*map(w.use, node.operands), *arguments]))
