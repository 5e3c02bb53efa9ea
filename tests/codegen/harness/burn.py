"""Lint, build and run many Burn bundles as one program, which takes far less time than each alone.

Each bundle's `src/lib.rs` is a module, and is called by its own example's `run`. The one change is
that all of them share one build of the kernels.
"""

import hashlib
import json
import os
import re
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from filelock import FileLock

from tests.support import require_program
from unonnx.processes import cargo
from unonnx.validation.tensors import flattened, items_of, read_safetensors, write_safetensors

TEMPLATE = Path(__file__).parents[3] / "unonnx" / "codegen" / "burn" / "template"
KERNELS = TEMPLATE.with_name("kernels")
_LIBRARIES = ("burn", "bytes", "pulp", "rayon", "safetensors")
_RUN = re.compile(r"^fn run\(.*?^}\n", re.DOTALL | re.MULTILINE)
# Only this file gets std's prelude, so each library shows that it imports what it needs of alloc.
_HEAD = """#![no_std]
extern crate std;
use std::prelude::rust_2024::*;
use std::{format, vec};
"""
_MAIN = """
fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [case, weights, source, destination] = arguments.as_slice() else { unreachable!() };
    let bytes = std::fs::read(source)?;
    let inputs = Inputs { file: SafeTensors::deserialize(&bytes)?, device: Device::flex() };
    let outputs = match case.as_str() {
        ARMS
        _ => unreachable!(),
    }?;
    let mut views = Vec::new();
    for Output { name, dtype, shape, data } in &outputs {
        views.push((*name, TensorView::new(*dtype, shape.clone(), data.as_bytes())?));
    }
    Ok(safetensors::serialize_to_file(views, None, destination.as_ref())?)
}
"""


@cache
def dependency_flags(*features):
    """What rustc needs to use the shared build of Burn without taking Cargo's lock each time."""
    require_program("cargo")
    with tempfile.TemporaryDirectory() as folder:
        crate = Path(folder)
        for name in ("Cargo.toml", "Cargo.lock"):
            shutil.copyfile(TEMPLATE / name, crate / name)
        (crate / "src").mkdir()
        (crate / "src" / "lib.rs").touch()
        (crate / "examples").mkdir()
        (crate / "examples" / "run.rs").write_text("fn main() {}")
        with cargo.exclusive_target_dir(crate):
            built = cargo.cargo(
                "build",
                crate,
                "--example=run",
                "--message-format=json",
                f"--features={','.join(features)}",
            )
    assert built.returncode == 0, built.stderr
    flags = [f"-Ldependency={path}" for path in sorted(cargo.target_dir().glob("*/release/deps"))]
    flags.append(f"-Ldependency={cargo.target_dir() / 'release' / 'deps'}")  # Macros.
    for message in map(json.loads, built.stdout.splitlines()):
        name = message.get("target", {}).get("name")
        if message["reason"] == "compiler-artifact" and name in _LIBRARIES:
            flags.append(
                f"--extern={name}={next(f for f in message['filenames'] if f.endswith('.rlib'))}"
            )
    return flags


@cache
def _built_kernels():
    """All kernels as a library called `kernels`, which is kept beside the build of Burn."""
    sources = [file.read_text() for file in sorted(KERNELS.glob("*.rs"))]
    key = repr([sources, dependency_flags()]).encode()
    library = cargo.cache_dir() / "test-kernels" / f"lib{hashlib.sha256(key).hexdigest()[:16]}.rlib"
    library.parent.mkdir(exist_ok=True)
    with FileLock(library.with_suffix(".lock")):
        if not library.exists():
            command = ["rustc", "--edition=2024", "--crate-type=lib", '--cfg=feature="kernels"']
            command += ["-Cembed-bitcode=no", "-o", library, KERNELS / "kernels.rs"]
            subprocess.run([*command, *dependency_flags()], check=True)
    return library


