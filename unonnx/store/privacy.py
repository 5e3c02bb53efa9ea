"""Keep models and secrets on the local disk from the machine's other users."""

import logging
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

log = logging.getLogger(__name__)

_OTHERS = stat.S_IRWXG | stat.S_IRWXO


@contextmanager
def private_files() -> Iterator[None]:
    """Whatever this process creates is its user's alone. obstore has no other way to set a mode."""
    before = os.umask(_OTHERS)
    try:
        yield
    finally:
        os.umask(before)


def make_private_folder(folder: Path, ours: tuple[str, ...]) -> None:
    """`ours` are patterns for the entries that unonnx makes in it.

    The folder itself stays as it is if others may need it, such as a home folder.
    """
    folder.mkdir(0o700, parents=True, exist_ok=True)
    entries = {path for pattern in ours for path in folder.glob(pattern)}
    holds_nothing_else = entries >= set(folder.iterdir()) - {folder / "lost+found"}
    # An earlier version left these open, and the folder with them.
    exposed = [path for path in entries if _is_open(path)]
    for entry in exposed:
        # The top goes last, so that an interrupted pass is made again.
        for path in [*entry.rglob("*"), entry]:
            make_private(path)
    is_common = folder.stat().st_mode & stat.S_ISVTX or folder.resolve() == _home()
    if (holds_nothing_else or exposed) and not is_common:
        make_private(folder.resolve())


def make_private(path: Path) -> None:
    if _is_open(path):
        try:
            path.chmod(path.stat().st_mode & stat.S_IRWXU)
        except FileNotFoundError:
            pass
        except OSError as error:
            log.warning("other users may read %s: %s", path, error.strerror)


def _is_open(path: Path) -> bool:
    """False for a link and for another user's file, whose modes aren't ours to change."""
    with suppress(FileNotFoundError):
        status = path.lstat()
        is_ours = status.st_uid == os.geteuid() and not stat.S_ISLNK(status.st_mode)
        return is_ours and bool(status.st_mode & _OTHERS)
    return False


def _home() -> Path:
    return Path(os.path.expanduser("~")).resolve()
