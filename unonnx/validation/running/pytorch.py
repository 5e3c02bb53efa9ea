"""Runs a PyTorch bundle, by talking to `torch_script.py`."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from unonnx.processes.failures import HostFailed, fault_in_text
from unonnx.processes.gpus import has_gpu_driver
from unonnx.processes.helper import Died, Helper, Overdue
from unonnx.validation.deadlines import Deadlines
from unonnx.validation.errors import NotRun, OutOfTime
from unonnx.validation.running import (
    EXCERPT_LENGTH,
    BundleFailed,
    Run,
    cuda,
    finished_run,
    overdue_run,
)
from unonnx.validation.signature import Input
from unonnx.validation.tensors import Tensors, write_safetensors

# What the script's further passes, which only time the model, can add to a run.
_TIMING_SECONDS = 2


class TorchRunner:
    def __init__(
        self,
        process: Helper,
        file: Path,
        device: str,
        outputs: list[str],
        scratch: Path,
        deadlines: Deadlines,
        ports: Sequence[Input] = (),
    ) -> None:
        self._process, self._file, self._outputs = process, file, outputs
        self._device, self._scratch, self._deadlines = device, scratch, deadlines
        self._ports = ports
        self._source: str | None = None
        self._gpu: str | None = None
        self.versions: dict[str, str] = {}
        self.notes: list[str] = []

    def load(self, probed_source: str | None = None) -> None:
        try:
            self._load(probed_source, self._deadlines.loading)
        except Overdue:
            raise OutOfTime("The bundle did not load", self._deadlines.loading) from None

    def run(
        self, inputs: Tensors, deadline: float, journal: Path | None = None, timed: bool = False
    ) -> Run:
        return self._execute(
            {str(at): array for at, array in enumerate(inputs.values())},
            deadline,
            action="run",
            layout=self._layout(inputs),
            names=self._outputs,
            journal=journal and str(journal),
            timed=timed,
        )

    def decode(self, inputs: Tensors, deadline: float) -> Run:
        return self._execute(inputs, deadline, action="decode")

    def _layout(self, inputs: Tensors) -> list[str | list[str] | None]:
        """For each argument of `forward`, the keys of its tensors."""
        keys = {name: str(at) for at, name in enumerate(inputs)}
        if not self._ports:
            return list(keys.values())
        layout: list[str | list[str] | None] = []
        for port in self._ports:
            own = [keys[each.name] for each in port.tensors_in(inputs)]
            if port.is_optional and not own:
                layout.append(None)
            else:
                layout.append(own if port.is_sequence else own[0])
        return layout

    def _execute(self, inputs: Tensors, deadline: float, **request: object) -> Run:
        if not self._process.has_started:
            self.load(self._source)
        source, destination = self._scratch / "inputs", self._scratch / "outputs"
        write_safetensors(source, inputs)
        seconds = deadline + bool(request.get("timed")) * _TIMING_SECONDS
        try:
            answer = self._ask(seconds, source=str(source), destination=str(destination), **request)
        except Overdue:
            raise overdue_run(deadline) from None
        if self._fell_back(answer):
            return self._execute(inputs, deadline, **request)
        if self._device != "cpu" and cuda.is_broken(answer):
            return self._retry_on_the_cpu(
                answer, partial(self._execute, inputs, deadline, **request)
            )
        if "error" in answer:
            error = answer["error"][-EXCERPT_LENGTH:]
            return Run(error=error, device=self._named(self._device), line=answer.get("line"))
        return finished_run(destination, answer["seconds"], self._named(answer["device"]))

    def _named(self, device: str) -> str:
        return f"cuda ({self._gpu})" if device.startswith("cuda") else device

    def _load(self, source: str | None, deadline: float) -> None:
        self._source = source
        setup = self._ask(deadline, action="describe")
        if "error" in setup:
            raise NotRun(f"PyTorch can't be imported.\n{setup['error']}", "install_torch")
        self.versions["torch"] = setup["version"]
        if self._device in ("auto", "cuda"):
            self._start_the_gpu(deadline)
        answer = self._ask(
            deadline, action="load", file=str(self._file), source=source, device=self._device
        )
        if not self._fell_back(answer) and "error" in answer:
            raise BundleFailed(f"The bundle failed to load.\n{answer['error'][-EXCERPT_LENGTH:]}")

    def _start_the_gpu(self, deadline: float) -> None:
        try:
            self._gpu = cuda.start_gpu(self._process, 0, deadline)["name"]
            self._device = "cuda"
        except cuda.GpuFailed as cause:
            if self._device == "cuda" or has_gpu_driver():
                self.notes.append(f"CUDA isn't available, so the CPU was used. {cause}")
            self._device = "cpu"

    def _ask(self, seconds: float, **request: object) -> dict[str, Any]:
        """The answer has an `error` if the request failed or the process died of it."""
        try:
            answer = self._process.ask(seconds, **request)
        except Died as death:
            return {"error": str(death)}
        if not self._gpu_is_full(answer) and (fault := fault_in_text(answer.get("message", ""))):
            raise HostFailed(fault)
        return answer

    def _gpu_is_full(self, answer: dict[str, Any]) -> bool:
        return self._device != "cpu" and bool(answer.get("is_out_of_memory"))

    def _fell_back(self, answer: dict[str, Any]) -> bool:
        """What a GPU has no room or no kernel for says nothing about the bundle."""
        if self._gpu_is_full(answer):
            self.notes.append("The GPU ran out of memory, so the CPU was used from then on.")
        elif self._device != "cpu" and cuda.lacks_an_operator(answer):
            self.notes.append(
                "The GPU lacks an operator of this model, so the CPU was used from then on. "
                + cuda.cause_in(answer)
            )
        else:
            return False
        self._move_to("cpu")
        return True

    def _retry_on_the_cpu(self, answer: dict[str, Any], execute: Callable[[], Run]) -> Run:
        """Only the CPU can tell whether the GPU failed, or the bundle, and at which line."""
        device = self._device
        self._process.stop()
        self._move_to("cpu")
        if (run := execute()).error:
            self._move_to(device)
        else:
            cause = cuda.cause_in(answer)
            self.notes.append(f"The GPU failed, so the CPU was used from then on. {cause}")
        return run

    def _move_to(self, device: str) -> None:
        self._device = device
        self.load(self._source)
