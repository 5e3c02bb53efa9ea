"""Uploads and bundles, in a folder or an object store. No key holds a name that a user chose."""

import asyncio
import errno
import os
import shutil
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

import obstore.exceptions
from obstore.store import LocalStore, ObjectStore, from_url

from unonnx.config.settings import Settings
from unonnx.errors import UsageError

# A request to S3 has 30 seconds, body included, so a slow reader must get a request per piece.
_READ_BYTES = 4 * 2**20
# Each part on its way to the store holds 5 MiB.
_PARTS_IN_FLIGHT = 4
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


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

    async def write(self, key: str, chunks: AsyncIterator[bytes]) -> None:
        with _failures():
            await self._store.put_async(key, chunks, max_concurrency=_PARTS_IN_FLIGHT)
            await asyncio.to_thread(self._flush, key)

    async def read(self, key: str, offset: int, size: int) -> AsyncIterator[bytes]:
        """Reads a first piece before it returns, so a fault shows before a response starts."""
        pieces = _pieces(offset, size)

        async def next_piece() -> bytes:
            for start, end in pieces:
                with _failures():
                    return bytes(await self._store.get_range_async(key, start=start, end=end))
            return b""

        async def all_from(piece: bytes) -> AsyncIterator[bytes]:
            while piece:
                yield piece
                piece = await next_piece()

        return all_from(await next_piece())

    def upload(self, key: str, source: Path) -> None:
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

    def delete(self, key: str) -> None:
        with _failures(), suppress(FileNotFoundError):
            # A killed writer leaves its unfinished file under such a name.
            for unfinished in self._root.glob(f"{key}#*") if self._root else ():
                unfinished.unlink(missing_ok=True)
            self._store.delete(key)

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


def _open_store(settings: Settings) -> ObjectStore:
    url = settings.storage_url
    if url is None:
        folder = settings.data_dir.absolute() / "blobs"
        folder.mkdir(parents=True, exist_ok=True)
        return LocalStore(folder)
    if not url.startswith(("file:///", "s3://")):
        raise UsageError("UNONNX_STORAGE_URL must be s3://BUCKET/PREFIX or file:///FOLDER")
    try:
        if url.startswith("file:"):
            return LocalStore.from_url(url, mkdir=True)
        # By default a request would be tried for three minutes, with a client waiting on it.
        return from_url(
            url, retry_config={"max_retries": 5, "retry_timeout": timedelta(seconds=40)}
        )
    except (ValueError, obstore.exceptions.BaseError) as error:
        cause = str(error).partition("\n")[0]
        raise UsageError(f"UNONNX_STORAGE_URL can't be used: {cause}") from None
