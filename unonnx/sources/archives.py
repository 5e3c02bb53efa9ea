"""Take a model and what lies beside it out of an archive, within limits."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from io import BufferedIOBase
from pathlib import Path, PurePosixPath
from typing import IO

from unonnx.errors import ConversionError, refusal
from unonnx.processes.failures import fault_of_error
from unonnx.sources.choosing import is_clutter, the_model
from unonnx.sources.filenames import MAX_FILES, path_fault
from unonnx.sources.packings import Entry, decompressed, packing_of, tar_entries, zip_entries

# Protobuf can't hold more.
MAX_MODEL_BYTES = 2**31
# A tar has no index, so even what is skipped takes time.
_MAX_ENTRIES = 10 * MAX_FILES


def unpack(
    archive: Path, folder: Path, limit: int, on_size: Callable[[int], None] = lambda size: None
) -> Path:
    """Unpack the model's own folder into `folder`, and return the model's path.

    `on_size` gets the bytes that this will take, before any is written.
    """
    with _reading("The archive"):
        packing = packing_of(archive)
    if packing == "compressed":
        return _decompress(archive, folder, limit, on_size)
    place = f"The {packing} archive"
    with ExitStack() as closing:
        with _reading(place):
            if packing == "zip":
                files = _files(zip_entries(archive, closing), place)
            else:
                files = _files(_within(limit, tar_entries(archive, closing), place), place)
        model = the_model(list(files), place)
        # External data can't lie above its model, so nothing else is needed.
        wanted = {path: entry for path, entry in files.items() if model.parent in path.parents}
        size = sum(entry.size for entry in wanted.values())
        _check_size(size, limit, place)
        on_size(size)
        for path, entry in wanted.items():
            assert entry.open
            _write(folder, path.relative_to(model.parent), _content(entry.open, place))
    return folder / model.name


def _decompress(archive: Path, folder: Path, limit: int, on_size: Callable[[int], None]) -> Path:
    place, size = "The compressed file", 0
    # Read twice, since the size that such a file states may be false.
    for chunk in _content(lambda: decompressed(archive), place):
        _check_size(size := size + len(chunk), limit, place)
        if size > MAX_MODEL_BYTES:
            raise refusal(f"{place} unpacks to over 2 GiB, which no ONNX file can hold.")
    on_size(size)
    name = re.sub(r"(?<=[^.])\.(gz|bz2|xz)$", "", archive.name, flags=re.IGNORECASE)
    _write(folder, PurePosixPath(name), _content(lambda: decompressed(archive), place))
    return folder / name


def _within(limit: int, entries: Iterable[Entry], place: str) -> Iterator[Entry]:
    size = 0
    for entry in entries:
        if entry.size < 0:
            raise ValueError("an entry has a negative size")
        _check_size(size := size + entry.size, limit, place)
        yield entry


def _check_size(size: int, limit: int, place: str) -> None:
    if size > limit:
        raise refusal(
            f"{place} unpacks to {size} bytes or more, over UNONNX_MAX_UNPACKED_BYTES of {limit}."
        )


def _files(entries: Iterable[Entry], place: str) -> dict[PurePosixPath, Entry]:
    files = {}
    for count, entry in enumerate(entries):
        path = PurePosixPath(entry.name)
        if entry.open and not is_clutter(path):
            if fault := path_fault(path):
                raise refusal(f"{place}'s entry {entry.name!r} {fault}.")
            if path in files:
                raise _used_twice(path)
            files[path] = entry
        if len(files) > MAX_FILES or count > _MAX_ENTRIES:
            raise refusal(f"{place} holds more than {MAX_FILES} files.")
    return files


def _write(folder: Path, path: PurePosixPath, chunks: Iterable[bytes]) -> None:
    try:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        with (folder / path).open("xb") as output:
            output.writelines(chunks)
    except (FileExistsError, NotADirectoryError):
        raise _used_twice(path) from None


def _content(
    open_source: Callable[[], IO[bytes] | BufferedIOBase | None], place: str
) -> Iterator[bytes]:
    with _reading(place):
        source = open_source()
        assert source
        with source:
            while chunk := source.read(2**20):
                yield chunk


@contextmanager
def _reading(place: str) -> Iterator[None]:
    """The readers and their decompressors raise errors of any type for a damaged archive."""
    try:
        yield
    except ConversionError:
        raise
    except NotImplementedError as error:
        raise refusal(f"{place} can't be read; use plain Deflate. {error}.") from None
    except Exception as error:
        # Only the system's own errors have a number. The others may quote the archive.
        number = error.errno if isinstance(error, OSError) else None
        if number and fault_of_error(error):
            raise
        cause = "an entry lies outside it" if number else str(error) or type(error).__name__
        raise refusal(f"{place} is cut short or damaged: {cause}.") from None


def _used_twice(path: PurePosixPath) -> ConversionError:
    return refusal(f"The name {str(path)!r} is used by more than one file.")
