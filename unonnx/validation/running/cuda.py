"""Starting a GPU in `torch_script.py`, and telling its faults from a bundle's."""

import re
from typing import Any

from unonnx.processes.helper import Died, Helper

_CAUSE_LENGTH = 400
# How torch and NVIDIA's libraries say that they have no kernel for a dtype, a size or this GPU.
_LACKING = re.compile(
    r"^NotImplementedError|not implemented for|no kernel image|No available kernel"
    r"|_STATUS_NOT_SUPPORTED|_STATUS_ARCH_MISMATCH|unable to find an engine|cuFFT only supports"
    r"|32-bit index|32BitIndexMath|invalid configuration argument|Too much shared memory"
)
# After one of these, every later call in the process may fail too.
_BROKEN = re.compile(r"(CUDA|HIP|cuDNN|cuFFT|cusolver|nvrtc):? (driver )?error|device-side assert")


class GpuFailed(Exception):
    """Its text is the cause."""


def count_gpus(process: Helper, seconds: float | None) -> int:
    return int(_ask(process, seconds, action="count_gpus")["count"])


def start_gpu(process: Helper, index: int, seconds: float | None) -> dict[str, Any]:
    """Compute on it, and return its `name` and `memory_bytes`."""
    return _ask(process, seconds, action="start_gpu", index=index)


def lacks_an_operator(answer: dict[str, Any]) -> bool:
    return _LACKING.search(answer.get("message", "")) is not None


def is_broken(answer: dict[str, Any]) -> bool:
    """The process died, or must be replaced."""
    has_died = "error" in answer and "message" not in answer
    return has_died or _BROKEN.search(answer.get("message", "")) is not None


def cause_in(answer: dict[str, Any]) -> str:
    """The first line, since torch goes on with hints on debugging."""
    line = answer.get("message", answer["error"]).partition("\n")[0]
    return re.sub(r"^\w+Error: ", "", line)[:_CAUSE_LENGTH].rstrip(". ") + "."


def _ask(process: Helper, seconds: float | None, **request: object) -> dict[str, Any]:
    try:
        answer = process.ask(seconds, **request)
    except Died as death:
        answer = {"error": str(death)}
    if "error" in answer:
        raise GpuFailed(cause_in(answer))
    return answer
