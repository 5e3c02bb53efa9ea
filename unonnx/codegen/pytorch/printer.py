"""Print the program as a Python module."""

import ast
import re
from collections.abc import Iterator
from itertools import groupby

from unonnx.codegen.emit.describe import doc_lines, signature
from unonnx.codegen.emit.gathering import cache_spans
from unonnx.codegen.emit.mapping import defined
from unonnx.codegen.emit.program import Kind, Program, Stub
from unonnx.codegen.emit.support import called_functions
from unonnx.codegen.ir.dtypes import is_pinned
from unonnx.codegen.ir.ops.decoding import DECODING
from unonnx.codegen.pytorch.decoding import decoder_methods, gathered_parameters
from unonnx.codegen.pytorch.entry_points import entry_points
from unonnx.codegen.pytorch.fields import base_class, constructor_lines, inherits_forward
from unonnx.codegen.pytorch.syntax import IMPORTS
from unonnx.codegen.source.code import Var, code, text_of
from unonnx.codegen.source.marks import marked, unmarked
from unonnx.codegen.source.statements import (
    Statement,
    all_statements,
    ends_by_passing_on,
    is_else_if,
)

PACKAGE = "unonnx.codegen.pytorch"
_STANDARD_LIBRARY = (
    "ctypes",
    "itertools",
    "math",
    "Callable",
    "Iterator",
    "Sequence",
    "Path",
    "Any",
)


def draft(program: Program) -> str:
    printer = _Printer(program)
    blocks = [*map(_stub, program.stubs), *map(printer.definition, program.kinds)]
    definitions = ["\n".join(lines) + "\n" for lines in blocks]
    body = "\n\n".join(
        [
            *called_functions(unmarked("".join(definitions)), PACKAGE),
            *definitions,
            *entry_points(program),
        ]
    )
    return f'"""Converted from ONNX by unonnx."""\n\n{_imports(unmarked(body))}\n\n\n{body}'


def _stub(stub: Stub) -> Iterator[str]:
    parameters = ", ".join(f"{name}: {annotation}" for name, annotation in stub.parameters)
    returns = stub.results[0] if len(stub.results) == 1 else f"tuple[{', '.join(stub.results)}]"
    yield f"def {defined(stub.name)}({parameters}) -> {returns}:"
    yield from _indented([f'"""{stub.doc[0]}', *stub.doc[1:], '"""'])
    yield f'    raise NotImplementedError("{stub.name}")'


def _casting(program: Program) -> Iterator[str]:
    if keys := [f'"{key}"' for key, stored in program.tensors.items() if is_pinned(stored.dtype)]:
        yield ""
        yield "def _apply(self, fn: Callable, recurse: bool = True) -> nn.Module:"
        yield '    """These tensors stay float32 when the model is cast."""'
        yield f"    return super()._apply(keeping_float32(fn, self, {', '.join(keys)}), recurse)"


def _imports(source: str) -> str:
    used = {node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)}
    standard = [IMPORTS[name] for name in _STANDARD_LIBRARY if name in used]
    others = [line for name, line in IMPORTS.items() if name in used and line not in standard]
    return f"{_merged(standard)}\n\n{_merged(others)}"


def _merged(imports: list[str]) -> str:
    """Names from one module share a line."""
    lines = []
    for head, group in groupby(imports, lambda line: line.rpartition(" ")[0]):
        names = [line.rpartition(" ")[2] for line in group]
        lines += [f"{head} {n}" for n in ([", ".join(names)] if head.startswith("from") else names)]
    return "\n".join(lines)


def _indented(lines: Iterator[str] | list[str]) -> Iterator[str]:
    return (f"    {line}" if line else "" for line in lines)


