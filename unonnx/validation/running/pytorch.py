"""Runs a PyTorch bundle, by talking to `torch_script.py`."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

from unonnx.pipeline.process import describe_exit
from unonnx.validation import NotRun
from unonnx.validation.running import EXCERPT_LENGTH, BundleFailed, Run, finished_run
from unonnx.validation.tensors import Tensors, write_safetensors

_SCRIPT = Path(__file__).with_name("torch_script.py")


class TorchProcess:
    """An interpreter with torch imported, which takes seconds and is therefore kept."""

    def __enter__(self) -> Self:
        self._start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._child.kill()
        with suppress(BrokenPipeError):
            self._resources.close()

    def _start(self) -> None:
        self._resources = ExitStack()
        self._log = self._resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._child = self._resources.enter_context(
            subprocess.Popen(
                [sys.executable, "-P", _SCRIPT],
                cwd=self._resources.enter_context(tempfile.TemporaryDirectory()),
                # On a busy machine, spinning threads slow a pass down many times over.
                env={"OMP_WAIT_POLICY": "PASSIVE", **os.environ},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                encoding="utf-8",
            )
        )

    @property
    def is_alive(self) -> bool:
        return self._child.poll() is None

    def ask(self, **request: object) -> dict[str, Any]:
        """The answer has an `error` if the request failed or the process died of it."""
        if not self.is_alive:
            self.__exit__()
            self._start()
        assert self._child.stdin is not None and self._child.stdout is not None
        with suppress(BrokenPipeError):
            print(json.dumps(request), file=self._child.stdin, flush=True)
        if line := self._child.stdout.readline():
            return dict(json.loads(line))
        ending = describe_exit(self._child.wait())
        self._log.seek(0)
        last_words = self._log.read().decode(errors="replace").strip()[-EXCERPT_LENGTH:]
        return {"error": f"The process {ending}.\n{last_words}".strip()}


class TorchRunner:
    def __init__(
        self, process: TorchProcess, bundle: Path, device: str, outputs: list[str], scratch: Path
    ) -> None:
        self._process, self._bundle, self._outputs = process, bundle, outputs
        self._device, self._scratch = device, scratch
        self._source: str | None = None
        self.versions: dict[str, str] = {}
        self.notes: list[str] = []

    def load(self, probed_source: str | None = None) -> None:
        self._source = probed_source
        setup = self._process.ask(action="describe", wants_cuda=self._device in ("auto", "cuda"))
        if "error" in setup:
            raise NotRun(f"PyTorch can't be imported.\n{setup['error']}")
        self.versions["torch"] = setup["version"]
        if self._device == "cuda" and not setup["has_cuda"]:
            self.notes.append("CUDA was asked for but isn't available, so the CPU was used.")
        if self._device in ("auto", "cuda"):
            self._device = "cuda" if setup["has_cuda"] else "cpu"
        answer = self._process.ask(
            action="load", bundle=str(self._bundle), source=probed_source, device=self._device
        )
        if not self._fell_back(answer) and "error" in answer:
            raise BundleFailed(f"The bundle failed to load.\n{answer['error'][-EXCERPT_LENGTH:]}")

    def run(self, inputs: Tensors, journal: Path | None = None) -> Run:
        if not self._process.is_alive:
            self.load(self._source)
        source, destination = self._scratch / "inputs", self._scratch / "outputs"
        write_safetensors(source, {str(at): array for at, array in enumerate(inputs.values())})
        answer = self._process.ask(
            action="run",
            source=str(source),
            destination=str(destination),
            names=self._outputs,
            journal=journal and str(journal),
        )
        if self._fell_back(answer):
            return self.run(inputs, journal)
        if "error" in answer:
            return Run(error=answer["error"][-EXCERPT_LENGTH:], device=self._device)
        return finished_run(destination, answer["seconds"], answer["device"])

    def _fell_back(self, answer: dict[str, Any]) -> bool:
        if self._device == "cpu" or not answer.get("is_out_of_memory"):
            return False
        self.notes.append("The GPU ran out of memory, so the CPU was used from then on.")
        self._device = "cpu"
        self.load(self._source)
        return True
