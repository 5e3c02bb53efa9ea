"""weights_map.json: for each key of the weights file, how it follows from the model's tensors."""

import json
from collections.abc import Iterator, Set
from typing import Any

from unonnx.codegen.emit.program import Instance, Program
from unonnx.codegen.emit.tensors import Stored
from unonnx.codegen.ir.derivation import TRACEABLE, Derived, Loader
from unonnx.codegen.ir.graph import Value
from unonnx.codegen.ir.ops import quantized

WEIGHTS_MAP_FILE = "weights_map.json"

# A chain of folds may use one result many times, and JSON readers limit nesting.
_MOST_STEPS = 200
_STATISTICS = ("running_mean", "running_var", "num_batches_tracked")


def weights_map(program: Program) -> str:
    """One key a line."""
    lines = (
        f"    {json.dumps(key)}: {json.dumps(_sources(stored), default=int)}"
        for key, stored in program.tensors.items()
    )
    return '{\n  "schema_version": 1,\n  "keys": {\n' + ",\n".join(lines) + "\n  }\n}\n"


def untraceable_parameters(program: Program) -> list[str]:
    """The keys that training changes, and that `unonnx update` couldn't put back."""
    return [
        key
        for key, stored in _parameters(program.top, program.tree.trainable)
        if any(map(_is_computed, _sources(stored)))
    ]


def _parameters(
    instance: Instance, trainable: Set[Value], prefix: str = ""
) -> Iterator[tuple[str, Stored]]:
    """A target's own layer trains its weights even if no gradient reaches them here."""
    for member in instance.members():
        is_layer = member.node is not None and member.node.op not in quantized.LINEAR
        for suffix, stored in member.tensors.items():
            if (is_layer or stored.value in trainable) and not suffix.endswith(_STATISTICS):
                yield prefix + member.path + suffix, stored
        if member.child:
            yield from _parameters(member.child, trainable, f"{prefix}{member.path}.")


def _is_computed(step: dict[str, Any]) -> bool:
    return step["op"] == "computed" or any(map(_is_computed, step.get("of", ())))


def _sources(stored: Stored) -> list[dict[str, Any]]:
    constant = stored.value.constant
    assert constant
    sources = []
    for load in (constant.load, *constant.copies):
        source = _traced(load, [_MOST_STEPS])
        if stored.is_transposed:
            source = {"op": "transpose", "perm": [1, 0], "of": [source]}
        if stored.is_halved:
            source = {"op": "cast", "dtype": stored.dtype.name, "of": [source]}
        if source not in sources:
            sources.append(source)
    return sources


def _traced(load: Loader, budget: list[int]) -> dict[str, Any]:
    budget[0] -= 1
    if not isinstance(load, Derived) or budget[0] < 0:
        return {"op": "computed"}
    operands = {"of": [_traced(part, budget) for part in load.operands]} if load.operands else {}
    if load.op not in TRACEABLE:
        return {"op": "computed", "by": load.op, **operands}
    attrs = {name: load.attrs[name] for name in TRACEABLE[load.op] if name in load.attrs}
    return {"op": load.op, **attrs, **operands}
