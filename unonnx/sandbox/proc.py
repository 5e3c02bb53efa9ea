"""Let a job name its threads through /proc, without which NVIDIA's drivers from 570 on don't start.

Landlock would bind a rule for /proc/self to one process, and a job has several. So all of /proc is
opened. That leaves a plain user only its own processes' files, but root the kernel's settings too.
"""

import os
import struct
from contextlib import suppress
from pathlib import Path

from unonnx.sandbox import landlock
from unonnx.sandbox.libc import call

_CLONE_NEWNS = 0x20000
_MS_BIND, _MS_REC, _MS_SLAVE = 1 << 12, 1 << 14, 1 << 19
# The number is the same on every architecture.
_MOUNT_SETATTR, _AT_FDCWD, _AT_RECURSIVE = 442, -100, 0x8000
_READ_ONLY = struct.pack("=QQQQ", 1, 0, 0, 0)
_KERNEL_CONTROLS = ("/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus", "/proc/fs")


def thread_names() -> list[tuple[str, int]]:
    """Landlock's rule, or none if it would be unsafe. Call it before privileges are dropped."""
    if os.geteuid() == 0:
        # A container's root may not mount, but its engine has made these read-only already.
        with suppress(PermissionError):
            _keep_only_processes_writable()
        if not all(map(_is_shut, _KERNEL_CONTROLS)):
            return []
    return [("/proc", landlock.OVERWRITE)]


def _keep_only_processes_writable() -> None:
    """In a mount namespace of this process's own."""
    call("unshare", _CLONE_NEWNS)
    call("mount", None, b"/", None, _MS_REC | _MS_SLAVE, None)
    for entry in Path("/proc").iterdir():
        if not (entry.name.isdecimal() or entry.is_symlink()):
            path = bytes(entry)
            call("mount", path, path, None, _MS_BIND | _MS_REC, None)
            attributes = (_READ_ONLY, len(_READ_ONLY))
            call("syscall", _MOUNT_SETATTR, _AT_FDCWD, path, _AT_RECURSIVE, *attributes)


def _is_shut(path: str) -> bool:
    return not os.path.exists(path) or bool(os.statvfs(path).f_flag & os.ST_RDONLY)
