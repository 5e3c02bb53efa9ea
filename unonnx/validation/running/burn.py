"""Builds a Burn bundle and runs its example."""

import os
import re
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from unonnx.options import Options
from unonnx.processes import cargo
from unonnx.processes.failures import HostFailed, describe_exit, fault_of_exit
from unonnx.validation.errors import NotRun
from unonnx.validation.running import EXCERPT_LENGTH, BundleFailed, Run, finished_run, overdue_run
from unonnx.validation.tensors import Tensors, write_safetensors

_PROBES = Path(__file__).with_name("probes.rs")
_DEVICE_TEST = Path(__file__).with_name("device.rs")
_DEVICE_TEST_SECONDS = 300
_CAUSE_LENGTH = 600


class BurnRunner:
    def __init__(
        self, bundle: Path, options: Options, scratch: Path, on_stage: Callable[[str], None]
    ) -> None:
        self._bundle, self._scratch, self._on_stage = bundle, scratch, on_stage
        self._options = options
        self._executable = scratch / "run"
        self._back_end = cargo.gpu_back_end(options.device)
        self._device = "cpu"
        self.versions: dict[str, str] = {}
        self.notes: list[str] = []

    def load(self, probed_source: str | None = None) -> None:
        try:
            if probed_source is not None:
                crate = self._probed_crate(probed_source)
                cargo.build_example(crate, self._executable, self._back_end)
                return
            self.versions["rustc"] = cargo.rust_version()
            self._on_stage("dependencies")
            if self._options.device in ("cuda", "wgpu"):
                self._try_the_gpu()
            if not self._back_end:
                cargo.build_dependencies()
            self._on_stage("compile")
            cargo.build_example(self._bundle, self._executable, self._back_end)
            self.versions |= cargo.burn_version(self._bundle)
        except cargo.ToolchainError as error:
            raise NotRun(str(error)[:EXCERPT_LENGTH], "install_rust") from None
        except cargo.BuildError as error:
            # The first of a compiler's errors is the one that matters.
            excerpt = str(error)[:EXCERPT_LENGTH]
            raise BundleFailed(f"The crate failed to build.\n{excerpt}") from None

    def run(
        self, inputs: Tensors, deadline: float, journal: Path | None = None, timed: bool = False
    ) -> Run:
        source, destination = self._scratch / "inputs", self._scratch / "outputs"
        write_safetensors(source, inputs)
        variables = {"UNONNX_JOURNAL": str(journal or "")}
        try:
            result = self._execute([source, destination], variables, deadline)
        except subprocess.TimeoutExpired:
            raise overdue_run(deadline) from None
        if result.returncode != 0 and self._back_end:
            return self._retry_on_the_cpu(result.stderr, inputs, deadline, journal)
        if result.returncode != 0:
            return self._failed_run(result)
        # No time is given: Burn is built unoptimised here, so it would say nothing of a release.
        return finished_run(destination, None, self._device)

    def decode(self, inputs: Tensors, deadline: float) -> Run:
        return self.run(inputs, deadline)  # The example program knows these inputs by their names.

    def _retry_on_the_cpu(
        self, complaint: str, inputs: Tensors, deadline: float, journal: Path | None
    ) -> Run:
        """The source is the same for every back end, so what fails on a GPU alone, that lacks."""
        back_end, device = self._back_end, self._device
        self._back_end, self._device = None, "cpu"
        run = self.run(inputs, deadline, journal)
        if run.error:
            self._back_end, self._device = back_end, device
        else:
            self.notes.append(
                f"Burn's {back_end} back end can't run this model, so the CPU was used from then "
                f"on. {_last_words(complaint)}"
            )
        return run

    def _failed_run(self, result: subprocess.CompletedProcess[str]) -> Run:
        last_words = result.stderr.strip()[-EXCERPT_LENGTH:]
        if fault := fault_of_exit(result.returncode, last_words):
            raise HostFailed(fault)
        file = re.escape(self._options.source_file("burn"))
        panic = re.search(rf"panicked at (?:src/\.\./)?{file}:(\d+):", result.stderr)
        error = f"The process {describe_exit(result.returncode)}.\n{last_words}".strip()
        return Run(error=error, device=self._device, line=int(panic[1]) if panic else None)

    def _try_the_gpu(self) -> None:
        """Without a model, so that a machine that has no GPU isn't taken for a wrong bundle."""
        if (cause := self._start_the_gpu()) is not None:
            self._back_end = None
            self.notes.append(
                f"Burn's {self._options.device} back end was asked for but isn't available, "
                f"so the CPU was used. {cause}"
            )

    def _start_the_gpu(self) -> str | None:
        """Returns the cause of a failure."""
        if not self._back_end:
            return "NVIDIA's driver, libcuda, was not found."
        test = _DEVICE_TEST.read_text(encoding="utf-8")
        try:
            cargo.build_dependencies(self._back_end, test, self._executable)
            result = self._execute([], {}, _DEVICE_TEST_SECONDS)
        except cargo.ToolchainError as error:
            return f"It doesn't build: {_last_words(str(error))}"
        except subprocess.TimeoutExpired:
            return f"It didn't start within {_DEVICE_TEST_SECONDS} seconds."
        if result.returncode != 0:
            return f"It {describe_exit(result.returncode)}: {_last_words(result.stderr)}"
        self._device = f"{self._back_end} ({result.stdout.strip()})"
        return None

    def _execute(
        self, arguments: list[Path], variables: dict[str, str], seconds: float
    ) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [self._executable, *arguments],
            cwd=self._bundle,
            env=os.environ | variables | {"BURN_DEVICE": self._back_end or "flex"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=seconds,
        )

    def _probed_crate(self, source: str) -> Path:
        crate = self._scratch / "probed"
        # The weights are large, and are read from the bundle unless the source embeds them.
        weights = [] if "include_bytes!" in source else ["*.bpk"]
        ignore = shutil.ignore_patterns("target", ".*", *weights)
        shutil.copytree(self._bundle, crate, ignore=ignore, copy_function=shutil.copyfile)
        probed = f"{source}\n{_PROBES.read_text(encoding='utf-8')}"
        (crate / self._options.source_file("burn")).write_text(probed, encoding="utf-8")
        return crate


def _last_words(output: str) -> str:
    """A panic's message, or else the end of the output."""
    panic = re.search(r"panicked at .*\n(.+)", output)
    return panic[1][:_CAUSE_LENGTH] if panic else " ".join(output.split())[-_CAUSE_LENGTH:]
