"""Try each GPU as a job would: in a helper of a child process, and so without importing torch."""

import sys
import tempfile
from contextlib import closing, nullcontext
from pathlib import Path

from unonnx.processes.failures import Crashed
from unonnx.processes.gpus import Gpu, GpuCheck, gpu_id
from unonnx.processes.lifetime import TimedOut, die_with_parent, read_child_lines
from unonnx.sandbox import Sandbox

_CHILD = [sys.executable, "-P", "-m", "unonnx.pipeline.gpu_check"]
_SECONDS = 180
_IN_THE_SANDBOX = "It works outside the sandbox, but not inside: "


def check_gpus(sandbox_memory: int | None) -> GpuCheck:
    """Given a job's memory limit, inside the sandbox."""
    found = _check(sandbox_memory)
    if found.working or sandbox_memory is None or not _check(None).working:
        return found
    # CUDA's first start makes /dev/nvidia-uvm, through a program that needs privileges.
    found = _check(sandbox_memory)
    return found if found.working else GpuCheck(faults=[_IN_THE_SANDBOX + f for f in found.faults])


def _check(sandbox_memory: int | None) -> GpuCheck:
    with tempfile.TemporaryDirectory() as folder:
        sandbox = sandbox_memory and Sandbox(Path(folder).resolve(), sandbox_memory, gpu=True)
        try:
            with (
                sandbox.applied() if sandbox else nullcontext(),
                closing(read_child_lines(_CHILD, b"", lambda: False, _SECONDS)) as lines,
            ):
                return GpuCheck.model_validate_json(next(lines))
        except TimedOut:
            return GpuCheck(faults=[f"CUDA did not start within {_SECONDS} seconds."])
        except Crashed as crash:
            return GpuCheck(faults=[str(crash)])


def _main() -> None:
    from unonnx.validation.helpers import Helpers
    from unonnx.validation.running.cuda import GpuFailed, count_gpus, start_gpu

    input()
    die_with_parent()
    found = GpuCheck()
    with Helpers() as helpers:
        try:
            count = count_gpus(helpers.torch, None)
        except GpuFailed as failure:
            count, found.faults = 0, [str(failure)]
        for index in range(count):
            try:
                found.working.append(Gpu(id=gpu_id(index), **start_gpu(helpers.torch, index, None)))
            except GpuFailed as failure:
                found.faults.append(f"GPU {gpu_id(index)}: {failure}")
    print(found.model_dump_json(), flush=True)


if __name__ == "__main__":
    _main()
