"""Pack a bundle's folder into the one blob that stores it."""

import hashlib
import stat
import zipfile
from pathlib import Path, PurePosixPath

from unonnx.sources.filenames import path_fault
from unonnx.store.records import ArchivedFile


def pack(folder: Path, destination: Path) -> list[ArchivedFile]:
    """Nothing is compressed: weights barely shrink, and a file can be served as a byte range."""
    files = []
    with destination.open("xb") as output, zipfile.ZipFile(output, "w") as archive:
        for path in sorted(folder.rglob("*")):
            # Generated code has run in this folder, and a link could name any file of the host.
            if path.is_symlink() or not path.is_file():
                continue
            name = PurePosixPath(path.relative_to(folder))
            if fault := path_fault(name):
                raise ValueError(f"the bundle's file {str(name)!r} {fault}")
            entry = zipfile.ZipInfo.from_file(path, str(name), strict_timestamps=False)
            # Whatever mode the job gave the file, it unpacks as a plain one.
            entry.external_attr = (stat.S_IFREG | 0o644) << 16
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
