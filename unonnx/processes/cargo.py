"""Builds bundles against one shared build of Burn's dependencies."""

import json
import os
import re
import shutil
import subprocess
import tempfile
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from ctypes.util import find_library
from pathlib import Path

import platformdirs
from filelock import FileLock

from unonnx.options import Device
from unonnx.processes import progress
from unonnx.processes.failures import HostFailed, fault_of_exit

TEMPLATE = Path(__file__).parents[1] / "codegen" / "burn" / "template"

# Optimising all of Burn would take most of a first verdict's time. Only the bundle's own crate is
# optimised, and the crates with the innermost loops that its kernels leave to Burn.
_OPTIMISED = ("gemm-common", "gemm-f32", "libm")
_SETTINGS = (
    'profile.release.package."*".opt-level=0',
    *(f"profile.release.package.{name}.opt-level=3" for name in _OPTIMISED),
    "profile.release.lto=false",
    "profile.release.incremental=false",
)
# A job's sandbox drops these, and would then find the shared build stale.
_OWN_BUILD_VARIABLES = re.compile(
    r"RUSTC.*|CARGO_(INCREMENTAL|BUILD_(?!JOBS).*|TARGET_.*|PROFILE_(?!RELEASE_OPT_LEVEL).*)"
)
_VARIABLES = {
    # Being empty, these also override Cargo's configuration files.
    "CARGO_ENCODED_RUSTFLAGS": "",
    "RUSTC_WRAPPER": "",
    "RUSTC_WORKSPACE_WRAPPER": "",
    "CARGO_TERM_QUIET": "false",
    "CARGO_TERM_VERBOSE": "false",
    "CARGO_TERM_PROGRESS_WHEN": "always",
    "CARGO_TERM_PROGRESS_WIDTH": "80",
}
_PROGRESS = re.compile(r" +Building \[[=> ]*\] (\d+)/(\d+)")
_STATUS = re.compile(r" +(Blocking|Compiling|Download(ing|ed)|Fetch|Finished|Updating) | +$")


class ToolchainError(Exception):
    """This machine can't build any bundle."""


class BuildError(Exception):
    """This bundle doesn't compile."""


def cache_dir() -> Path:
    if configured := os.environ.get("UNONNX_CACHE_DIR"):
        return Path(configured).expanduser().absolute()
    return platformdirs.user_cache_path("unonnx")


def target_dir() -> Path:
    return cache_dir() / "cargo-target"


def rust_version() -> str:
    """The version of the installed Rust, which is new enough for Burn."""
    manifest = tomllib.loads((TEMPLATE / "Cargo.toml").read_text(encoding="utf-8"))
    needed = manifest["package"]["rust-version"]
    advice = f"It takes Rust {needed} or newer, from https://rustup.rs or `rustup update`."
    if not (shutil.which("cargo") and shutil.which("rustc")):
        raise ToolchainError(f"No Rust toolchain was found for Burn. {advice}")
    answer = _run("rustc", "--version")
    found = re.match(r"rustc (\d+\.\d+\.\d+)", answer.stdout)
    if found is None:
        raise ToolchainError(f"rustc doesn't start. {advice}\n{answer.stderr}".strip())
    if _numbers(found[1]) < _numbers(needed):
        raise ToolchainError(f"Rust {found[1]} is too old for Burn. {advice}")
    return found[1]


def burn_version(crate: Path) -> dict[str, str]:
    """The version of Burn that a crate is locked to, keyed by its name."""
    packages = tomllib.loads((crate / "Cargo.lock").read_text(encoding="utf-8"))["package"]
    return {entry["name"]: entry["version"] for entry in packages if entry["name"] == "burn"}


def gpu_back_end(device: Device) -> str | None:
    """The crate's feature for a device, unless flex will do or the driver is plainly missing."""
    has_driver = device == "wgpu" or (device == "cuda" and find_library("cuda"))
    return device if has_driver else None


def build_dependencies(
    feature: str | None = None, example: str = "fn main() {}\n", executable: Path | None = None
) -> None:
    """Build a crate with no model in it: minutes the first time, and a moment after that.

    Whatever fails here is the machine's fault, so what fails afterwards is the bundle's.
    """
    with tempfile.TemporaryDirectory() as folder:
        crate = Path(folder)
        for name in ("Cargo.toml", "Cargo.lock"):
            shutil.copyfile(TEMPLATE / name, crate / name)
        for name, source in (("src/lib.rs", ""), ("examples/run.rs", example)):
            (crate / name).parent.mkdir()
            (crate / name).write_text(source)
        try:
            build_example(crate, executable or crate / "run", feature)
        except BuildError as error:
            raise ToolchainError(f"Burn's dependencies could not be built.\n{error}") from None


