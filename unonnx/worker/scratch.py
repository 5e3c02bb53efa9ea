"""A job's folder on the worker's disk, which goes away even if the worker is killed."""

import errno
import fcntl
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from unonnx.store.disks import Disk

_PREFIX = "unonnx-job-"
_WORK = "work"

_Document = TypeVar("_Document", bound=BaseModel)


def keep_to_tmpdir() -> None:
    """Python would take another folder for good if this one were full at first use."""
    folder = os.path.abspath(os.path.expanduser(os.environ.get("TMPDIR") or "/tmp"))
    if tempfile.tempdir is None and os.path.isdir(folder):
        tempfile.tempdir = folder


def disk() -> Disk:
    return Disk.of(Path(tempfile.gettempdir()))


def blame_if_full() -> None:
    """For a job that went wrong. Not every program can still say why when the disk is full."""
    if not disk().has_room():
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def is_unusable() -> bool:
    """It is gone or read-only, or has no inode left, which free blocks don't show."""
    try:
        tempfile.TemporaryFile().close()
    except OSError:
        return True
    return False


def trouble() -> str | None:
    """Why no job could work here now, for /readyz."""
    if os.path.isdir(tempfile.gettempdir()) and not disk().has_room():
        return "The disk of a worker's TMPDIR is full."
    return "A worker's TMPDIR can't be written." if is_unusable() else None


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yields an empty folder. Its parent is private too, but out of the confined job's reach."""
    with (
        tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True) as name,
        _locked(name, fcntl.LOCK_EX),
    ):
        work = Path(name).resolve() / _WORK
        work.mkdir()
        yield work


def without_paths(document: _Document) -> _Document:
    """Libraries name a job's files by their whole path, which is no business of its owner."""
    top = json.dumps(os.path.realpath(tempfile.gettempdir()), ensure_ascii=False)[1:-1]
    folder = rf"{re.escape(top)}/{_PREFIX}\w+/{_WORK}/(model/|(inputs|functions)-\d+/)?"
    text, count = re.subn(folder, "", document.model_dump_json())
    return document.model_validate_json(text) if count else document


def remove_abandoned() -> None:
    """The system releases a killed worker's lock, and that is how its folder is known."""
    # A folder is locked before it gets its content, so a new one is never taken for abandoned.
    for work in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/{_WORK}"):
        with suppress(OSError), _locked(work.parent, fcntl.LOCK_EX | fcntl.LOCK_NB):
            shutil.rmtree(work.parent)


@contextmanager
def _locked(folder: str | Path, how: int) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, how)
        yield
    finally:
        os.close(descriptor)
