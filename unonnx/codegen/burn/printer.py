"""Print the program as the Rust source of a library."""

import re
from collections import defaultdict
from collections.abc import Iterator

from unonnx.codegen.burn.decoding import cache_check, decoder_items
from unonnx.codegen.burn.kernel_source import kernel_source, used_kernels, without_kernels
from unonnx.codegen.burn.loaders import loader_items, weights_constant
from unonnx.codegen.burn.ownership import never_moved, render_owned
from unonnx.codegen.burn.syntax import IMPORTS, resembles_constant, string_literal
from unonnx.codegen.emit.describe import doc_lines, signature
from unonnx.codegen.emit.mapping import defined
from unonnx.codegen.emit.program import Field, Instance, Kind, Program, Stub
from unonnx.codegen.emit.support import called_functions
from unonnx.codegen.ir.ops.decoding import DECODING
from unonnx.codegen.source.code import Var, text_of
from unonnx.codegen.source.marks import marked, unmarked
from unonnx.codegen.source.statements import (
    Statement,
    all_statements,
    ends_by_passing_on,
    is_else_if,
)

CRATE_HEAD = """//! Converted from ONNX by unonnx.

#![cfg_attr(not(feature = "std"), no_std)]
"""
# Inner attributes and doc comments can't be included.
_INCLUDED_HEAD = "// Converted from ONNX by unonnx.\n"
# Where clippy starts to object.
_MOST_ARGUMENTS = 7
_MOST_RESULTS = 4


def _indented(lines: Iterator[str] | list[str]) -> Iterator[str]:
    return (f"    {line}" if line else "" for line in lines)


def _tuple(items: list[str]) -> str:
    return items[0] if len(items) == 1 else f"({', '.join(items)})"


def _imports(source: str) -> str:
    bare = re.sub(r'//.*|"[^"\n]*"', "", source)
    used = re.findall(r"(?<![\w.])(?<!::)([A-Z]\w*|\w+(?=::|!))", bare.replace("..", " "))
    modules = defaultdict(list)
    for name in sorted(set(used) & IMPORTS.keys()):
        modules[IMPORTS[name]].append(name)
    lines = {
        module: f"use {module}::{names[0] if len(names) == 1 else '{' + ', '.join(names) + '}'};\n"
        for module, names in sorted(modules.items())
    }
    groups = (
        "".join(v for k, v in lines.items() if k.startswith(root)) for root in ("alloc", "burn")
    )
    text = "\n".join(filter(None, groups))
    return f"extern crate alloc;\n\n{text}" if text.startswith("use alloc") else text


def _names(program: Program) -> str:
    model, lines = program.tree.model, []
    for title, what, ports in (
        ("INPUT", "arguments", model.inputs),
        ("OUTPUT", "results", model.outputs),
    ):
        names = ", ".join(string_literal(port.name) for port in ports)
        lines.append(f"/// What the ONNX file calls the {what} of `forward`.")
        lines.append(f"pub const {title}_NAMES: [&str; {len(ports)}] = [{names}];")
    for title, description, words in model.vocabulary.constants():
        names = ", ".join(map(string_literal, words))
        lines += [f"/// {description}", f"pub const {title}: [&str; {len(words)}] = [{names}];"]
    return "\n".join(["impl Model {", *_indented(lines), "}\n"])


def draft(program: Program) -> str:
    return _Printer(program).source()


def kernels_of(program: Program) -> set[str]:
    return (
        used_kernels(unmarked(_Printer(program).body())) if program.options.has_kernels else set()
    )


def crate_items(program: Program) -> str:
    """What a crate's root has besides the model."""
    return f"pub use burn;\n{weights_constant(program)}"


