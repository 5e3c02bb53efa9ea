"""The Cargo crate around the model's source."""

import re
import subprocess
from importlib import resources
from itertools import starmap
from string import Template

from unonnx.codegen.bundle.weights import dtype_code
from unonnx.codegen.burn.decoding import example_steps, output_places, with_cache_gathered
from unonnx.codegen.burn.kernel_source import kernel_source
from unonnx.codegen.burn.loaders import load_call, load_imports
from unonnx.codegen.burn.printer import CRATE_HEAD, crate_items, kernels_of
from unonnx.codegen.burn.readme import crate_readme
from unonnx.codegen.burn.syntax import string_literal
from unonnx.codegen.emit.program import Program
from unonnx.codegen.emit.target import Formatted
from unonnx.codegen.ir.graph import Port
from unonnx.errors import UsageError

_TEMPLATE = resources.files("unonnx.codegen.burn") / "template"
_LOCK_ENTRY = "\n\n[[package]]\n"


def crate_files(program: Program) -> dict[str, str]:
    options = program.options
    kernels = kernels_of(program)
    files = {
        **_manifests(options.name, options.load_strategy == "embedded", bool(kernels)),
        "rustfmt.toml": (_TEMPLATE / "rustfmt.toml").read_text("utf-8"),
        "examples/run.rs": _example(program),
        "README.md": crate_readme(program, _library(options.name), bool(kernels)),
    }
    if options.single_file:
        files["src/lib.rs"] = _including_library(program, bool(kernels))
    elif kernels:
        files["src/kernels.rs"] = kernel_source(kernels)
    return files


def _library(name: str) -> str:
    """What Rust code calls a package."""
    return name.replace("-", "_")


def _manifests(name: str, embeds: bool, has_kernels: bool) -> dict[str, str]:
    manifest, lock = ((_TEMPLATE / n).read_text("utf-8") for n in ("Cargo.toml", "Cargo.lock"))
    head, *entries = lock.rstrip().split(_LOCK_ENTRY)
    packages = [(entry.split('"')[1], entry) for entry in entries]
    own = dict(packages)["model"]
    packages.remove(("model", own))
    if _library(name).lower() in {_library(other) for other, _ in packages}:
        raise UsageError(f"The name {name!r} is taken by a crate that the bundle depends on.")
    if not has_kernels:
        manifest = re.sub(r'(?m)^(# .*\nkernels|pulp|rayon) = .*\n|, "kernels"', "", manifest)
        own = own.replace(' "pulp",\n "rayon",\n', "")
    if embeds:  # Burn borrows static memory only through the bytes crate, which it has built.
        dependency = 'bytes = { version = "1", default-features = false }'
        manifest = manifest.replace("\n\n[dev-", f"\n{dependency}\n\n[dev-")
        own = own.replace(' "burn",\n', ' "burn",\n "bytes",\n')
    packages.append((name, own.replace('"model"', f'"{name}"')))
    entries = [entry for _, entry in sorted(packages, key=lambda package: package[0])]
    return {
        "Cargo.toml": manifest.replace('"model"', f'"{name}"'),
        "Cargo.lock": _LOCK_ENTRY.join([head, *entries]) + "\n",
    }


def _including_library(program: Program, has_kernels: bool) -> str:
    """The library around a single file, so that the very file is what gets validated."""
    needs_std = has_kernels or program.options.load_strategy == "file"
    head = CRATE_HEAD.partition("\n")[0] + "\n" if needs_std else CRATE_HEAD
    source = program.options.source_file("burn")
    return f'{head}\n{crate_items(program)}\ninclude!("../{source}");\n'


def _example(program: Program) -> str:
    model = program.tree.model
    arguments = with_cache_gathered(program, list(map(_argument, model.inputs)))
    # A file holds each name once, though a graph may list an output twice.
    places = zip(model.outputs, output_places(program), strict=True)
    results = {port.name: (port, place) for port, place in places}
    is_plain = all(port.is_tensor for port in (*model.inputs, *model.outputs))
    files = ["run.rs"] if is_plain else ["run.rs", "containers.rs"]
    return Template("".join((_TEMPLATE / file).read_text("utf-8") for file in files)).substitute(
        library=_library(program.options.name),
        imports=load_imports(program),
        load=load_call(program),
        inputs="inputs" if arguments else "_inputs",
        steps=example_steps(program),
        arguments=", ".join(arguments),
        outputs=_outputs(list(results.values())),
    )


def _argument(port: Port) -> str:
    name = string_literal(port.name)
    read = f"inputs.read{'_list' * port.is_sequence}({name}, {_type(port)})"
    if not port.is_optional:
        return f"{read}?"
    first = string_literal(f"{port.name}[0]") if port.is_sequence else name
    return f"inputs.has({first}).then(|| {read}).transpose()?"


def _outputs(results: list[tuple[Port, str]]) -> str:
    def one(port: Port, tensor: str) -> str:
        function = "output_list" if port.is_sequence else "output"
        return f"{function}({string_literal(port.name)}, {tensor}, {_type(port)})"

    def several(port: Port, result: str) -> str:
        if port.is_sequence:
            return one(port, f"{result}.unwrap_or_default()" if port.is_optional else result)
        if port.is_optional:
            return f"Vec::from_iter({result}.map(|x| {one(port, 'x')}))"
        return f"vec![{one(port, result)}]"

    if all(port.is_tensor for port, _ in results):
        return f"vec![{', '.join(starmap(one, results))}]"
    return f"[{', '.join(starmap(several, results))}].into_iter().flatten().collect()"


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
