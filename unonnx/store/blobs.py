"""Uploads and bundles, in a folder or an object store. No key holds a name that a user chose."""

from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path

import obstore.exceptions
from obstore.store import LocalStore, ObjectStore, from_url

from unonnx.errors import UsageError
from unonnx.store.settings import Settings

_READ_CHUNK = 2**20
# Each part on its way to the store holds 5 MiB.
_PARTS_IN_FLIGHT = 4


def upload_key(conversion_id: str, number: int) -> str:
    return f"{_folder(conversion_id)}/upload-{number}"


def bundle_key(conversion_id: str, attempt: int) -> str:
    """Each attempt has its own, so a late one can't overwrite the bundle that was delivered."""
    return f"{_folder(conversion_id)}/bundle-{attempt}.zip"


def _folder(conversion_id: str) -> str:
    return f"conversions/{conversion_id}"


class Blobs:
    def __init__(self, settings: Settings) -> None:
        self._store = _open_store(settings)

    async def write(self, key: str, chunks: AsyncIterator[bytes]) -> None:
        await self._store.put_async(key, chunks, max_concurrency=_PARTS_IN_FLIGHT)

    async def read(self, key: str, offset: int, size: int) -> AsyncIterator[bytes]:
        """Opens the blob before it returns, so a missing one fails before a response starts."""
        if size == 0:
            return _nothing()
        result = await self._store.get_async(key, options={"range": (offset, offset + size)})
        return (bytes(chunk) async for chunk in result.stream(_READ_CHUNK))

    def upload(self, key: str, source: Path) -> None:
        self._store.put(key, source, max_concurrency=_PARTS_IN_FLIGHT)

    def download(self, key: str, destination: Path) -> None:
        with destination.open("xb") as file:
            file.writelines(self._store.get(key).stream(_READ_CHUNK))

    def delete(self, key: str) -> None:
        with suppress(FileNotFoundError):
            self._store.delete(key)

    def delete_conversion(self, conversion_id: str) -> None:
        folder = _folder(conversion_id)
        for blob in self._store.list(folder).collect():
            self.delete(blob["path"])
        if isinstance(self._store, LocalStore) and self._store.prefix is not None:
            with suppress(OSError):
                (self._store.prefix / folder).rmdir()

    def check(self) -> None:
        self._store.put("readyz", b"")


async def _nothing() -> AsyncIterator[bytes]:
    yield b""


def _open_store(settings: Settings) -> ObjectStore:
    url = settings.storage_url
    if url is None:
        folder = settings.data_dir.absolute() / "blobs"
        folder.mkdir(parents=True, exist_ok=True)
        return LocalStore(folder)
    try:
        return LocalStore.from_url(url, mkdir=True) if url.startswith("file:") else from_url(url)
    except (ValueError, obstore.exceptions.BaseError) as error:
        cause = str(error).partition("\n")[0]
        raise UsageError(f"UNONNX_STORAGE_URL can't be used: {cause}") from None
