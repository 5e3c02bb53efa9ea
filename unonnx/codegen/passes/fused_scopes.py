"""Put onnxruntime's fused attention back in a module. Its optimiser drops the node's scope."""

import re
from dataclasses import replace

from unonnx.codegen.ir.builder import cursor
from unonnx.codegen.ir.graph import Node
from unonnx.codegen.ir.scopes import Scope
from unonnx.codegen.passes.rewriting import Replacement, Rules, made_by

_FUSED = ("Attention", "QAttention", "MultiHeadAttention")
_ATTENTION_MODULE = re.compile(r"attn|attention", re.IGNORECASE)


def _home(projection: Scope) -> Scope:
    """The attention module around an output projection."""
    ends = [end for end, part in enumerate(projection, 1) if _ATTENTION_MODULE.search(part)]
    return projection.prefix(ends[-1]) if ends else projection.parent


def attention_beside_projection(node: Node) -> Replacement:
    """Changes scopes only, and so replaces nothing."""
    source = node.operands[0].producer
    if source and source.op == "dynamic_quantize":
        source = made_by(source.operands[0], "reshape")
    home = _home(node.origin.scope)
    if source and home and source.origin.operator in _FUSED and not source.origin.scope:
        name = source.origin.name
        for other in cursor().block.nodes:
            if other.origin.name == name:
                other.origin = replace(other.origin, scope=home.child(*other.origin.scope))
    return None


RULES: Rules = {op: [attention_beside_projection] for op in ("matmul", "linear", "integer_matmul")}
