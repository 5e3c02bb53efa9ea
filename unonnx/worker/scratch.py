"""A job's folder on the worker's disk, which goes away even if the worker is killed."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX = "unonnx-job-"
_WORK = "work"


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
