"""A worker's GPUs: checked when it starts, and shared out among its jobs."""

import logging
import random
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from unonnx.config.settings import Settings
from unonnx.pipeline import with_default_device
from unonnx.pipeline.gpu_check import check_gpus
from unonnx.processes import gpus
from unonnx.processes.environment import on_gpu
from unonnx.processes.gpus import Gpu, GpuCheck
from unonnx.schemas import Conversion

log = logging.getLogger(__name__)


def check_at_start(settings: Settings, expects_one: bool) -> GpuCheck:
    if gpus.has_gpu_driver():
        found = check_gpus(None if settings.sandbox == "off" else settings.job_memory_bytes)
    else:
        found = GpuCheck(faults=[gpus.NO_DRIVER] if expects_one else [])
    for gpu in found.working:
        log.info("GPU %s works: %s", gpu.id, gpu.name)
    for fault in found.faults:
        log.warning("a GPU fails to start: %s", fault)
    return found


def wants_cuda(conversion: Conversion) -> bool:
    device = with_default_device(conversion.options, conversion.target).device
    is_default = device == "auto" and conversion.target == "pytorch"
    return conversion.options.run_validation and (device == "cuda" or is_default)


class GpuPool:
    """Gives each job the GPU with the fewest jobs, and of those the one that has rested longest."""

    def __init__(self, working: Sequence[Gpu] = ()) -> None:
        self._lock = threading.Lock()
        # Shuffled, so that several workers on one machine don't all begin with the same.
        self._jobs = {gpu.id: 0 for gpu in random.sample(working, len(working))}

    @contextmanager
    def serving(self, conversion: Conversion) -> Iterator[None]:
        if not (self._jobs and wants_cuda(conversion)):
            yield
            return
        with self._lock:
            chosen = min(self._jobs, key=self._jobs.__getitem__)
            self._jobs[chosen] += 1
        try:
            with on_gpu(chosen):
                yield
        finally:
            with self._lock:
                # To the end of the line.
                self._jobs[chosen] = self._jobs.pop(chosen) - 1
