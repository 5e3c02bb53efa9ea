"""Confine this process, then become the job's: `python -m unonnx.sandbox.launch RULES COMMAND...`.

It is a program of its own because a worker has threads, and so can't safely run code after a fork.
"""

import json
import os
import resource
import sys
from contextlib import suppress
from pathlib import Path

from unonnx.sandbox import landlock, libc, paths, proc, seccomp


def confine(folder: str, readable: list[str], memory_bytes: int, gpu: bool) -> None:
    """Apply all that this system offers. `missing_protections` tells the operator the rest."""
    os.chdir(folder)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform != "linux":
        return
    # Not RLIMIT_AS: mapped weights and CUDA take far more addresses than memory.
    _, ceiling = resource.getrlimit(resource.RLIMIT_DATA)
    limit = memory_bytes if ceiling == resource.RLIM_INFINITY else min(memory_bytes, ceiling)
    resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
    # Should the machine run out all the same, the kernel kills the job and not its worker.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    has_landlock = landlock.version() >= landlock.FILES_SINCE
    for_gpu = paths.for_gpus() + proc.thread_names() if gpu and has_landlock else []
    libc.drop_privileges()
    if has_landlock:
        rules = [(folder, landlock.WRITE), *((path, landlock.READ) for path in readable)]
        landlock.restrict(rules + paths.installed_software() + for_gpu)
    if seccomp.available():
        seccomp.restrict()


if __name__ == "__main__":
    confine(**json.loads(sys.argv[1]))
    os.execvp(sys.argv[2], sys.argv[2:])
