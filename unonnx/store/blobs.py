"""Uploads and bundles, in a folder or an object store. No key holds a name that a user chose."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import obstore.exceptions
from obstore.store import LocalStore, ObjectStore, from_url

from unonnx.config.settings import Settings
from unonnx.errors import UsageError
from unonnx.store.disks import NO_ROOM, Disk
from unonnx.store.privacy import make_private_folder

# A request to S3 has 30 seconds, body included, so a worker fetches a file piece by piece.
_READ_BYTES = 4 * 2**20
# A download is one request, which a DELETE doesn't cut short, and takes as long as its reader does.
_DOWNLOAD_TIMEOUTS = {"timeout": timedelta(days=7), "read_timeout": timedelta(seconds=30)}
# Given any option for its client, obstore no longer takes these from the AWS_* variables.
_CLIENT_OPTIONS = (
    "allow_http",
    "allow_invalid_certificates",
    "connect_timeout",
    "proxy_ca_certificate",
    "proxy_excludes",
    "proxy_url",
)
_STREAM_BYTES = 2**19
# Each part on its way to the store holds 5 MiB.
_PARTS_IN_FLIGHT = 4


class StorageError(Exception):
    """The storage failed. The text may name hosts and paths, so it is for the log only."""


class StorageFull(StorageError):
    """The storage has no room."""


def upload_key(conversion_id: str, number: int) -> str:
    return f"{_folder(conversion_id)}/upload-{number}"


def bundle_key(conversion_id: str, attempt: int) -> str:
    """Each attempt has its own, so a late one can't overwrite the bundle that was delivered."""
    return f"{_folder(conversion_id)}/bundle-{attempt}.zip"


def _folder(conversion_id: str) -> str:
    return f"conversions/{conversion_id}"


class Blobs:
    """Reading a missing blob raises FileNotFoundError. Any other failure is a StorageError."""

    def __init__(self, settings: Settings) -> None:
        self._store = _open_store(settings)
        self._root = self._store.prefix if isinstance(self._store, LocalStore) else None
        self._for_downloads = (
            self._store if self._root else _open_store(settings, _download_options())
        )

    def disk(self) -> Disk | None:
        """None for an object store."""
        return Disk.of(self._root) if self._root else None

    def require_room(self, size: int) -> None:
        if (disk := self.disk()) and not disk.has_room(size):
            raise StorageFull(f"{size} bytes don't fit in the {disk.free} that are free")

    async def write(self, key: str, chunks: AsyncIterator[bytes]) -> None:
        with _failures():
            await self._store.put_async(key, chunks, max_concurrency=_PARTS_IN_FLIGHT)
            await asyncio.to_thread(self._flush, key)

    async def read(self, key: str, offset: int, size: int) -> AsyncIterator[bytes]:
        """Reads a first piece before it returns, so a fault shows before a response starts."""
        pieces = self._stream(key, offset, offset + size)

        async def all_from(first: bytes) -> AsyncIterator[bytes]:
            yield first
            async for piece in pieces:
                yield piece

        return all_from(await anext(pieces, b""))

    async def _stream(self, key: str, position: int, end: int) -> AsyncIterator[bytes]:
        while (start := position) < end:
            try:
                with _failures():
                    found = await self._for_downloads.get_async(
                        key, options={"range": (start, end)}
                    )
                    async for piece in found.stream(_STREAM_BYTES):
                        position += len(piece)
                        yield bytes(piece)
            except StorageError:
                # An object store hangs up on a reader that pauses.
                if position == start:
                    raise

    def upload(self, key: str, source: Path) -> None:
        self.require_room(source.stat().st_size)
        with _failures():
            self._store.put(key, source, max_concurrency=_PARTS_IN_FLIGHT)
            self._flush(key)

    def download(self, key: str, destination: Path) -> None:
        with _failures():
            size = self._store.head(key)["size"]
        with destination.open("xb") as file:
            for start, end in _pieces(0, size):
                with _failures():
                    piece = self._store.get_range(key, start=start, end=end)
                file.write(piece)

    def copy(self, source: str, destination: str) -> None:
        with _failures():
            self._store.copy(source, destination)
            self._flush(destination)

    async def copy_upload(self, source: str, destination: str, size: int) -> None:
        if self._root:
            await asyncio.to_thread(self.copy, source, destination)
        else:
            # S3 copies no more than 5 GB by itself, and an upload may be larger.
            await self.write(destination, await self.read(source, 0, size))

    def delete(self, key: str) -> None:
        with _failures(), suppress(FileNotFoundError):
            # A killed writer leaves its unfinished file under such a name.
            for unfinished in self._root.glob(f"{key}#*") if self._root else ():
                unfinished.unlink(missing_ok=True)
            self._store.delete(key)

    def delete_bundles_before(self, conversion_id: str, attempt: int) -> None:
        """What earlier attempts have stored, or begun to, without getting to record it."""
        folder = _folder(conversion_id)
        with _failures():
            if self._root:
                found = [path.name.partition("#")[0] for path in self._root.glob(f"{folder}/*")]
            else:
                found = [Path(blob["path"]).name for blob in self._store.list(folder).collect()]
        earlier = {bundle_key(conversion_id, number) for number in range(1, attempt)}
        for key in earlier & {f"{folder}/{name}" for name in found}:
            self.delete(key)

    def delete_conversion(self, conversion_id: str) -> None:
        folder = _folder(conversion_id)
        with _failures(), suppress(FileNotFoundError):
            if self._root:
                shutil.rmtree(self._root / folder)
            else:
                for blob in self._store.list(folder).collect():
                    self.delete(blob["path"])

    def check(self) -> None:
        try:
            with _failures():
                self.require_room(0)
                self._store.put("readyz", b"ok")
        except FileNotFoundError as error:
            raise StorageError(f"the bucket or folder doesn't exist: {error}") from None

    def _flush(self, key: str) -> None:
        """A row is about to refer to this file, and must not survive a power cut without it."""
        if self._root:
            file = self._root / key
            for path in (file, file.parent, file.parent.parent):
                descriptor = os.open(path, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)


