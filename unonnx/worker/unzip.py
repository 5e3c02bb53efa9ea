"""Take a model and its external data out of an uploaded zip archive, in a confined child."""

import sys
import zipfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path, PurePosixPath

from pydantic import BaseModel

from unonnx.errors import Blocker, ConversionError
from unonnx.processes.failures import fault_of_error
from unonnx.processes.lifetime import die_with_parent, read_child_lines
from unonnx.store.filenames import MAX_FILES, path_fault

_CHILD = [sys.executable, "-P", "-m", "unonnx.worker.unzip"]
_UTF8_FLAG, _ENCRYPTED_FLAG = 0x800, 0x1


class _Request(BaseModel):
    archive: Path
    folder: Path
    max_bytes: int


class _Answer(BaseModel):
    """One field is set. The size comes first, and before anything is unpacked."""

    size: int | None = None
    model: str = ""
    refusal: str | None = None


class _Refused(Exception):
    pass


def is_zip(path: Path) -> bool:
    """By content, since no ONNX file starts like this and people name files freely."""
    with path.open("rb") as file:
        return file.read(4) in (b"PK\x03\x04", b"PK\x05\x06")


def unzip(
    archive: Path,
    folder: Path,
    max_bytes: int,
    should_stop: Callable[[], bool],
    timeout: float,
    on_size: Callable[[int], None] = lambda size: None,
) -> Path:
    """Unpack the model's own folder into `folder`, and return the model's path."""
    request = _Request(archive=archive, folder=folder, max_bytes=max_bytes).model_dump_json()
    with closing(read_child_lines(_CHILD, request.encode(), should_stop, timeout)) as lines:
        while (answer := _Answer.model_validate_json(next(lines))).size is not None:
            on_size(answer.size)
    if answer.refusal is not None:
        raise ConversionError([Blocker(answer.refusal)])
    return folder / PurePosixPath(answer.model).name


def _extract(request: _Request, on_size: Callable[[int], None]) -> str:
    with _reading():
        archive = zipfile.ZipFile(request.archive)
    with archive:
        entries = _entries(archive)
        model = _the_model(list(entries))
        # External data can't lie above its model, so nothing else is needed.
        wanted = {path: entry for path, entry in entries.items() if model.parent in path.parents}
        # zipfile never gives more of an entry than its stated size.
        if (size := sum(entry.file_size for entry in wanted.values())) > request.max_bytes:
            raise _Refused(
                f"The zip archive unpacks to {size} bytes, over the server's "
                f"UNONNX_MAX_UNPACKED_BYTES of {request.max_bytes}."
            )
        on_size(size)
        for path, entry in wanted.items():
            if entry.flag_bits & _ENCRYPTED_FLAG:
                raise _Refused("The zip archive is encrypted; make it again without a password.")
            destination = request.folder / path.relative_to(model.parent)
            try:
                destination.parent.mkdir(parents=True, exist_ok=True)
                # A link's entry becomes a plain file that holds the link's text.
                with destination.open("xb") as output:
                    output.writelines(_content(archive, entry))
            except (FileExistsError, NotADirectoryError):
                raise _used_twice(path) from None
    return model.name


def _content(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Iterator[bytes]:
    with _reading(), archive.open(entry) as source:
        while chunk := source.read(2**20):
            yield chunk


@contextmanager
def _reading() -> Iterator[None]:
    """zipfile and its decompressors raise errors of any type for a damaged archive."""
    try:
        yield
    except NotImplementedError as error:
        raise _Refused(f"The zip archive can't be read; use plain Deflate. {error}.") from None
    except Exception as error:
        # Only the system's own errors have a number. The others may quote the archive.
        number = error.errno if isinstance(error, OSError) else None
        if number and fault_of_error(error):
            raise
        cause = "an entry lies outside it" if number else str(error) or type(error).__name__
        raise _Refused(f"The zip archive is cut short or damaged: {cause}.") from None


def _entries(archive: zipfile.ZipFile) -> dict[PurePosixPath, zipfile.ZipInfo]:
    entries = {}
    for entry in archive.infolist():
        # Some Windows programs separate folders with backslashes.
        name = _name(entry).replace("\\", "/")
        path = PurePosixPath(name)
        if name.endswith("/") or _is_from_finder(path):
            continue
        if fault := path_fault(path):
            raise _Refused(f"The zip archive's entry {name!r} {fault}.")
        if path in entries:
            raise _used_twice(path)
        entries[path] = entry
        if len(entries) > MAX_FILES:
            raise _Refused(f"The zip archive holds more than {MAX_FILES} files.")
    return entries


def _is_from_finder(path: PurePosixPath) -> bool:
    """Resource forks, and folder icons and the like, whose names end in a carriage return."""
    is_hidden = any(part == "__MACOSX" or part.endswith("\r") for part in path.parts)
    return is_hidden or path.name.startswith("._")


def _name(entry: zipfile.ZipInfo) -> str:
    """macOS writes UTF-8 without saying so, and zipfile then reads it as code page 437."""
    if entry.flag_bits & _UTF8_FLAG:
        return entry.filename
    try:
        return entry.filename.encode("cp437").decode()
    except UnicodeError:
        return entry.filename


def _the_model(paths: list[PurePosixPath]) -> PurePosixPath:
    models = [path for path in paths if path.suffix.lower() == ".onnx"]
    if len(models) == 1:
        return models[0]
    if models:
        raise _Refused(f"The zip archive holds several models; send one of {_some_of(models)}.")
    if any(path.name == "data.pkl" for path in paths):
        raise _Refused(
            "The file is not an ONNX model: it is a PyTorch checkpoint; export it to ONNX first."
        )
    contents = f"only {_some_of(paths)}" if paths else "it is empty"
    raise _Refused(f"The zip archive holds no .onnx file: {contents}.")


def _some_of(paths: list[PurePosixPath]) -> str:
    more = f" and {len(paths) - 10} more" if len(paths) > 10 else ""
    return ", ".join(repr(str(path)) for path in paths[:10]) + more


def _used_twice(path: PurePosixPath) -> _Refused:
    return _Refused(f"The name {str(path)!r} is used by more than one file.")


def _main() -> None:
    request = _Request.model_validate_json(sys.stdin.buffer.readline())
    die_with_parent()

    def send(answer: _Answer) -> None:
        sys.stdout.buffer.write(answer.model_dump_json().encode() + b"\n")
        sys.stdout.flush()

    try:
        send(_Answer(model=_extract(request, lambda size: send(_Answer(size=size)))))
    except _Refused as refusal:
        send(_Answer(refusal=str(refusal)))


if __name__ == "__main__":
    _main()