class _Printer:
    def __init__(self, program: Program) -> None:
        self.program = program
        # A list that is only looked into needs no Vec.
        self.fixed_lists = {var for k in program.kinds for var in never_moved(k.instances[0].body)}

    def source(self) -> str:
        body = self.body()
        imports, kernels = _imports(unmarked(body)), used_kernels(unmarked(body))
        if not self.program.options.single_file:
            module = "pub mod kernels;\n\n" if kernels else ""
            return f"{CRATE_HEAD}\n{module}{imports}\n{crate_items(self.program)}\n{body}"
        if kernels:
            body += f"\npub mod kernels {{\n{kernel_source(kernels, has_feature=False)}}}\n"
        return f"{_INCLUDED_HEAD}\n{imports}\n{body}"

    def body(self) -> str:
        blocks = [*map(_stub, self.program.stubs), *map(self._definition, self.program.kinds)]
        items = [*("\n".join(lines) + "\n" for lines in blocks), *decoder_items(self.program)]
        support = called_functions(unmarked("".join(items)), "unonnx.codegen.burn")
        if not self.program.options.has_kernels:
            support = list(map(without_kernels, support))
        return "\n".join([*support, *items, *loader_items(self.program), _names(self.program)])

    def _definition(self, kind: Kind) -> Iterator[str]:
        instance = kind.instances[0]
        is_model = instance is self.program.top
        if instance.is_function and not is_model:
            yield from self._function(f"fn {defined(kind.name)}", [], kind)
            return
        yield from ("#[derive(Module, Debug)]", f"pub struct {defined(kind.name)} {{")
        flags = [parameter.name for parameter in kind.parameters if parameter.is_flag]
        yield from (f"    pub {n}: {'bool' if n in flags else 'usize'}," for n in kind.kept_sizes)
        for entry in instance.fields:
            yield f"    pub {defined(entry.name, kind.name)}: {_field_type(entry)},"
        yield from ("}", "", f"impl {kind.name} {{")
        if is_model:
            yield "    /// Builds the model with untrained weights."
        yield from _indented(_constructor(kind))
        yield ""
        if is_model:
            yield from _indented(self._doc_comment())
        if is_model and DECODING in instance.extras:
            yield from _indented(_forward_of_decoder(instance))
            yield from _indented(self._function("fn run", ["&self"], kind))
        else:
            yield from _indented(self._function("pub fn forward", ["&self"], kind))
        yield "}"

    def _doc_comment(self) -> Iterator[str]:
        yield "/// Runs the model."
        for title, entries in zip(("Inputs:", "Outputs:"), signature(self.program), strict=True):
            if entries:
                yield from ("///", f"/// {title}")
                yield from (f"/// {line}" for line in doc_lines(entries, "- {}: `{}`", "  ", 92))

    def _function(self, head: str, receiver: list[str], kind: Kind) -> Iterator[str]:
        instance = kind.instances[0]
        read = {var for statement in all_statements(instance.body) for var in statement.reads()}
        parameters = receiver + [
            f"{_binding(var) if var in read else '_' + var.name}: {var.annotation}"
            for var in instance.parameters
        ]
        body = list(self._body(instance.body))
        if instance is self.program.top and self.program.tree.model.decoder:
            body.insert(0, cache_check(self.program))
        yield from _allowances(len(parameters), len(instance.results), body)
        returns = f" -> {_tuple(instance.results)}" if instance.results else ""
        yield f"{head}({', '.join(parameters)}){returns} {{"
        yield from _indented(body)
        yield "}"

    def _body(self, body: list[Statement]) -> Iterator[str]:
        # Clippy wants a last `let` that is only passed on to be the block's own value.
        is_tail = ends_by_passing_on(body) and not body[-2].codes[0].gives_array
        for statement in body[: -1 if is_tail else None]:
            yield from self._statement(statement, is_tail and statement is body[-2])

    def _statement(self, statement: Statement, is_tail: bool) -> Iterator[str]:
        values = render_owned(statement)
        names = [_binding(v) if v in statement.live_after else "_" for v in statement.targets]
        match statement.kind:
            case "let" if is_tail:
                yield values[0]
            case "let":
                if statement.targets[0] in self.fixed_lists:
                    values[0] = values[0].removeprefix("vec!")
                is_array = statement.codes[0].gives_array
                pattern = f"[{', '.join(names)}]" if is_array else _tuple(names)
                if pattern != unmarked(values[0]):
                    yield f"let {pattern} = {values[0]};"
            case "sizes":
                yield f"let [{', '.join(names)}] = {values[0]}.dims();"
            case "assign":
                yield f"{_tuple([var.name for var in statement.targets])} = {_tuple(values)};"
            case "do":
                yield f"{values[0]};"
            case "return" | "result":
                yield from [_tuple(values)] if values else []
            case "break":
                yield from (f"if {values[0]} {{", "    break;", "}")
            case "require":
                yield marked(statement.mark, f"assert!({', '.join(values)});")
            case "if":
                first, *rest = self._branches(statement)
                is_bound = names and not is_tail
                yield from (f"let {_tuple(names)} = {first}" if is_bound else first, *rest)
                yield "};" if is_bound else "}"
            case "for":
                (body,) = statement.bodies
                read = {var for inner in all_statements(body) for var in inner.reads()}
                names = [var.name if var in read else "_" for var in statement.targets]
                yield f"for {_tuple(names)} in {values[0]} {{"
                yield from (*_indented(self._body(body)), "}")

    def _branches(self, statement: Statement) -> Iterator[str]:
        then, otherwise = statement.bodies
        yield f"if {render_owned(statement)[0]} {{"
        yield from _indented(self._body(then))
        if is_else_if(otherwise):
            first, *rest = self._branches(otherwise[0])
            yield from (f"}} else {first}", *rest)
        elif lines := list(self._body(otherwise)):
            yield from ("} else {", *_indented(lines))


