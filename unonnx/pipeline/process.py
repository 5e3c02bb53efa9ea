"""A child process that never outlives its job, and neither does anything that it starts."""

import os
import selectors
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress

from unonnx.sandbox import Sandbox, current_sandbox

_POLL_SECONDS = 0.1
# The parent has no memory limit, so it bounds what it takes from the child.
_MAX_LINE_BYTES = 2**26
_LOG_TAIL_BYTES = 4096


class Stopped(Exception):
    """The caller asked for the job to stop."""


class TimedOut(Exception):
    """The job ran past its time limit."""


class Crashed(RuntimeError):
    """The job ended without a result: a fault of unonnx, or the system killed it."""


def read_child_lines(
    command: Sequence[str], request: bytes, should_stop: Callable[[], bool], timeout: float | None
) -> Generator[bytes]:
    """Send a child one line and yield the lines that it prints.

    The caller closes the generator once it has its answer, which kills the child's process group.
    A child that ends before then has crashed. Inside `Sandbox.applied`, the child is confined.
    """
    deadline = None if timeout is None else time.monotonic() + timeout
    sandbox = current_sandbox()
    with (
        tempfile.TemporaryDirectory(
            prefix="unonnx-", dir=sandbox.folder if sandbox else None, ignore_cleanup_errors=True
        ) as scratch,
        tempfile.TemporaryFile() as log,
        selectors.DefaultSelector() as selector,
        subprocess.Popen(
            sandbox.wrap(command) if sandbox else command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            bufsize=0,
            env=_environment(scratch, sandbox),
            start_new_session=True,
        ) as child,
    ):
        assert child.stdin is not None and child.stdout is not None
        try:
            with suppress(BrokenPipeError):  # The child is dead already, which is reported below.
                child.stdin.write(request + b"\n")
            selector.register(child.stdout, selectors.EVENT_READ)
            unfinished = b""
            while True:
                if should_stop():
                    raise Stopped("The conversion was stopped.")
                if deadline is not None and time.monotonic() >= deadline:
                    raise TimedOut(f"The conversion ran past its limit of {timeout:g} seconds.")
                if selector.select(_POLL_SECONDS):
                    if not (chunk := child.stdout.read(1 << 16)):
                        break
                    *lines, unfinished = (unfinished + chunk).split(b"\n")
                    yield from lines
                    if len(unfinished) > _MAX_LINE_BYTES:
                        raise Crashed(f"The process sent over {_MAX_LINE_BYTES} bytes at once.")
        finally:
            # The child hasn't been waited for, so its id can't belong to another group yet.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)
        ending = describe_exit(child.wait())
        log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
        last_words = log.read().decode(errors="replace").strip().rpartition("\n")[2]
        raise Crashed(f"The process {ending}. {last_words}".strip())


def die_with_parent() -> None:
    """In the child: kill its process group when the parent goes, even by SIGKILL."""

    def watch() -> None:
        # The parent holds the other end of stdin open for as long as it lives.
        while os.read(sys.stdin.fileno(), 1):
            pass
        os.killpg(os.getpid(), signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()


def describe_exit(status: int) -> str:
    """The end of a sentence that starts with a process."""
    if status >= 0:
        return f"exited with status {status}"
    if status == -signal.SIGKILL:
        return "was killed, probably for lack of memory"
    return f"died of signal {-status} ({signal.strsignal(-status)})"


def _environment(scratch: str, sandbox: Sandbox | None) -> dict[str, str]:
    if sandbox is not None:
        inherited = sandbox.environment(home=scratch)
    else:
        # The service's settings hold passwords and keys, and the child needs none of them.
        inherited = {
            name: value
            for name, value in os.environ.items()
            if name == "UNONNX_CACHE_DIR" or not name.startswith(("UNONNX_", "AWS_"))
        }
    # A killed child can't tidy up, so its temporary files go where the parent removes them.
    return inherited | {"TMPDIR": scratch, "ORT_DISABLE_TELEMETRY": "1"}
