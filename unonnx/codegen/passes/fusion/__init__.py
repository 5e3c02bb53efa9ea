"""Recover layers from the forms that exporters spell them out in."""

from unonnx.codegen.passes.fusion import activations, attention, linear, norms
from unonnx.codegen.passes.rewriting import Rule

RULES: dict[str, list[Rule]] = {}
for _family in (linear, norms, activations, attention):
    for _op, _rules in _family.RULES.items():
        RULES.setdefault(_op, []).extend(_rules)
