"""A job as it is stored: the public conversion, and what only the service needs."""

from typing import Literal

from pydantic import BaseModel

from unonnx.store.schemas import BundleFile, Conversion

Role = Literal["model", "data", "inputs"]


class UploadedFile(BaseModel):
    role: Role
    name: str
    key: str
    size: int
    sha256: str


class ArchivedFile(BundleFile):
    offset: int


class Bundle(BaseModel):
    """One uncompressed zip archive, so that each file is a byte range of it."""

    key: str
    size: int
    files: list[ArchivedFile]


class Job(BaseModel):
    conversion: Conversion
    uploads: list[UploadedFile]
    fingerprint: str
    attempt: int
    bundle: Bundle | None

    @property
    def id(self) -> str:
        return self.conversion.id
