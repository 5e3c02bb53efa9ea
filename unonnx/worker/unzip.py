"""Take a model and its external data out of an uploaded zip archive, in a confined child."""

import lzma
import shutil
import sys
import zipfile
import zlib
from collections.abc import Callable
from contextlib import closing
from pathlib import Path, PurePosixPath

from pydantic import BaseModel

from unonnx.errors import Blocker, ConversionError
from unonnx.processes.lifetime import die_with_parent, read_child_lines
from unonnx.store.filenames import MAX_FILES, path_fault

_CHILD = [sys.executable, "-P", "-m", "unonnx.worker.unzip"]
_UTF8_FLAG, _ENCRYPTED_FLAG = 0x800, 0x1
_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, UnicodeDecodeError)


class _Request(BaseModel):
    archive: Path
    folder: Path
    max_bytes: int


class _Answer(BaseModel):
    model: str = ""
    refusal: str | None = None


class _Refused(Exception):
    pass


def is_zip(path: Path) -> bool:
    """By content, since no ONNX file starts like this and people name files freely."""
    with path.open("rb") as file:
        return file.read(4) in (b"PK\x03\x04", b"PK\x05\x06")


def unzip(
    archive: Path, folder: Path, max_bytes: int, should_stop: Callable[[], bool], timeout: float
) -> Path:
    """Unpack the model's own folder into `folder`, and return the model's path."""
    request = _Request(archive=archive, folder=folder, max_bytes=max_bytes).model_dump_json()
    with closing(read_child_lines(_CHILD, request.encode(), should_stop, timeout)) as lines:
        answer = _Answer.model_validate_json(next(lines))
    if answer.refusal is not None:
        raise ConversionError([Blocker(answer.refusal)])
    return folder / PurePosixPath(answer.model).name


def _extract(request: _Request) -> str:
    with zipfile.ZipFile(request.archive) as archive:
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
        for path, entry in wanted.items():
            if entry.flag_bits & _ENCRYPTED_FLAG:
                raise _Refused("The zip archive is encrypted; make it again without a password.")
            destination = request.folder / path.relative_to(model.parent)
            try:
                destination.parent.mkdir(parents=True, exist_ok=True)
                # A link's entry becomes a plain file that holds the link's text.
                with archive.open(entry) as source, destination.open("xb") as output:
                    shutil.copyfileobj(source, output, 2**20)
            except (FileExistsError, NotADirectoryError):
                raise _used_twice(path) from None
    return model.name


def _entries(archive: zipfile.ZipFile) -> dict[PurePosixPath, zipfile.ZipInfo]:
    entries = {}
    for entry in archive.infolist():
        # Some Windows programs separate folders with backslashes.
        name = _name(entry).replace("\\", "/")
        path = PurePosixPath(name)
        if name.endswith("/") or "__MACOSX" in path.parts or path.name.startswith("._"):
            continue
        if fault := path_fault(path):
            raise _Refused(f"The zip archive's entry {name!r} {fault}.")
        if path in entries:
            raise _used_twice(path)
        entries[path] = entry
        if len(entries) > MAX_FILES:
            raise _Refused(f"The zip archive holds more than {MAX_FILES} files.")
    return entries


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
    try:
        answer = _Answer(model=_extract(request))
    except _Refused as refusal:
        answer = _Answer(refusal=str(refusal))
    except NotImplementedError as error:
        answer = _Answer(refusal=f"The zip archive can't be read; use plain Deflate. {error}.")
    except _DAMAGE as error:
        answer = _Answer(refusal=f"The zip archive is cut short or damaged: {error}.")
    sys.stdout.buffer.write(answer.model_dump_json().encode() + b"\n")
    sys.stdout.flush()


if __name__ == "__main__":
    _main()
