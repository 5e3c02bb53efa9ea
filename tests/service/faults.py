"""Real faults, on processes and file systems that a test has made itself."""

import errno
import os
import signal
import subprocess
from contextlib import contextmanager

from tests.service.processes import descendants
from tests.support import lacking, require_program

MIB = 2**20


@contextmanager
def frozen(process):
    """The process and all below it are stopped, while the kernel keeps their sockets open."""
    os.kill(process.pid, signal.SIGSTOP)
    tree = [process.pid, *descendants(process.pid)]
    signal_all(tree, signal.SIGSTOP)
    try:
        yield
    finally:
        signal_all(tree, signal.SIGCONT)


def signal_all(pids, number):
    for pid in pids:
        try:
            os.kill(pid, number)
        except ProcessLookupError:
            continue


class SmallDisk:
    def __init__(self, path):
        self.path = path

    def fill(self, leave=0):
        """As another program would. It takes whatever has become free since the last time."""
        with open(self.path / "filler", "ab", buffering=0) as filler:
            try:
                while True:
                    filler.write(bytes(MIB))
            except OSError as error:
                assert error.errno == errno.ENOSPC
            filler.truncate(filler.tell() - leave)

    def empty(self):
        (self.path / "filler").unlink()


@contextmanager
def small_disk(path, mebibytes):
    path.mkdir()
    command = [require_program("mount"), "-t", "tmpfs", "-o", f"size={mebibytes}m", "tmpfs", path]
    if (result := subprocess.run(command, capture_output=True, text=True)).returncode:
        lacking(f"a tmpfs can't be mounted: {result.stderr.strip()}")
    try:
        assert path.is_mount()
        yield SmallDisk(path)
    finally:
        subprocess.run(["umount", "--lazy", path], check=True)
