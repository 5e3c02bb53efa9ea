"""Source lines that remember their ONNX nodes through a code formatter."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from unonnx.codegen.emit.instances import Kind
from unonnx.codegen.emit.statements import Statement, all_statements


@dataclass(frozen=True)
class SourceLine:
    """Where an ONNX node is computed. Lines count from 1."""

    node: str
    file: str
    line: int


class LineMarks:
    """Hands out comments to put above statements, and takes them out again after formatting."""

    def __init__(self, comment: str, kinds: list[Kind]) -> None:
        self._comment = comment
        self._numbers: dict[Statement, int] = {}
        self._nodes: list[list[str]] = []
        for kind in kinds:
            for twins in zip(*(all_statements(i.body) for i in kind.instances), strict=True):
                if nodes := [name for statement in twins for name in statement.nodes]:
                    self._numbers[twins[0]] = len(self._nodes)
                    self._nodes.append(nodes)

    def above(self, statement: Statement) -> Iterator[str]:
        if statement in self._numbers:
            yield f"{self._comment} @{self._numbers[statement]}"

    def strip(self, source: str, file: str) -> tuple[str, list[SourceLine]]:
        lines: list[str] = []
        found: dict[SourceLine, None] = {}
        for line in source.splitlines(keepends=True):
            if mark := re.fullmatch(rf"\s*{self._comment} @(\d+)\n", line):
                nodes = self._nodes[int(mark[1])]
                found.update(dict.fromkeys(SourceLine(n, file, len(lines) + 1) for n in nodes))
            else:
                lines.append(line)
        return "".join(lines), list(found)