def _pieces(offset: int, size: int) -> Iterator[tuple[int, int]]:
    end = offset + size
    return ((start, min(start + _READ_BYTES, end)) for start in range(offset, end, _READ_BYTES))


@contextmanager
def _failures() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise
    except (obstore.exceptions.BaseError, OSError) as error:
        # obstore keeps only the text of the system's error.
        full = any(os.strerror(number) in str(error) for number in NO_ROOM)
        raise (StorageFull if full else StorageError)(str(error).partition("\n")[0]) from None


def _download_options() -> dict[str, object]:
    given = {name: os.environ.get(f"AWS_{name.upper()}") for name in _CLIENT_OPTIONS}
    return {**{name: value for name, value in given.items() if value}, **_DOWNLOAD_TIMEOUTS}


def _open_store(settings: Settings, options: Any = None) -> ObjectStore:
    url = settings.storage_url
    if url is None:
        return _open_folder(settings.data_dir / "blobs")
    if url.startswith(("file:///", "file://~")):
        return _open_folder(Path(os.path.expanduser(unquote(url.removeprefix("file://")))))
    if not url.startswith("s3://"):
        raise UsageError("UNONNX_STORAGE_URL must be s3://BUCKET/PREFIX or file:///FOLDER")
    try:
        return from_url(
            url,
            client_options=options,
            # By default a request would be tried for three minutes, with a client waiting on it.
            retry_config={"max_retries": 5, "retry_timeout": timedelta(seconds=40)},
        )
    except (ValueError, obstore.exceptions.BaseError) as error:
        cause = str(error).partition("\n")[0]
        raise UsageError(f"UNONNX_STORAGE_URL can't be used: {cause}") from None


def _open_folder(folder: Path) -> LocalStore:
    make_private_folder(folder, ("conversions", "readyz*"))
    return LocalStore(folder.absolute())
