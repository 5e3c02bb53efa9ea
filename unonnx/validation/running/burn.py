"""Builds a Burn bundle and runs its example."""

import os
import re
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from unonnx.options import Device
from unonnx.pipeline import cargo
from unonnx.pipeline.process import describe_exit
from unonnx.validation import NotRun
from unonnx.validation.running import EXCERPT_LENGTH, BundleFailed, Run, finished_run
from unonnx.validation.tensors import Tensors, write_safetensors

_PROBES = Path(__file__).with_name("probes.rs")


class BurnRunner:
    def __init__(
        self, bundle: Path, device: Device, scratch: Path, on_stage: Callable[[str], None]
    ) -> None:
        self._bundle, self._scratch, self._on_stage = bundle, scratch, on_stage
        self._executable = scratch / "run"
        self.versions: dict[str, str] = {}
        # The crate enables Burn's flex backend alone.
        self.notes = ["Burn bundles are validated on the CPU."] if device == "cuda" else []

    def load(self, probed_source: str | None = None) -> None:
        try:
            if probed_source is not None:
                cargo.build_example(self._probed_crate(probed_source), self._executable)
                return
            self.versions["rustc"] = cargo.rust_version()
            self._on_stage("dependencies")
            cargo.build_dependencies()
            self._on_stage("compile")
            cargo.build_example(self._bundle, self._executable)
            self.versions |= cargo.burn_version(self._bundle)
        except cargo.ToolchainError as error:
            raise NotRun(str(error)[:EXCERPT_LENGTH]) from None
        except cargo.BuildError as error:
            # The first of a compiler's errors is the one that matters.
            excerpt = str(error)[:EXCERPT_LENGTH]
            raise BundleFailed(f"The crate failed to build.\n{excerpt}") from None

    def run(self, inputs: Tensors, journal: Path | None = None) -> Run:
        source, destination = self._scratch / "inputs", self._scratch / "outputs"
        write_safetensors(source, inputs)
        result = subprocess.run(
            [self._executable, source, destination],
            cwd=self._bundle,
            env=os.environ | ({"UNONNX_JOURNAL": str(journal)} if journal else {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
        )
        if result.returncode != 0:
            last_words = result.stderr.strip()[-EXCERPT_LENGTH:]
            ending = describe_exit(result.returncode)
            return Run(error=f"The process {ending}.\n{last_words}".strip())
        timing = re.search(r"^forward took (\d+\.?\d*) ms$", result.stderr, re.MULTILINE)
        return finished_run(destination, float(timing[1]) / 1000 if timing else None)

    def _probed_crate(self, source: str) -> Path:
        crate = self._scratch / "probed"
        # The weights are large, and are read from the bundle unless the source embeds them.
        weights = [] if "include_bytes!" in source else ["*.bpk"]
        ignore = shutil.ignore_patterns("target", ".*", *weights)
        shutil.copytree(self._bundle, crate, ignore=ignore, copy_function=shutil.copyfile)
        library = f"{source}\n{_PROBES.read_text(encoding='utf-8')}"
        (crate / "src" / "lib.rs").write_text(library, encoding="utf-8")
        return crate
