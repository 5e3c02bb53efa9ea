"""A job as it is stored: the public conversion, and what only the service needs."""

import hashlib
import json
from dataclasses import dataclass, field
from typing import Literal, get_args

from pydantic import BaseModel

from unonnx.options import Options, Target
from unonnx.schemas import BundleFile, Conversion, Upload

Queue = Literal["cpu", "gpu", "burn"]
QUEUES: tuple[Queue, ...] = get_args(Queue)
# The owner of what is submitted while the service has no keys.
NO_KEY = ""


class UploadedFile(Upload):
    key: str


@dataclass
class Submission:
    """What a user asks for."""

    target: Target = "pytorch"
    options: Options = field(default_factory=Options)
    uploads: list[UploadedFile] = field(default_factory=list)
    webhook: str | None = None
    # For the file that an update writes.
    name: str | None = None

    @property
    def is_update(self) -> bool:
        return any(file.role == "bundle" for file in self.uploads)

    @property
    def title(self) -> str:
        return self.name or next(file.name for file in self.uploads if file.role == "model")

    @property
    def queue(self) -> Queue:
        if self.options.device in ("cuda", "wgpu"):
            return "gpu"
        return "burn" if self.target == "burn" else "cpu"

    @property
    def prefers_gpu(self) -> bool:
        options = self.options
        return self.target == "pytorch" and options.device == "auto" and options.run_validation

    @property
    def size(self) -> int:
        return sum(file.size for file in self.uploads)

    @property
    def fingerprint(self) -> str:
        # Inputs keep their order, because the report lists them in it.
        inputs = [(file.name, file.sha256) for file in self.uploads if file.role == "inputs"]
        data = sorted((file.name, file.sha256) for file in self.uploads if file.role == "data")
        # What the model's own file is called changes nothing in the bundle.
        model = [file.sha256 for file in self.uploads if file.role == "model"]
        # Without defaults, so that a new option doesn't change the fingerprints already stored.
        chosen = self.options.model_dump(mode="json", exclude_defaults=True)
        functions = [(f.name, f.sha256) for f in self.uploads if f.role == "functions"]
        parts: list[object] = [self.target, chosen, model, data, inputs, *functions]
        if self.is_update:
            made_from = {f.role: f.sha256 for f in self.uploads if f.role in ("weights", "bundle")}
            parts.append([self.title, made_from])
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True)
class Limits:
    """What one key may have."""

    queued: int
    stored_bytes: int


class ArchivedFile(BundleFile):
    offset: int


class Bundle(BaseModel):
    """One uncompressed zip archive, so that each file is a byte range of it."""

    key: str
    size: int
    files: list[ArchivedFile]


class Job(BaseModel):
    conversion: Conversion
    owner: str
    queue: Queue
    uploads: list[UploadedFile]
    fingerprint: str
    attempt: int
    crashes: int
    waits: int
    bundle: Bundle | None

    @property
    def id(self) -> str:
        return self.conversion.id

    @property
    def model(self) -> UploadedFile:
        return next(file for file in self.uploads if file.role == "model")

    @property
    def upload_size(self) -> int:
        return sum(file.size for file in self.uploads)