def build_example(crate: Path, executable: Path, feature: str | None = None) -> None:
    """Compile the crate's `run` example to `executable`, and write nothing into the crate."""
    with exclusive_target_dir(crate):
        arguments = ["--example=run", "--message-format=json-render-diagnostics"]
        result = cargo("build", crate, *arguments, f"--features={feature or ''}")
        _check(result)
        messages = [json.loads(line) for line in result.stdout.splitlines() if line[:1] == "{"]
        shutil.copy(next(filter(None, (m.get("executable") for m in messages))), executable)


@contextmanager
def exclusive_target_dir(crate: Path) -> Iterator[None]:
    """Hold the target folder, free of any other bundle's artefacts.

    To Cargo all bundles are one package, which it rebuilds only for files newer than its last
    build. Left alone it would hand out the previous bundle's executable.
    """
    try:
        manifest = tomllib.loads((crate / "Cargo.toml").read_text(encoding="utf-8"))
        package = f"--package={manifest['package']['name']}"
    except (OSError, ValueError, KeyError) as error:
        raise BuildError(f"Cargo.toml doesn't describe a package: {error}") from None
    with FileLock(cache_dir() / "cargo-target.lock"):
        # A killed job leaves its artefacts behind, so cleaning afterwards isn't enough.
        _check(cargo("clean", crate, package))
        try:
            yield
        finally:
            cargo("clean", crate, package)


def cargo(command: str, crate: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    build_dir = json.dumps(str(target_dir()), ensure_ascii=False)
    with _outside_workspaces(crate.absolute()) as folder:
        return _run(
            "cargo",
            command,
            "--release",
            "--locked",
            "--color=never",
            "--target=host-tuple",
            f"--manifest-path={folder / 'Cargo.toml'}",
            f"--target-dir={target_dir()}",
            f"--config=build.build-dir={build_dir}",
            *(f"--config={setting}" for setting in _SETTINGS),
            *arguments,
        )


@contextmanager
def _outside_workspaces(crate: Path) -> Iterator[Path]:
    """Cargo looks for a workspace along the path that it is given, and doesn't follow links."""
    if not any(os.path.exists(folder / "Cargo.toml") for folder in crate.parents):
        yield crate
        return
    with tempfile.TemporaryDirectory() as folder:
        link = Path(folder, "crate")
        link.symlink_to(crate, target_is_directory=True)
        yield link


def _check(result: subprocess.CompletedProcess[str]) -> None:
    if result.returncode == 0:
        return
    # Cargo outlives a compiler or linker that is killed, and says how that ended.
    killed = re.search(r"\(signal: (\d+)|terminated with signal (\d+)", result.stderr)
    status = -int(killed[1] or killed[2]) if killed else result.returncode
    # A diagnostic quotes the source, whose words prove nothing.
    own_words = re.sub(r"(?m)^ *\d* \|.*$", "", result.stderr)
    if fault := fault_of_exit(status, own_words):
        raise HostFailed(fault)
    raise BuildError(result.stderr.strip())


def _run(*command: str) -> subprocess.CompletedProcess[str]:
    folder = cache_dir()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ToolchainError(
            f"The cache folder {folder} can't be made ({error.strerror}). "
            "Set UNONNX_CACHE_DIR to another."
        ) from None
    inherited = {k: v for k, v in os.environ.items() if not _OWN_BUILD_VARIABLES.fullmatch(k)}
    with (
        tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as output,
        subprocess.Popen(
            command,
            # rustup and Cargo take settings from the working folder and all those above it.
            cwd=folder.anchor,
            env=inherited | _VARIABLES,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
        ) as process,
    ):
        diagnostics = "".join(_without_progress(process.stderr or ()))
        status = process.wait()
        output.seek(0)
        return subprocess.CompletedProcess(command, status, output.read(), diagnostics)


def _without_progress(lines: Iterable[str]) -> Iterator[str]:
    for line in lines:
        if steps := _PROGRESS.match(line):
            progress.tell(int(steps[1]), int(steps[2]))
        elif not _STATUS.match(line := line.replace("\x1b[K", "")):
            yield line


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".")]
