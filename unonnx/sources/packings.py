"""Read zip, tar and gzip files as lists of entries. No link in them is ever followed."""

import bz2
import gzip
import lzma
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from io import BufferedIOBase
from pathlib import Path
from typing import IO, Literal

from unonnx.errors import refusal

Packing = Literal["zip", "tar", "compressed"]

_UTF8_FLAG, _ENCRYPTED_FLAG = 0x800, 0x1
_TAR_MAGIC_AT = 257
_DECOMPRESSORS: dict[bytes, Callable[[Path], BufferedIOBase]] = {
    b"\x1f\x8b": gzip.GzipFile,
    b"BZh": bz2.BZ2File,
    b"\xfd7zXZ\0": lzma.LZMAFile,
}


@dataclass(frozen=True)
class Entry:
    name: str
    size: int
    """No more than this is ever read from it."""
    open: Callable[[], IO[bytes] | None] | None
    """None for what is no file."""


def is_packed(path: Path) -> bool:
    """By content, since no ONNX file starts like this and people name files freely."""
    with path.open("rb") as file:
        head = file.read(512)
    return _is_zip(head) or _is_tar(head) or head.startswith(tuple(_DECOMPRESSORS))


def packing_of(path: Path) -> Packing:
    with path.open("rb") as file:
        if _is_zip(file.read(4)):
            return "zip"
    with decompressed(path) as stream:
        return "tar" if _is_tar(stream.read(512)) else "compressed"


def decompressed(path: Path) -> BufferedIOBase:
    with path.open("rb") as file:
        head = file.read(8)
    for magic, decompressor in _DECOMPRESSORS.items():
        if head.startswith(magic):
            return decompressor(path)
    return path.open("rb")


def zip_entries(path: Path, closing: ExitStack) -> Iterator[Entry]:
    archive = closing.enter_context(zipfile.ZipFile(path))

    def open_entry(entry: zipfile.ZipInfo) -> IO[bytes]:
        if entry.flag_bits & _ENCRYPTED_FLAG:
            raise refusal("The zip archive is encrypted; make it again without a password.")
        return archive.open(entry)

    # A link's entry becomes a plain file that holds the link's text.
    for entry in archive.infolist():
        # Some Windows programs separate folders with backslashes.
        name = _zip_name(entry).replace("\\", "/")
        is_folder = name.endswith("/")
        yield Entry(name, entry.file_size, None if is_folder else partial(open_entry, entry))


def tar_entries(path: Path, closing: ExitStack) -> Iterator[Entry]:
    """Each entry comes before its content is stepped over, so that a caller can stop in time."""
    stream = closing.enter_context(decompressed(path))
    archive = closing.enter_context(tarfile.TarFile(fileobj=stream, errors="replace"))
    for entry in archive:
        is_file = entry.isfile()
        yield Entry(
            entry.name, entry.size, partial(archive.extractfile, entry) if is_file else None
        )
    # tarfile stops before the checksum, which is all that would show damaged weights.
    if len(stream.read(2**24)) == 2**24:
        raise tarfile.ReadError("it goes on after its last entry")


def _is_zip(head: bytes) -> bool:
    return head.startswith((b"PK\x03\x04", b"PK\x05\x06"))


def _is_tar(head: bytes) -> bool:
    return head.startswith((b"ustar\x0000", b"ustar  \0"), _TAR_MAGIC_AT)


def _zip_name(entry: zipfile.ZipInfo) -> str:
    """macOS writes UTF-8 without saying so, and zipfile then reads it as code page 437."""
    if entry.flag_bits & _UTF8_FLAG:
        return entry.filename
    try:
        return entry.filename.encode("cp437").decode()
    except UnicodeError:
        return entry.filename
