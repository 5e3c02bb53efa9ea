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
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import IO

from unonnx.processes.environment import job_environment
from unonnx.processes.failures import (
    Crashed,
    HostFailed,
    blaming_the_host,
    describe_exit,
    fault_of_exit,
)
from unonnx.sandbox import Sandbox, current_sandbox

POLL_SECONDS = 0.1
# The parent has no memory limit, so it bounds what it takes from the child.
_MAX_LINE_BYTES = 2**26
_LOG_TAIL_BYTES = 4096


class Stopped(Exception):
    """The caller asked for the job to stop."""


class TimedOut(Exception):
    """The job ran past its time limit."""


@dataclass(frozen=True)
class Start:
    """What a child starts with."""

    streams: tuple[int, int, int]
    environment: dict[str, str]
    sandbox: Sandbox | None
    # Raises once the child is no longer wanted.
    check: Callable[[], None]


# Kills the child's process group, and gives its exit status.
End = Callable[[], int]
Starter = Callable[[Start], End]


def read_child_lines(
    command: Sequence[str] | Starter,
    request: bytes,
    should_stop: Callable[[], bool],
    timeout: float | None,
) -> Generator[bytes]:
    """Send a child one line and yield the lines that it prints.

    The caller closes the generator once it has its answer, which kills the child's process group.
    A child that ends before then has crashed. Inside `Sandbox.applied`, the child is confined.
    """
    deadline = None if timeout is None else time.monotonic() + timeout

    def check() -> None:
        if should_stop():
            raise Stopped("The conversion was stopped.")
        if deadline is not None and time.monotonic() >= deadline:
            raise TimedOut(f"The conversion ran past its limit of {timeout:g} seconds.")

    sandbox = current_sandbox()
    start = command if callable(command) else partial(_spawn, command)
    with (
        blaming_the_host(),
        tempfile.TemporaryDirectory(
            prefix="unonnx-", dir=sandbox.folder if sandbox else None, ignore_cleanup_errors=True
        ) as scratch,
        tempfile.TemporaryFile() as log,
        ExitStack() as pipes,
    ):
        (stdin, requests), (answers, stdout) = pipe(pipes), pipe(pipes)
        with stdin, stdout:
            streams = (stdin.fileno(), stdout.fileno(), log.fileno())
            end = start(Start(streams, job_environment(scratch, sandbox), sandbox, check))
        try:
            with suppress(BrokenPipeError):  # The child is dead already, which is reported below.
                requests.write(request + b"\n")
            yield from _lines(answers, check)
        finally:
            status = end()
        raise crash(status, log)


def pipe(resources: ExitStack) -> tuple[IO[bytes], IO[bytes]]:
    reader, writer = os.pipe()
    return (
        resources.enter_context(open(reader, "rb", buffering=0)),
        resources.enter_context(open(writer, "wb", buffering=0)),
    )


def crash(status: int, log: IO[bytes]) -> Crashed:
    last_words = tail_of(log)
    if fault := fault_of_exit(status, last_words):
        return HostFailed(fault)
    last_line = last_words.rpartition("\n")[2]
    return Crashed(f"The process {describe_exit(status)}. {last_line}".strip())


def tail_of(log: IO[bytes]) -> str:
    log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
    return log.read().decode(errors="replace").strip()


def _spawn(command: Sequence[str], start: Start) -> End:
    stdin, stdout, stderr = start.streams
    child = subprocess.Popen(
        start.sandbox.wrap(command) if start.sandbox else command,
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        env=start.environment,
        start_new_session=True,
    )

    def end() -> int:
        # The child hasn't been waited for, so its id can't belong to another group yet.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)
        return child.wait()

    return end


def _lines(stream: IO[bytes], check: Callable[[], None]) -> Generator[bytes]:
    with selectors.DefaultSelector() as selector:
        selector.register(stream, selectors.EVENT_READ)
        unfinished = b""
        while True:
            check()
            if selector.select(POLL_SECONDS):
                if not (chunk := stream.read(1 << 16)):
                    return
                *lines, unfinished = (unfinished + chunk).split(b"\n")
                yield from lines
                if len(unfinished) > _MAX_LINE_BYTES:
                    raise Crashed(f"The process sent over {_MAX_LINE_BYTES} bytes at once.")


def die_with_parent() -> None:
    """In the child: kill its process group when the parent goes, even by SIGKILL."""

    def watch() -> None:
        # The parent holds the other end of stdin open for as long as it lives.
        while os.read(sys.stdin.fileno(), 1):
            pass
        os.killpg(os.getpid(), signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
