"""Pack a bundle's folder into the one blob that stores it."""

import hashlib
import zipfile
from pathlib import Path

from unonnx.store.records import ArchivedFile


def pack(folder: Path, destination: Path) -> list[ArchivedFile]:
    """Nothing is compressed: weights barely shrink, and a file can be served as a byte range."""
    files = []
    with destination.open("xb") as output, zipfile.ZipFile(output, "w") as archive:
        for path in sorted(folder.rglob("*")):
            # Generated code has run in this folder, and a link could name any file of the host.
            if path.is_symlink() or not path.is_file():
                continue
            entry = zipfile.ZipInfo.from_file(
                path, path.relative_to(folder).as_posix(), strict_timestamps=False
            )
            digest = hashlib.sha256()
            with path.open("rb") as source, archive.open(entry, "w") as member:
                offset = output.tell()
                while chunk := source.read(2**20):
                    digest.update(chunk)
                    member.write(chunk)
            files.append(
                ArchivedFile(
                    path=entry.filename,
                    size=entry.file_size,
                    sha256=digest.hexdigest(),
                    offset=offset,
                )
            )
    return files
