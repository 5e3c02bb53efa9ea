"""Runs a bundle's delivered files in a process of their own, as a user would."""

import json
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from unonnx.pipeline import cargo
from unonnx.pipeline.process import describe_exit
from unonnx.validation import NotRun
from unonnx.validation.tensors import Tensors, read_safetensors, write_safetensors

_TORCH_SCRIPT = Path(__file__).with_name("torch_script.py")
_EXCERPT_LENGTH = 4000


class BundleFailed(Exception):
    """The bundle doesn't build or load, so it ran on nothing."""


@dataclass(frozen=True)
class Execution:
    device: str
    versions: dict[str, str]
    outputs: list[Tensors | str]
    """For each input set, the outputs or why there are none."""


def run_pytorch(
    bundle: Path,
    input_sets: Sequence[Tensors],
    output_names: Sequence[str],
    scratch: Path,
    on_stage: Callable[[str], None],
) -> Execution:
    on_stage("run")
    for index, inputs in enumerate(input_sets):
        positional = {str(position): array for position, array in enumerate(inputs.values())}
        write_safetensors(scratch / f"{index}.in", positional)
    request = {"bundle": str(bundle), "sets": len(input_sets), "outputs": list(output_names)}
    failure = _execute([sys.executable, "-P", str(_TORCH_SCRIPT), json.dumps(request)], scratch)

    if not (scratch / "torch.version").exists():
        raise NotRun(f"PyTorch can't be imported.\n{failure}")
    if not (scratch / "loaded").exists():
        raise BundleFailed(
            f"The bundle failed to load.\n{_read_error(scratch / 'load') or failure}"
        )
    device = scratch / "device"
    return Execution(
        device=device.read_text() if device.exists() else "cpu",
        versions={"torch": (scratch / "torch.version").read_text()},
        outputs=[
            _read_error(scratch / str(index)) or _read_outputs(scratch / f"{index}.out", failure)
            for index in range(len(input_sets))
        ],
    )


def run_burn(
    bundle: Path, input_sets: Sequence[Tensors], scratch: Path, on_stage: Callable[[str], None]
) -> Execution:
    executable = scratch / "run"
    try:
        rust = cargo.rust_version()
        on_stage("dependencies")
        cargo.build_dependencies()
        on_stage("compile")
        cargo.build_example(bundle, executable)
    except cargo.ToolchainError as error:
        raise NotRun(str(error)[:_EXCERPT_LENGTH]) from None
    except cargo.BuildError as error:
        # The first of a compiler's errors is the one that matters.
        raise BundleFailed(f"The crate failed to build.\n{str(error)[:_EXCERPT_LENGTH]}") from None

    on_stage("run")
    outputs: list[Tensors | str] = []
    for index, inputs in enumerate(input_sets):
        source, destination = scratch / f"{index}.in", scratch / f"{index}.out"
        write_safetensors(source, inputs)
        failure = _execute([str(executable), str(source), str(destination)], bundle)
        outputs.append(failure or _read_outputs(destination, None))
    # The crate enables Burn's flex backend alone, and that runs on the CPU.
    return Execution("cpu", {"rustc": rust} | cargo.burn_version(bundle), outputs)


def _execute(command: Sequence[str], folder: Path) -> str | None:
    """Run a program, and say what went wrong if it failed."""
    result = subprocess.run(
        command,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
    )
    if result.returncode == 0:
        return None
    last_words = result.stderr.strip()[-_EXCERPT_LENGTH:]
    return f"The process {describe_exit(result.returncode)}.\n{last_words}".strip()


def _read_error(step: Path) -> str | None:
    path = step.with_suffix(".error")
    return path.read_text(encoding="utf-8")[-_EXCERPT_LENGTH:] if path.exists() else None


def _read_outputs(path: Path, failure: str | None) -> Tensors | str:
    if not path.exists():
        return failure or "It wrote no outputs."
    try:
        return read_safetensors(path)
    except ValueError as error:
        return failure or f"Its outputs can't be read: {error}."
