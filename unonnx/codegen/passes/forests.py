"""Bagging and AdaBoost export a node for each tree. Make those the items of one list."""

from dataclasses import replace

from unonnx.codegen.ir.graph import Block
from unonnx.codegen.ir.scopes import Scope


def scope_forests(body: Block) -> None:
    """They are numbered as their results are read, so that one loop can collect those."""
    read = (value for node in body.nodes for value in node.reads())
    makers = (value.producer for value in (*read, *body.outputs) if value.producer)
    origins = (node.origin for node in makers if node.op == "run_forest")
    homeless = dict.fromkeys(origin.name for origin in origins if not origin.scope)
    homes = {name: Scope(("forests", str(at))) for at, name in enumerate(homeless)}
    for node in body.nodes if len(homes) > 1 else ():
        if home := homes.get(node.origin.name):
            node.origin = replace(node.origin, scope=home.child(*node.origin.scope))
