"""The environment variables that a job's processes get."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from unonnx.sandbox import Sandbox, harmless_variables

# On a busy machine, spinning threads slow a pass down many times over.
TORCH_VARIABLES = {"OMP_WAIT_POLICY": "PASSIVE"}

_gpu: ContextVar[str | None] = ContextVar("gpu", default=None)


@contextmanager
def on_gpu(gpu: str | None) -> Iterator[None]:
    """Show each child that this thread starts only this entry of CUDA_VISIBLE_DEVICES."""
    token = _gpu.set(gpu)
    try:
        yield
    finally:
        _gpu.reset(token)


def common_environment(confined: bool) -> dict[str, str]:
    """The part that is the same for every job."""
    if confined:
        inherited = harmless_variables()
    else:
        # The service's settings hold passwords and keys, and the child needs none of them.
        inherited = {
            name: value
            for name, value in os.environ.items()
            if name == "UNONNX_CACHE_DIR" or not name.upper().startswith(("UNONNX_", "AWS_"))
        }
    return inherited | {"ORT_DISABLE_TELEMETRY": "1"}


def job_environment(scratch: str, sandbox: Sandbox | None) -> dict[str, str]:
    own = {"HOME": scratch, "UNONNX_CACHE_DIR": str(sandbox.cache_dir)} if sandbox else {}
    if (gpu := _gpu.get()) is not None:
        own["CUDA_VISIBLE_DEVICES"] = gpu
    # A killed child can't tidy up, so its temporary files go where the parent removes them.
    return common_environment(confined=sandbox is not None) | own | {"TMPDIR": scratch}
