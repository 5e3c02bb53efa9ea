"""Forking on Linux, from a process that has started no threads."""

import os
import signal
import traceback
from collections.abc import Callable
from contextlib import suppress


class Fork:
    """Runs a function in a copy of this process. Its methods are those of `subprocess.Popen`."""

    def __init__(self, main: Callable[[], object]) -> None:
        self._status: int | None = None
        self.pid = os.fork()
        if self.pid == 0:
            # The copy must never return into its parent's code.
            try:
                main()
                os._exit(0)
            except BaseException:
                try:
                    traceback.print_exc()
                except MemoryError:  # The parent reads the cause from these last words.
                    os.write(2, b"MemoryError\n")
            finally:
                os._exit(1)

    def wait(self) -> int:
        if self._status is None:
            self._status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        return self._status

    def kill(self) -> None:
        if self._status is None:
            os.kill(self.pid, signal.SIGKILL)


def keep_only_streams(stdin: int, stdout: int, stderr: int) -> None:
    """Take these as the standard streams, and close whatever else a fork has inherited."""
    for standard, descriptor in enumerate((stdin, stdout, stderr)):
        os.dup2(descriptor, standard)
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor > 2:
            with suppress(OSError):  # The listing's own is closed already.
                os.close(descriptor)