class _Printer:
    def __init__(self, program: Program) -> None:
        self.program = program

    def definition(self, kind: Kind) -> Iterator[str]:
        instance = kind.instances[0]
        is_model = instance is self.program.top
        if instance.is_function and not is_model:
            yield from self._function(defined(kind.name), [], kind)
            return
        yield f"class {defined(kind.name)}({base_class(instance)}):"
        if instance.fields:
            parameters = "".join(
                f", {p.name}: {'bool' if p.is_flag else 'int'}" for p in kind.parameters
            )
            yield f"    def __init__(self{parameters}) -> None:"
            yield from (f"        {line}" for line in constructor_lines(kind))
            if inherits_forward(instance) and not is_model:
                return
            yield ""
        yield from _indented(self._function("forward", ["self"], kind))
        if is_model:
            yield from _indented(decoder_methods(self.program))
            yield from _indented(_casting(self.program))

    def _function(self, name: str, receiver: list[str], kind: Kind) -> Iterator[str]:
        instance = kind.instances[0]
        parameters = [*receiver, *(f"{var.name}: {var.annotation}" for var in instance.parameters)]
        results, body = instance.results, self._body(instance.body, [])
        is_decoder = instance is self.program.top and self.program.tree.model.decoder
        if is_decoder:
            parameters[1:], unpacking = gathered_parameters(self.program)
            body[:0] = unpacking
        if is_decoder or (len(results) > 4 and set(results) == {"Tensor"}):
            results = ["Tensor", "..."]
        returns = results[0] if len(results) == 1 else f"tuple[{', '.join(results)}]"
        yield f"def {name}({', '.join(parameters)}) -> {returns if results else None}:"
        if instance is self.program.top:
            yield from _indented(self._docstring())
        yield from _indented(body)

    def _docstring(self) -> Iterator[str]:
        yield '"""Run the model.'
        if DECODING in self.program.top.extras:
            yield from ("", "`decoding` is for `step`, which needs less than the file gives.")
        for title, entries in zip(("Args:", "Returns:"), signature(self.program), strict=True):
            if entries:
                yield from ("", title)
                yield from _indented(doc_lines(entries, "{}: {}", "    ", 88))
        yield '"""'

    def _body(self, body: list[Statement], results: list[Var]) -> list[str]:
        if results and ends_by_passing_on(body):  # Set the branch's results in one step.
            for var, result in zip(body[-2].targets, results, strict=True):
                var.name = result.name
        lines = [line for statement in body for line in self._statement(statement, results)]
        return lines or ["pass"]

    def _statement(self, statement: Statement, results: list[Var]) -> Iterator[str]:
        values = [text_of(expression) for expression in statement.codes]
        names = [var.name if var in statement.live_after else "_" for var in statement.targets]
        match statement.kind:
            case "let":
                yield from _assignment(names, values)
            case "sizes":
                tensor = text_of(code("{}.shape", statement.codes[0]))
                if len(axes := [at for at, name in enumerate(names) if name != "_"]) == 1:
                    yield f"{names[axes[0]]} = {tensor}[{axes[0]}]"
                else:
                    yield f"{', '.join(names)} = {tensor}"
            case "assign" | "result":
                targets = statement.targets or results
                pairs = [
                    (v.name, text)
                    for v, text in zip(targets, values, strict=True)
                    if v.name != unmarked(text)
                ]
                for group in _lines_of(pairs):
                    yield from _assignment([name for name, _ in group], [text for _, text in group])
            case "do":
                yield values[0]
            case "return":
                if self.program.tree.model.decoder and statement is self.program.top.body[-1]:
                    _, cache = cache_spans(self.program.tree.model)
                    values[cache.start] = f"*{values[cache.start]}"
                yield from [f"return {', '.join(values)}"] if values else []
            case "break":
                yield from (f"if {values[0]}:", "    break")
            case "require":
                yield f"if {values[0]}:"
                yield "    " + marked(statement.mark, f"raise ValueError({values[1]})")
            case "if":
                yield from self._branches(statement, statement.targets)
            case "for":
                (body,) = statement.bodies
                read = {var for inner in all_statements(body) for var in inner.reads()}
                names = [var.name if var in read else "_" for var in statement.targets]
                yield f"for {', '.join(names)} in {values[0]}:"
                yield from _indented(self._body(body, []))

    def _branches(self, statement: Statement, results: list[Var]) -> Iterator[str]:
        then, otherwise = statement.bodies
        condition, taken = statement.codes[0], self._body(then, results)
        # Branches for tensors of different ranks may read the same.
        while is_else_if(otherwise):
            other = self._body(otherwise[0].bodies[0], results)
            if list(map(unmarked, other)) != list(map(unmarked, taken)):
                break
            condition = code("{} or {}", condition, otherwise[0].codes[0])
            otherwise = otherwise[0].bodies[1]
        yield f"if {text_of(condition)}:"
        yield from _indented(taken)
        if is_else_if(otherwise):
            first, *rest = self._branches(otherwise[0], results)
            yield from (f"el{first}", *rest)
        elif (lines := self._body(otherwise, results)) != ["pass"]:
            yield "else:"
            yield from _indented(lines)


def _lines_of(pairs: list[tuple[str, str]]) -> list[list[tuple[str, str]]]:
    """Names with their new values. Those that are computed get a line each, if the order allows."""
    words = [re.findall(r"\w+", unmarked(text)) for _, text in pairs]
    if any(name in read for at, (name, _) in enumerate(pairs) for read in words[at + 1 :]):
        return [pairs]
    runs = groupby(pairs, lambda pair: unmarked(pair[1]).isidentifier() or pair)
    return [list(run) for _, run in runs]


def _assignment(names: list[str], values: list[str]) -> list[str]:
    is_needed = names != list(map(unmarked, values))
    return [f"{', '.join(names)} = {', '.join(values)}"] if is_needed else []
