"""The fork server's program. Its stdin is a socket from the worker.

    server            imports, then only forks
    └─ keeper         one for each job: kills the job's process group, and tells how it ended
       └─ job         confines itself, then reads its request
          └─ helpers  run the original model, and the bundle

The server receives nothing but descriptors, so a job can't inherit anything of another. It never
runs torch or onnxruntime, because their thread pools and CUDA don't survive a fork.
"""

import gc
import json
import os
import signal
import socket
import sys
import tempfile
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from unonnx.pipeline import child
from unonnx.processes.fork import Fork, keep_only_streams
from unonnx.sandbox.launch import confine
from unonnx.validation.helpers import preload_helpers

_PRELOADED = ("unonnx.codegen", "unonnx.pipeline.proving", "unonnx.validation.layers.examiner")
_NICENESS = 5


def main() -> None:
    _give_way()
    preload_helpers()
    for name in _PRELOADED:
        import_module(name)
    # A collection in a fork would otherwise touch, and so copy, every page that holds an object.
    gc.freeze()
    # What a library has printed would otherwise reach the worker as a job's first line.
    sys.stdout.flush()
    # The kernel reaps the keepers.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    worker = socket.socket(fileno=sys.stdin.fileno())
    # Until the worker goes, however it does.
    with suppress(ConnectionError):
        worker.sendall(b".")
        while descriptors := socket.recv_fds(worker, 1, 4)[1]:
            Fork(partial(_keep, *descriptors))
            for descriptor in descriptors:
                os.close(descriptor)


def _give_way() -> None:
    """Jobs inherit a low priority, so that an API on the same machine stays quick."""
    niceness = os.nice(_NICENESS)
    # Linux may schedule each session as one group, and the server is a session of its own.
    with suppress(OSError):
        Path("/proc/self/autogroup").write_text(str(niceness))


def _keep(leash: int, *streams: int) -> None:
    """The job lives until the worker lets go of the leash, or dies."""
    # A worker must not queue jobs on a socket that only keepers hold open.
    os.dup2(leash, sys.stdin.fileno())
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    environment, rules = json.loads(sys.stdin.buffer.readline())
    job = Fork(partial(_run, environment, rules, *streams))
    # The job does this too, so the group exists whichever of the two runs first.
    os.setpgid(job.pid, job.pid)
    for stream in streams:
        os.close(stream)
    with suppress(ConnectionError):
        os.read(leash, 1)
    # The job hasn't been waited for, so its id can't belong to another group yet.
    os.killpg(job.pid, signal.SIGKILL)
    with suppress(ConnectionError):
        os.write(leash, b"%d" % job.wait())


def _run(environment: dict[str, str], rules: dict[str, Any] | None, *streams: int) -> None:
    os.setpgid(0, 0)
    keep_only_streams(*streams)
    os.environ.clear()
    os.environ.update(environment)
    # An import may have looked it up, and it is remembered.
    tempfile.tempdir = None
    if rules is not None:
        confine(**rules)
    child.main()


if __name__ == "__main__":
    main()
