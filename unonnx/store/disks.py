"""How much room the file system of a folder has."""

import errno
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Self

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# Left to the database, which may be on the same disk. It is more than SQLite's reserve, so that
# giving that up doesn't invite new files.
MARGIN = 2 * 2**20


@dataclass(frozen=True)
class Disk:
    device: int
    size: int
    free: int

    @classmethod
    def of(cls, folder: Path) -> Self:
        usage = shutil.disk_usage(folder)
        # Not `total`, which counts blocks that only root may use.
        return cls(folder.stat().st_dev, usage.used + usage.free, usage.free)

    def has_room(self, size: int = 0) -> bool:
        # Some network file systems report zeros.
        return self.size == 0 or self.free >= size + MARGIN
