"""Runs a PyTorch bundle, by talking to `torch_script.py`."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from unonnx.processes.environment import TORCH_VARIABLES
from unonnx.processes.failures import HostFailed, describe_exit, fault_of_exit
from unonnx.processes.fork import Fork, keep_only_streams
from unonnx.validation import NotRun
from unonnx.validation.running import EXCERPT_LENGTH, BundleFailed, Run, finished_run
from unonnx.validation.tensors import Tensors, write_safetensors

_SCRIPT = Path(__file__).with_name("torch_script.py")
_preloaded: ModuleType | None = None


def preload_torch() -> None:
    """Have each `TorchProcess` start as a fork. Enter it before starting any thread."""
    global _preloaded
    # Without torch, the process that is started instead will say what is wrong.
    with suppress(ImportError, OSError):
        _preloaded = import_module(f"{__package__}.{_SCRIPT.stem}")


class TorchProcess:
    """An interpreter with torch imported, which takes seconds and is therefore kept."""

    def __enter__(self) -> Self:
        self._start(forked=_preloaded is not None)
        return self

    def __exit__(self, *exception: object) -> None:
        self._child.kill()
        self._child.wait()
        with suppress(BrokenPipeError):
            self._resources.close()

    def _start(self, forked: bool) -> None:
        self._resources = ExitStack()
        keep = self._resources.enter_context
        self._log = keep(tempfile.TemporaryFile())  # noqa: SIM115
        folder = keep(tempfile.TemporaryDirectory())
        (stdin, requests), (answers, stdout) = os.pipe(), os.pipe()
        self._requests = keep(os.fdopen(requests, "w", encoding="utf-8"))
        self._answers = keep(os.fdopen(answers, encoding="utf-8"))
        self._child: Fork | subprocess.Popen[bytes]
        try:
            if forked:
                self._child = Fork(partial(_run_script, folder, stdin, stdout, self._log.fileno()))
            else:
                self._child = subprocess.Popen(
                    [sys.executable, "-P", _SCRIPT],
                    cwd=folder,
                    env=TORCH_VARIABLES | os.environ,
                    stdin=stdin,
                    stdout=stdout,
                    stderr=self._log,
                )
        finally:
            os.close(stdin)
            os.close(stdout)

    @property
    def is_alive(self) -> bool:
        return self._child.poll() is None

    def ask(self, **request: object) -> dict[str, Any]:
        """The answer has an `error` if the request failed or the process died of it."""
        if not self.is_alive:
            self.__exit__()
            self._start(forked=False)  # By now this process has threads.
        with suppress(BrokenPipeError):
            print(json.dumps(request), file=self._requests, flush=True)
        if line := self._answers.readline():
            return dict(json.loads(line))
        ending = describe_exit(self._child.wait())
        self._log.seek(0)
        last_words = self._log.read().decode(errors="replace").strip()[-EXCERPT_LENGTH:]
        if fault := fault_of_exit(self._child.wait(), last_words):
            raise HostFailed(fault)
        return {"error": f"The process {ending}.\n{last_words}".strip()}


def _run_script(folder: str, *streams: int) -> None:
    keep_only_streams(*streams)
    os.chdir(folder)
    assert _preloaded is not None
    _preloaded.main()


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
