"""All that a back end supplies."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from unonnx import options
from unonnx.codegen.emit.blocks import STATEMENT_OPS
from unonnx.codegen.emit.dialect import Dialect
from unonnx.codegen.emit.emitters import Emitters
from unonnx.codegen.emit.mapping import map_source
from unonnx.codegen.emit.program import Program
from unonnx.codegen.emit.tensors import Stored
from unonnx.codegen.emit.writer import Writer
from unonnx.codegen.ir.graph import Block, Node
from unonnx.codegen.passes.decompose import DECOMPOSITIONS
from unonnx.codegen.passes.rewriting import Replacement
from unonnx.codegen.source.marks import unmarked
from unonnx.codegen.source.source_map import SourceMap


class Formatted(NamedTuple):
    text: str
    # For the report, if the text is as it came.
    notes: tuple[str, ...] = ()


class Source(NamedTuple):
    """The model's code. The map holds its text and the name of its file."""

    map: SourceMap
    notes: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Target:
    name: options.Target
    dialect: Dialect
    emitters: Emitters[Any]
    writer: type[Writer]
    # Whether a write to one of its tensors can change another.
    has_views: bool
    # For a target whose models can be cast as a whole: says which values must not follow.
    settle_dtypes: Callable[[Block], None] = lambda body: None
    # The model's code before its lines are broken, with marks around its definitions and sites.
    draft: Callable[[Program], str]
    format: Callable[[str], Formatted]
    # The bundle's other text files, by their paths.
    files: Callable[[Program], Mapping[str, str]]
    weights_file: str
    encode_weights: Callable[[Mapping[str, Stored]], Iterator[bytes | memoryview]]

    def can_print(self, node: Node) -> bool:
        return node.op in STATEMENT_OPS or self.emitters.find(node) is not None

    def lower(self, node: Node) -> Replacement:
        """The target's own rewrite. Failing that, a decomposition of what it can't print."""
        lowered = self.emitters.lower(node)
        if lowered is None and node.op in DECOMPOSITIONS and not self.can_print(node):
            return DECOMPOSITIONS[node.op](node)
        return lowered

    def print(self, program: Program) -> Source:
        draft = self.draft(program)
        text, notes = self.format(unmarked(draft))
        file = program.options.source_file(self.name)
        return Source(map_source(draft, text, program.sites, file, self.dialect.language), notes)
