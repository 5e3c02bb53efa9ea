"""Which lines of a printed program hold a node's code, or call a module."""

import re
from bisect import bisect_right
from collections import defaultdict

from unonnx.codegen.emit.program import Kind
from unonnx.codegen.ir.graph import Node
from unonnx.codegen.source.source_map import Region, SourceMap

# What follows `self` up to a call of it, in either language, or the name of a function.
_CALLEE = re.compile(r"\bself(?!,)((?:\s*\.(?!forward\b|iter\b)\w+)*)|(?<![.\w])(\w+)\(")


class Lines:
    def __init__(self, source_map: SourceMap) -> None:
        self._text, self._definitions = source_map.text, source_map.definitions
        self._starts = [0, *(found.end() for found in re.finditer("\n", self._text))]
        self._tops = sorted(line for name, line in self._definitions.items() if "." not in name)
        self._callees: dict[Kind, dict[str, list[int]]] = {}
        # By class too, since one ONNX node may be computed partly in each of two.
        self._regions: dict[tuple[int, str, str], Region] = {}
        for region in source_map.expressions:
            top = self._tops[bisect_right(self._tops, region.line) - 1]
            for probe in region.probes:
                for value in ("", *probe.values):
                    self._regions[top, probe.node, value] = region

    def of_class(self, kind: Kind) -> int:
        return self._definitions[kind.name]

    def of_node(self, node: Node, kind: Kind) -> tuple[int, int] | None:
        """The first and the last. A part of an ONNX node's code has those of its result."""
        name, value = node.origin.name, node.outputs[0].name if node.outputs else ""
        top = self.of_class(kind)
        region = self._regions.get((top, name, value)) or self._regions.get((top, name, ""))
        return (region.line, bisect_right(self._starts, region.stop - 1)) if region else None

    def of_calls(self, caller: Kind, callee: str) -> list[int]:
        """`callee` is a function's name, or what follows `self` to read a field.

        The source map has no regions for calls, so they are looked for in the caller's text.
        """
        if caller not in self._callees:
            self._callees[caller] = self._find_callees(caller)
        return self._callees[caller].get(callee, [])

    def _find_callees(self, caller: Kind) -> dict[str, list[int]]:
        first = self.of_class(caller)
        later = bisect_right(self._tops, first)
        stop = self._starts[self._tops[later] - 1] if later < len(self._tops) else len(self._text)
        start = self._starts[first - 1]
        start = max(start, self._text.find(" forward(", start, stop))
        found = defaultdict(list)
        for call in _CALLEE.finditer(self._text, start, stop):
            callee = call[2] or "".join(call[1].split())
            found[callee].append(bisect_right(self._starts, call.end() - 1))
        return found
