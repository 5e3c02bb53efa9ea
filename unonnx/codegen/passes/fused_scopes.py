"""Put onnxruntime's fused attention back in a module. Its optimiser drops the node's scope."""

import re
from dataclasses import replace

from unonnx.codegen.ir.graph import Block, Node
from unonnx.codegen.ir.scopes import Scope
from unonnx.codegen.passes.rewriting import made_by

_FUSED = ("Attention", "QAttention", "MultiHeadAttention")
_PROJECTIONS = ("matmul", "linear", "integer_matmul", "block_linear")
_ATTENTION_MODULE = re.compile(r"attn|attention", re.IGNORECASE)


def _home(projection: Scope) -> Scope:
    """The attention module around an output projection."""
    ends = [end for end, part in enumerate(projection, 1) if _ATTENTION_MODULE.search(part)]
    return projection.prefix(ends[-1]) if ends else projection.parent


def scope_fused_attention(body: Block) -> None:
    """Each fused node goes beside the projection that reads its result."""
    homes: dict[str, Scope] = {}
    for node in body.walk():
        if node.op in _PROJECTIONS and (source := _source(node)):
            is_homeless = source.origin.operator in _FUSED and not source.origin.scope
            if is_homeless and (home := _home(node.origin.scope)):
                homes.setdefault(source.origin.name, home)
    for node in body.walk():
        if node.origin.name in homes:
            home = homes[node.origin.name]
            node.origin = replace(node.origin, scope=home.child(*node.origin.scope))


def _source(projection: Node) -> Node | None:
    source = projection.operands[0].producer
    if source and source.op == "dynamic_quantize":
        return made_by(source.operands[0], "reshape")
    return source
