"""The Cargo crate around the model's source."""

import subprocess
from importlib import resources
from string import Template

from unonnx.codegen.bundle.readme import readme
from unonnx.codegen.bundle.weights import dtype_code
from unonnx.codegen.burn.loaders import load_call, load_imports
from unonnx.codegen.burn.printer import CRATE_HEAD
from unonnx.codegen.burn.syntax import string_literal
from unonnx.codegen.emit.program import Program
from unonnx.codegen.emit.target import Formatted
from unonnx.codegen.ir.graph import Port

_PACKAGE = "unonnx.codegen.burn"
_TEMPLATE = resources.files(_PACKAGE) / "template"


def crate_files(program: Program) -> dict[str, str]:
    options = program.options
    source = options.source_file("burn")
    files = {
        **_manifests(embeds=options.load_strategy == "embedded"),
        "rustfmt.toml": (_TEMPLATE / "rustfmt.toml").read_text("utf-8"),
        "examples/run.rs": _example(program),
        "README.md": readme(program, _PACKAGE, source=source, load=load_call(program)),
    }
    if options.single_file:
        files["src/lib.rs"] = _including_library(needs_std=options.load_strategy == "file")
    return files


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


def _example(program: Program) -> str:
    model = program.tree.model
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


def rustfmt(text: str) -> Formatted:
    """Without a working rustfmt the source is the same but for its line breaks."""
    command = ["rustfmt", "--edition=2024", f"--config-path={_TEMPLATE / 'rustfmt.toml'}"]
    try:
        done = subprocess.run(command, input=text, capture_output=True, encoding="utf-8")
    except OSError as error:
        cause = f"could not be started ({error.strerror})"
    else:
        if done.returncode == 0:
            return Formatted(done.stdout)
        said = done.stderr.strip().partition("\n")[0]
        cause = f"failed ({said or f'status {done.returncode}'})"
    note = f"rustfmt {cause}, so long lines are not broken. `cargo fmt` will break them."
    return Formatted(text, (note,))