def compile_program(main, *features, manifest_dir=None, flags=()):
    """Build `main` with clippy beside it. Returns the diagnostics, none if there is a program."""
    command = [require_program("clippy-driver"), "--edition=2024", "--error-format=json"]
    command += [
        "-Dwarnings",
        '--cfg=feature="std"',
        "-Cstrip=symbols",
        "-o",
        main.with_suffix(""),
        main,
    ]
    command += ['--cfg=feature="kernels"'] * ("kernels" in features)
    command += [*flags, *dependency_flags(*(name for name in features if name != "kernels"))]
    environment = os.environ | {"CARGO_MANIFEST_DIR": str(manifest_dir or main.parent)}
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    messages = [json.loads(line) for line in done.stderr.splitlines() if line.startswith("{")]
    assert done.returncode == 0 or messages, done.stderr
    return messages if done.returncode else []


def _rustfmt(*arguments):
    command = [require_program("rustfmt"), "--edition=2024", *arguments]
    return subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)


def format_in_place(files):
    """A file that doesn't parse stays as it is, and `Batch` blames its bundle."""
    _rustfmt(*files)


def _output(tensors, declared):
    if declared.name in tensors:
        return tensors[declared.name]
    return items_of(declared.name, tensors) or (
        None if declared.type.HasField("optional_type") else []
    )


class Batch:
    def __init__(self, bundles, folder):
        """`bundles` are folders. `faults` has what the tools say against each of them."""
        self.numbers, self.folder = {bundle: at for at, bundle in enumerate(bundles)}, folder
        self.faults = self._misformatted()
        while self.numbers.keys() - self.faults.keys() and (messages := self._build()):
            known = len(self.faults)
            for message in messages:
                if bundle := self._blamed(message):
                    self.faults[bundle] = self.faults.get(bundle, "") + message["rendered"]
            assert len(self.faults) > known, "".join(message["rendered"] for message in messages)

    def _misformatted(self):
        done = _rustfmt("--check", "-l", *(bundle / "src" / "lib.rs" for bundle in self.numbers))
        report = done.stdout + done.stderr
        objected = (bundle for bundle in self.numbers if f"{bundle}{os.sep}" in report)
        return dict.fromkeys(objected, f"rustfmt objects:\n{done.stderr}")

    def _build(self):
        shared = _RUN.sub("", (TEMPLATE / "run.rs").read_text()).replace(
            "use $library::Model;\n", ""
        )
        shared = re.sub(r"^//!.*|\$\{imports}|^use std::time.*", "", shared, flags=re.MULTILINE)
        shared = re.sub(r"^fn main\(.*?^}\n", "", shared, flags=re.DOTALL | re.MULTILINE)
        shared += (TEMPLATE / "containers.rs").read_text()
        modules, arms = [], []
        for bundle, at in self.numbers.items():
            if bundle in self.faults:
                continue
            run = _RUN.search((bundle / "examples" / "run.rs").read_text())[0]
            (self.folder / f"run{at}.rs").write_text(
                f"use super::*;\nuse model{at}::Model;\npub {run}"
            )
            source = (bundle / "src" / "lib.rs").read_text().replace("pub mod kernels;", "")
            (library := bundle / "src" / "in_batch.rs").write_text(source)
            modules.append(f'#[path = "{library}"]\npub mod model{at};\nmod run{at};\n')
            load = f"model{at}::Model::from_file(weights, &inputs.device)"
            arms.append(f'"{at}" => run{at}::run(&{load}, &inputs),')
        main = self.folder / "main.rs"
        main.write_text(_HEAD + shared + "".join(modules) + _MAIN.replace("ARMS", "\n".join(arms)))
        return compile_program(main, flags=[f"--extern=kernels={_built_kernels()}"])

    def _blamed(self, message):
        text = json.dumps(message["spans"])
        for bundle, at in self.numbers.items():
            if f"{bundle}/src" in text or f"run{at}.rs" in text:
                return bundle
        return None

    def run(self, case, bundle):
        assert bundle not in self.faults, self.faults[bundle]
        source, destination = self.folder / "in.safetensors", self.folder / "out.safetensors"
        weights = bundle / "model.bpk"
        results = []
        for feed in case.feeds:
            write_safetensors(source, flattened(feed))
            command = [
                self.folder / "main",
                str(self.numbers[bundle]),
                weights,
                source,
                destination,
            ]
            done = subprocess.run(command, capture_output=True, text=True, timeout=120)
            assert done.returncode == 0, done.stderr
            outputs = read_safetensors(destination)
            results.append([_output(outputs, entry) for entry in case.model.graph.output])
        return results
