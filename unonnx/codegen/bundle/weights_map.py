"""weights_map.json: for each key of the weights file, how it follows from the model's tensors."""

import json
from typing import Any

from unonnx.codegen.emit.program import Program
from unonnx.codegen.emit.tensors import Stored
from unonnx.codegen.ir.derivation import TRACEABLE, Derived, Loader

WEIGHTS_MAP_FILE = "weights_map.json"

# A chain of folds may use one result many times, and JSON readers limit nesting.
_MOST_STEPS = 200


def weights_map(program: Program) -> str:
    """One key a line."""
    lines = (
        f"    {json.dumps(key)}: {json.dumps(_sources(stored), default=int)}"
        for key, stored in program.tensors.items()
    )
    return '{\n  "schema_version": 1,\n  "keys": {\n' + ",\n".join(lines) + "\n  }\n}\n"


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
