"""Recover layers from the forms that exporters spell them out in."""

from collections.abc import Collection
from dataclasses import replace

from unonnx.codegen.ir.builder import cursor
from unonnx.codegen.ir.graph import Node
from unonnx.codegen.passes import phase
from unonnx.codegen.passes.fusion import (
    activations,
    attention,
    directions,
    linear,
    norms,
    quantized,
    recurrent,
)
from unonnx.codegen.passes.rewriting import Replacement, Rule

RULES: dict[str, list[Rule]] = {}
for _family in (linear, norms, directions, activations, attention, recurrent, quantized, phase):
    for _op, _rules in _family.RULES.items():
        RULES.setdefault(_op, []).extend(_rules)


def fuse(without: Collection[str] = ()) -> Rule:
    """Every rule but those named. Nodes remember the rules that made them, to be blamed."""

    def apply(node: Node) -> Replacement:
        at = cursor()
        start = len(at.block.nodes)
        for rule in RULES.get(node.op, ()):
            if rule.__name__ not in without and (result := rule(node)) is not None:
                for made in at.block.nodes[start:]:
                    fusions = (*made.origin.fusions, rule.__name__)
                    made.origin = replace(made.origin, fusions=fusions)
                return result
        return None

    return apply
