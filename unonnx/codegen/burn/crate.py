"""Write the Cargo crate."""

import shutil
import subprocess
from importlib import resources
from pathlib import Path
from string import Template

from unonnx.codegen.burn.printer import Printer
from unonnx.codegen.burn.syntax import RESERVED, string_literal
from unonnx.codegen.emit.classes import finish_classes
from unonnx.codegen.emit.code import Code, Size, code, joined
from unonnx.codegen.emit.instances import Parameter
from unonnx.codegen.emit.listing import LineMarks, SourceLine
from unonnx.codegen.emit.program import Program
from unonnx.codegen.emit.readme import readme
from unonnx.codegen.ir.graph import Model
from unonnx.codegen.weights import dtype_code, write_burnpack

_PACKAGE = "unonnx.codegen.burn"
_TEMPLATE = resources.files(_PACKAGE) / "template"


def finish(program: Program) -> None:
    finish_classes(program, RESERVED, True, _arguments)


def draft(program: Program, marks: LineMarks | None = None) -> str:
    """The source of a finished program, before it is formatted."""
    return Printer(program, marks or LineMarks("//", [])).source()


def write_bundle(program: Program, out: Path) -> list[SourceLine]:
    finish(program)
    for name in ("Cargo.toml", "Cargo.lock", "rustfmt.toml"):
        (out / name).write_bytes((_TEMPLATE / name).read_bytes())
    marks = LineMarks("//", program.kinds)
    library, source_map = marks.strip(_formatted(draft(program, marks), out), "src/lib.rs")
    texts = {
        "src/lib.rs": library,
        "examples/run.rs": _formatted(_example(program.model), out),
        "README.md": readme(program, _PACKAGE),
    }
    for name, text in texts.items():
        (out / name).parent.mkdir(exist_ok=True)
        (out / name).write_text(text, "utf-8", newline="\n")
    write_burnpack(out / "model.bpk", dict(program.top.tensors()))
    return source_map


def _arguments(sizes: list[tuple[Parameter, Size]]) -> Code:
    return joined((code("{}, ", size) for _, size in sizes), "")


def _example(model: Model) -> str:
    body = model.body
    arguments = [
        f"inputs.read({string_literal(name)}, Dtype::{dtype_code(value.dtype)}, {value.rank})?"
        for name, value in zip(model.input_names, body.inputs, strict=True)
    ]
    # A file holds each name once, though a graph may list an output twice.
    positions = {name: at for at, name in enumerate(model.output_names)}
    outputs = [
        f"output({string_literal(name)}, outputs{f'.{at}' if len(body.outputs) > 1 else ''}, "
        f"Dtype::{dtype_code(body.outputs[at].dtype)}, {body.outputs[at].rank})"
        for name, at in positions.items()
    ]
    return Template((_TEMPLATE / "run.rs").read_text("utf-8")).substitute(
        inputs="inputs" if arguments else "_inputs",
        arguments=", ".join(arguments),
        outputs=", ".join(outputs),
    )


def _formatted(source: str, crate: Path) -> str:
    """Without a working rustfmt the source is the same but for its line breaks."""
    if not (rustfmt := shutil.which("rustfmt")):
        return source
    command = [rustfmt, "--edition=2024", "--config-path", str(crate / "rustfmt.toml")]
    done = subprocess.run(command, input=source, capture_output=True, encoding="utf-8", check=False)
    return done.stdout if done.returncode == 0 else source
