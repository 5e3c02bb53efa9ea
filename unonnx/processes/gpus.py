"""What is known of this machine's GPUs."""

import os

from pydantic import BaseModel

# NVIDIA's driver, WSL's, and AMD's, whose build of torch also calls its devices `cuda`.
_DRIVERS = ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd")
NO_DRIVER = "This machine shows no GPU: /dev/nvidiactl is missing."


class Gpu(BaseModel):
    # What CUDA_VISIBLE_DEVICES is set to, to get it alone.
    id: str
    name: str
    memory_bytes: int


class GpuCheck(BaseModel):
    """The GPUs that torch has computed on, and why any other failed."""

    working: list[Gpu] = []
    faults: list[str] = []


def has_gpu_driver() -> bool:
    return any(map(os.path.exists, _DRIVERS))


def gpu_id(index: int) -> str:
    """Of the device that CUDA gives this number in this process."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[index].strip() if visible else str(index)
