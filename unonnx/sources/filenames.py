"""Which of a user's file names a worker can safely write to."""

import re
from pathlib import PurePosixPath

MAX_FILES = 10_000
_MAX_NAME_BYTES = 255
_MAX_PATH_BYTES = 768


def path_fault(path: PurePosixPath) -> str | None:
    """The end of a sentence about the name, or None if nothing is wrong with it."""
    if not path.parts or path.is_absolute() or ".." in path.parts:
        return "must name a file in the model's folder or below it"
    if re.search(r"[\x00-\x1f\x7f\\]", str(path)):
        return "has a backslash or a control character"
    if len(str(path).encode()) > _MAX_PATH_BYTES or any(
        len(name.encode()) > _MAX_NAME_BYTES for name in path.parts
    ):
        return "is too long"
    return None