def _forward_of_decoder(model: Instance) -> Iterator[str]:
    inputs = model.parameters[:-1]
    parameters = ", ".join(f"{var.name}: {var.annotation}" for var in inputs)
    yield from _allowances(len(inputs) + 1, len(model.results), [])
    yield f"pub fn forward(&self, {parameters}) -> {_tuple(model.results)} {{"
    yield f"    self.run({', '.join(var.name for var in inputs)}, false)"
    yield from ("}", "", "/// While `decoding`, only the last position's logits are computed.")


def _stub(stub: Stub) -> Iterator[str]:
    yield from (f"/// {line}".rstrip() for line in stub.doc)
    yield from ["#[allow(unused_variables)]"] if stub.parameters else []
    yield from _allowances(len(stub.parameters), len(stub.results), [])
    parameters = ", ".join(f"{name}: {annotation}" for name, annotation in stub.parameters)
    yield f"fn {defined(stub.name)}({parameters}) -> {_tuple(list(stub.results))} {{"
    yield from (f'    todo!("{stub.name}")', "}")


def _binding(var: Var) -> str:
    return f"mut {var.name}" if var.is_mutable else var.name


def _allowances(arguments: int, results: int, body: list[str]) -> Iterator[str]:
    """Lints about what the model itself dictates."""
    numbers = re.findall(r"(?<![\w.])\d+\.\d+(?![\de])", "\n".join(body))
    lints = {
        "approx_constant": any(resembles_constant(float(number)) for number in numbers),
        "too_many_arguments": arguments > _MOST_ARGUMENTS,
        "type_complexity": results > _MOST_RESULTS,
    }
    if names := [f"clippy::{name}" for name, applies in lints.items() if applies]:
        yield f"#[allow({', '.join(names)})]"


def _field_type(entry: Field) -> str:
    member = entry.members[0]
    name = member.child.kind.name if member.child else member.annotation
    if member.condition:
        return f"Option<{name}>"
    return name if entry.form == "one" else f"Vec<{name}>"


def _build(entry: Field) -> str:
    if condition := entry.members[0].condition:
        return f"{text_of(condition)}.then(|| {text_of(entry.members[0].build)})"
    if entry.form == "one":
        return text_of(entry.members[0].build)
    if len(entry.runs) == 1:
        member, count = entry.runs[0]
        return f"(0..{text_of(count)}).map(|_| {text_of(member.build)}).collect()"
    if any(count.code for _, count in entry.runs):
        first, *rest = (
            f"(0..{text_of(count)}).map(|_| {text_of(member.build)})"
            if count.code or count.value > 1
            else f"core::iter::once({text_of(member.build)})"
            for member, count in entry.runs
        )
        return first + "".join(f".chain({run})" for run in rest) + ".collect()"
    builds = [text_of(member.build) for member, count in entry.runs for _ in range(count.value)]
    return f"vec![{', '.join(builds)}]"


def _constructor(kind: Kind) -> Iterator[str]:
    values = {name: text_of(size) for name, size in kind.kept_sizes.items()}
    values |= {entry.name: _build(entry) for entry in kind.instances[0].fields}
    device = "device" if any("device)" in value for value in values.values()) else "_device"
    parameters = [
        *(f"{p.name}: {'bool' if p.is_flag else 'usize'}" for p in kind.parameters),
        f"{device}: &Device",
    ]
    yield from _allowances(len(parameters), 1, [])
    yield f"pub fn new({', '.join(parameters)}) -> Self {{"
    yield "    Self {"
    yield from (
        f"        {name}," if name == v else f"        {name}: {v}," for name, v in values.items()
    )
    yield from ("    }", "}")
