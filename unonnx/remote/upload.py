"""The files of a submission, as httpx's multipart encoder reads them."""

import io
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from unonnx.choices import FILE_CHOICES, files_of
from unonnx.errors import UsageError
from unonnx.sources.external_data import external_data_files
from unonnx.sources.folders import example_files
from unonnx.sources.opening import Source


class Upload(NamedTuple):
    field: str
    name: str
    path: Path


def uploads_of(source: Source, choices: Mapping[str, Any]) -> list[Upload]:
    model = readable_file(source.model)
    uploads = [Upload("model", model.name, model)]
    uploads += (Upload("data", name, path) for name, path in external_data_files(model).items())
    # The server finds them beside the model, as this machine did.
    for example in source.examples:
        uploads += (Upload("data", f"{example.name}/{f.name}", f) for f in example_files(example))
    for field in FILE_CHOICES:
        uploads += (Upload(field, path.name, path) for path in files_of(choices, field))
    return uploads


def readable_file(path: str | os.PathLike[str]) -> Path:
    file = Path(path)
    with _reading(file):
        # A retry reads it again, which a pipe doesn't allow.
        if file.exists() and not file.is_file():
            raise UsageError(f"Can't upload {file}: it is not a regular file.")
        file.open("rb").close()
    return file


def form_files(
    uploads: Sequence[Upload], on_progress: Callable[[int, int], None]
) -> list[tuple[str, tuple[str, io.RawIOBase]]]:
    """`on_progress` gets the bytes sent and the total. It starts again when the request does."""
    sizes = [readable_file(upload.path).stat().st_size for upload in uploads]
    total, before = sum(sizes), 0
    files: list[tuple[str, tuple[str, io.RawIOBase]]] = []
    for upload, size in zip(uploads, sizes, strict=True):

        def on_read(position: int, before: int = before) -> None:
            on_progress(before + position, total)

        # A name on disk need not be UTF-8, but one in a form must.
        name = upload.name.encode(errors="replace").decode()
        files.append((upload.field, (name, _Source(upload.path, size, on_read))))
        before += size
    return files


class _Source(io.RawIOBase):
    """Holds no descriptor between reads, since a model may have thousands of data files."""

    def __init__(self, path: Path, size: int, on_read: Callable[[int], None]) -> None:
        self._path = path
        self._size = size
        self._on_read = on_read
        self._position = 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        with _reading(self._path), self._path.open("rb") as file:
            if os.fstat(file.fileno()).st_size != self._size:
                raise UsageError(f"{self._path} changed while it was being uploaded.")
            file.seek(self._position)
            piece = file.read(size)
        self._position += len(piece)
        self._on_read(self._position)
        return piece


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"Can't read {path}: {error.strerror}.") from None
