"""Fetch a bundle's files, resuming after a break, and check each against its SHA-256."""

from collections.abc import Callable
from pathlib import Path, PureWindowsPath
from urllib.parse import quote

from unonnx.pipeline.digests import sha256_of
from unonnx.remote.connection import Connection, PassingFault, route_of
from unonnx.remote.errors import ServerError, why_no_bundle
from unonnx.schemas import BundleFile, Conversion

# Damage on the way is gone at the second try. Damage in the server's storage never is.
_TRIES_WHEN_DAMAGED = 2


def fetch_bundle(
    connection: Connection,
    conversion: Conversion,
    folder: Path,
    on_progress: Callable[[int, int], None],
) -> None:
    if conversion.status != "succeeded":
        raise why_no_bundle(conversion)
    total, before = sum(file.size for file in conversion.files), 0
    for file in conversion.files:

        def on_write(position: int, before: int = before) -> None:
            on_progress(before + position, total)

        route = f"{route_of(conversion.id)}/files/{quote(file.path)}"
        _fetch_file(connection, route, file, _destination(folder, file), on_write)
        before += file.size


def _destination(folder: Path, file: BundleFile) -> Path:
    # Windows paths take either slash and a drive, so this covers every system.
    path = PureWindowsPath(file.path)
    if path.anchor or not path.parts or ".." in path.parts:
        raise ServerError(f"The server lists a file outside the bundle: {file.path!r}.")
    destination = folder.joinpath(*path.parts)
    destination.parent.mkdir(parents=True, exist_ok=True)
    return destination


def _fetch_file(
    connection: Connection,
    route: str,
    file: BundleFile,
    destination: Path,
    on_write: Callable[[int], None],
) -> None:
    def fetch_the_rest() -> None:
        start = destination.stat().st_size
        if start >= file.size:
            return
        # A range counts bytes as they are sent, so a proxy must not compress them.
        headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
        try:
            with (
                connection.open("GET", route, headers=headers) as response,
                destination.open("ab" if response.status_code == 206 else "wb") as output,
            ):
                for chunk in response.iter_bytes():
                    output.write(chunk)
                    if output.tell() > file.size:
                        return
                    on_write(output.tell())
        except PassingFault as fault:
            fault.made_progress = destination.stat().st_size > start
            raise

    for _ in range(_TRIES_WHEN_DAMAGED):
        destination.write_bytes(b"")
        connection.persist(fetch_the_rest)
        if sha256_of(destination) == file.sha256:
            return
    raise ServerError(f"{file.path} arrived damaged: its SHA-256 is not as listed.")
