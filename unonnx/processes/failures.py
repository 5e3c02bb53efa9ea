"""How a job's process can fail, and whether the machine is to blame."""

import errno
import os
import re
import resource
import shutil
import signal
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from unonnx.report import HostCause, HostFault
from unonnx.sandbox import current_sandbox

# What an operator, a supervisor or the kernel sends. A faulty program dies of others.
_SENT = {signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT}
_SENT |= {signal.SIGXCPU}
_ERRNOS: dict[int, HostCause] = {
    errno.ENOSPC: "disk_full",
    errno.EDQUOT: "disk_full",
    errno.EFBIG: "disk_full",
    errno.ENOMEM: "out_of_memory",
    errno.EMFILE: "system",
    errno.ENFILE: "system",
    errno.EIO: "system",
}
# How Python, torch, onnxruntime, protobuf, Rust, LLVM and the loader report a failed allocation.
_NO_MEMORY = re.compile(
    r"MemoryError|bad_alloc|[Oo]ut of memory|unable to mmap|can't allocate memory"
    r"|[Ff]ailed to allocate|[Mm]emory allocation (of \d+ bytes |still )?failed|Arena alloc failed"
    r"|failed to map segment|cannot map zero-fill|could not create a primitive$",
    re.MULTILINE,
)
_NO_THREAD = re.compile(
    r"can't start new thread|pthread_create failed|Thread creation failed|failed to spawn thread"
)
_NEARLY_FULL_BYTES = 2**16


class Crashed(RuntimeError):
    """The job ended without a result."""


class HostFailed(Crashed):
    """The machine is at fault, so this says nothing about the model or its bundle."""

    def __init__(self, fault: HostFault) -> None:
        super().__init__(fault)
        self.fault = fault

    def __str__(self) -> str:
        return self.fault.detail


def fault_of_error(error: BaseException) -> HostFault | None:
    """The machine's fault that an exception, or one that led to it, reports."""
    link: BaseException | None = error
    while link is not None:
        if isinstance(link, HostFailed):
            return link.fault
        if fault := fault_in_text(f"{type(link).__name__}: {link}"):
            return fault
        link = link.__cause__ or link.__context__
    return None


def fault_in_text(text: str) -> HostFault | None:
    """The machine's fault that a library's or a tool's message reports."""
    for number, cause in _ERRNOS.items():
        if (words := os.strerror(number)) in text:
            return _fault(cause, words)
    if "No usable temporary directory" in text:  # `tempfile` could write nowhere.
        return _fault("disk_full", os.strerror(errno.ENOSPC))
    if found := _NO_MEMORY.search(text):
        return _fault("out_of_memory", found[0])
    if found := _NO_THREAD.search(text):
        # A thread's stack counts against the limit.
        return _fault("out_of_memory" if memory_limit() else "system", found[0])
    return None


def fault_of_exit(status: int, last_words: str = "") -> HostFault | None:
    """The machine's fault that ended a process. A negative status is a signal."""
    if -status in _SENT:
        detail = f"The process {describe_exit(status)}."
        return HostFault(cause="killed", signal=-status, detail=detail)
    if -status == signal.SIGXFSZ:
        return _fault("disk_full", os.strerror(errno.EFBIG))
    # A full disk takes no last words either.
    return fault_in_text(last_words) or _full_disk()


@contextmanager
def blaming_the_host() -> Iterator[None]:
    """Raise HostFailed in place of an error of the system that is the machine's fault."""
    try:
        yield
    except (OSError, MemoryError) as error:
        if fault := fault_of_error(error):
            raise HostFailed(fault) from error
        raise


def describe_exit(status: int) -> str:
    """The end of a sentence that starts with a process."""
    if status >= 0:
        return f"exited with status {status}"
    if status == -signal.SIGKILL:
        return "was killed (signal 9), by someone or by the system for lack of memory"
    verb = "was stopped by" if -status in _SENT else "died of"
    return f"{verb} signal {-status} ({signal.strsignal(-status)})"


def memory_limit() -> int | None:
    """The bytes that this process, or the job that it is starting, is limited to."""
    limits = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_DATA, resource.RLIMIT_AS)]
    if sandbox := current_sandbox():
        limits.append(sandbox.memory_bytes)
    return min((limit for limit in limits if limit != resource.RLIM_INFINITY), default=None)


def _fault(cause: HostCause, words: str) -> HostFault:
    limit = memory_limit()
    sentences = {
        "disk_full": "There is no room on the disk",
        "out_of_memory": f"Memory ran out at the limit of {limit:,} bytes"
        if limit
        else "Memory ran out",
        "system": "The system failed",
    }
    return HostFault(cause=cause, detail=f"{sentences[cause]} ({words}).")


def _full_disk() -> HostFault | None:
    try:
        is_full = shutil.disk_usage(tempfile.gettempdir()).free < _NEARLY_FULL_BYTES
    except OSError as error:
        return fault_of_error(error)
    return _fault("disk_full", os.strerror(errno.ENOSPC)) if is_full else None
