"""`graph.json`: the modules and their steps, for drawing. Bundles store it, so it is a format."""

from __future__ import annotations

import json
from dataclasses import dataclass, field

GRAPH_FILE = "graph.json"


@dataclass(slots=True)
class Step:
    """An operator, a layer, or something that opens. Equal ones look the same when drawn."""

    type: str
    # Positions in the `values` of the drawing that it is in.
    inputs: list[int]
    outputs: list[int]
    name: str = ""
    lines: tuple[int, int] | None = None
    inside: Drawing | None = None
    count: int = 1
    # In every instance that it stands for.
    nodes: list[str] = field(default_factory=list, compare=False)


@dataclass(slots=True)
class Drawing:
    """The inside of a module, of a branch or of a loop."""

    line: int | None
    values: list[str]
    inputs: list[tuple[str, int]]
    outputs: list[tuple[str, int]]
    steps: list[Step]

    def absorb(self, twin: Drawing) -> None:
        """From now on it stands for the twin too."""
        for step, other in zip(self.steps, twin.steps, strict=False):
            step.nodes += other.nodes
            if step.inside and other.inside:
                step.inside.absorb(other.inside)


def graph_json(top: Drawing, source_file: str) -> str:
    """The modules are one list, since JSON readers limit nesting."""
    drawings, modules = [top], []

    def entry(step: Step) -> dict[str, object]:
        if step.inside:
            drawings.append(step.inside)
        optional = {
            "name": step.name,
            "lines": step.lines,
            "nodes": step.nodes,
            "module": step.inside and len(drawings) - 1,
            "count": step.count > 1 and step.count,
        }
        given = {key: value for key, value in optional.items() if value}
        return {"type": step.type, "inputs": step.inputs, "outputs": step.outputs, **given}

    for drawing in drawings:
        module = {
            "line": drawing.line,
            "values": drawing.values,
            "inputs": [{"name": name, "value": value} for name, value in drawing.inputs],
            "outputs": [{"name": name, "value": value} for name, value in drawing.outputs],
            "steps": [entry(step) for step in drawing.steps],
        }
        modules.append(module)
    document = {"schema_version": 1, "file": source_file, "modules": modules}
    return json.dumps(document, separators=(",", ":")) + "\n"
