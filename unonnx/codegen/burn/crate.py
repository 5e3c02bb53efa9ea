"""Write the Cargo crate."""

import shutil
import subprocess
from importlib import resources
from pathlib import Path
from string import Template

from unonnx.codegen.burn.loaders import load_call, load_imports
from unonnx.codegen.burn.printer import CRATE_HEAD, Printer
from unonnx.codegen.burn.syntax import RESERVED, string_literal
from unonnx.codegen.emit.classes import finish_classes
from unonnx.codegen.emit.instances import Parameter
from unonnx.codegen.emit.program import Program
from unonnx.codegen.emit.readme import readme
from unonnx.codegen.ir.graph import Port
from unonnx.codegen.source.code import Code, Size, code, joined
from unonnx.codegen.weights import dtype_code

_PACKAGE = "unonnx.codegen.burn"
_TEMPLATE = resources.files(_PACKAGE) / "template"


def finish(program: Program) -> None:
    finish_classes(program, RESERVED, True, _arguments)


def draft(program: Program) -> str:
    """The source of a finished program, before it is formatted."""
    return Printer(program).source()


def write_bundle(program: Program, out: Path) -> str:
    """All but the weights. Returns the model's source."""
    finish(program)
    options = program.options
    (out / "rustfmt.toml").write_bytes((_TEMPLATE / "rustfmt.toml").read_bytes())
    file, source = options.source_file("burn"), _formatted(draft(program), out)
    texts = {
        **_manifests(embeds=options.load_strategy == "embedded"),
        "src/lib.rs": _including_library(needs_std=options.load_strategy == "file"),
        file: source,
        "examples/run.rs": _formatted(_example(program), out),
        "README.md": readme(program, _PACKAGE, source=file, load=load_call(program)),
    }
    for name, text in texts.items():
        (out / name).parent.mkdir(exist_ok=True)
        (out / name).write_text(text, "utf-8", newline="\n")
    return source


def _manifests(embeds: bool) -> dict[str, str]:
    manifest, lock = ((_TEMPLATE / n).read_text("utf-8") for n in ("Cargo.toml", "Cargo.lock"))
    if embeds:  # Burn borrows static memory only through the bytes crate, which it has built.
        dependency = 'bytes = { version = "1", default-features = false }'
        manifest = manifest.replace("\n\n[dev-", f"\n{dependency}\n\n[dev-")
        own = 'name = "model"\nversion = "0.1.0"\ndependencies = [\n "burn",\n'
        lock = lock.replace(own, f'{own} "bytes",\n')
    return {"Cargo.toml": manifest, "Cargo.lock": lock}


def _including_library(needs_std: bool) -> str:
    """The library around a single file, so that the very file is what gets validated."""
    head = CRATE_HEAD.partition("\n")[0] + "\n" if needs_std else CRATE_HEAD
    return f'{head}\ninclude!("../model.rs");\n'


def _arguments(sizes: list[tuple[Parameter, Size]]) -> Code:
    return joined((code("{}, ", size) for _, size in sizes), "")


def _example(program: Program) -> str:
    model = program.model
    arguments = [f"inputs.read({string_literal(p.name)}, {_type(p)})?" for p in model.inputs]
    # A file holds each name once, though a graph may list an output twice.
    results = {
        port.name: f"outputs{f'.{at}' if len(model.outputs) > 1 else ''}, {_type(port)}"
        for at, port in enumerate(model.outputs)
    }
    outputs = [f"output({string_literal(name)}, {result})" for name, result in results.items()]
    return Template((_TEMPLATE / "run.rs").read_text("utf-8")).substitute(
        imports=load_imports(program),
        load=load_call(program),
        inputs="inputs" if arguments else "_inputs",
        arguments=", ".join(arguments),
        outputs=", ".join(outputs),
    )


def _type(port: Port) -> str:
    return f"Dtype::{dtype_code(port.dtype)}, {port.rank}"


def _formatted(source: str, crate: Path) -> str:
    """Without a working rustfmt the source is the same but for its line breaks."""
    if not (rustfmt := shutil.which("rustfmt")):
        return source
    command = [rustfmt, "--edition=2024", "--config-path", str(crate / "rustfmt.toml")]
    done = subprocess.run(command, input=source, capture_output=True, encoding="utf-8", check=False)
    return done.stdout if done.returncode == 0 else source
