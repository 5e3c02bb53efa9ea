"""The report's view of a program: its module tree, with the lines where its parts are."""

from collections.abc import Iterable
from functools import cache

from unonnx.codegen.emit.describe import type_text
from unonnx.codegen.emit.program import Field, Instance, Member, Program
from unonnx.codegen.emit.tensors import Stored
from unonnx.codegen.ir.graph import Value
from unonnx.codegen.source.source_map import SourceMap
from unonnx.report import CustomFunction, ModuleOutline

# JSON readers limit nesting.
_DEEPEST = 24


class Outline:
    def __init__(self, program: Program, source_map: SourceMap) -> None:
        self._program, self._file, self._lines = program, source_map.file, source_map.definitions
        self._type_text = cache(type_text)

    def custom_functions(self) -> list[CustomFunction]:
        return [
            CustomFunction(
                name=s.name, operator=s.operator, file=self._file, line=self._lines[s.name]
            )
            for s in self._program.stubs
        ]

    def tree(self) -> ModuleOutline:
        return self._module("model", self._program.top, 0, "Model")

    def _module(self, name: str, instance: Instance, depth: int, field: str) -> ModuleOutline:
        """`field` defines it, if no class does."""

        def definition(entry: Field) -> str:
            return field if instance.is_sequence else f"{instance.kind.name}.{entry.name}"

        members = [(entry, member) for entry in instance.fields for member in entry.members]
        members = [(entry, member) for entry, member in members if not member.is_absent]
        return ModuleOutline(
            name=name,
            type="nn.Sequential" if instance.is_sequence else instance.kind.name,
            file=self._file,
            line=self._lines[field if instance.is_sequence else instance.kind.name],
            parameter_count=self._count(stored for _, stored in instance.tensors()),
            inputs=self._types(instance.block.inputs),
            outputs=self._types(instance.block.outputs),
            children=[
                self._module(member.path, member.child, depth + 1, definition(entry))
                if member.child
                else self._leaf(instance, entry, member)
                for entry, member in (members if depth < _DEEPEST else ())
            ],
        )

    def _leaf(self, owner: Instance, entry: Field, member: Member) -> ModuleOutline:
        node, held = member.node, [stored.value for stored in member.tensors.values()]
        return ModuleOutline(
            name=member.path,
            type=member.annotation,
            file=self._file,
            line=self._lines[f"{owner.kind.name}.{entry.name}"],
            parameter_count=self._count(member.tensors.values()),
            inputs=self._types(v for v in node.operands if not v.is_stored) if node else [],
            outputs=self._types(node.outputs if node else held),
        )

    def _count(self, tensors: Iterable[Stored]) -> int:
        counts = self._program.tree.usage.parameter_counts
        return sum(counts.get(value, 0) for value in {stored.value for stored in tensors})

    def _types(self, values: Iterable[Value]) -> list[str]:
        return [f"list of {v.dtype}" if v.is_list else self._type_text(v) for v in values]
