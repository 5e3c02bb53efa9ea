"""The service's settings, read from `UNONNX_*` environment variables."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, ByteSize, Field, PlainValidator, PositiveInt, ValidationError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from unonnx.config.networks import Networks
from unonnx.config.units import AnyCase, Bytes, Days, Folder, Seconds, Url
from unonnx.errors import UsageError

_CONTAINER_MEMORY = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
PATH_PREFIX = re.compile(r"(/[A-Za-z0-9_~@-][A-Za-z0-9._~@-]*)*")


def _most_of_the_memory() -> ByteSize:
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path in _CONTAINER_MEMORY:
        with suppress(OSError, ValueError):
            sizes.append(int(Path(path).read_text()))
    return ByteSize(min(sizes) * 3 // 4)


def _networks(given: Networks | str) -> Networks:
    return given if isinstance(given, Networks) else Networks.parse(given)


def _path_prefix(given: str) -> str:
    prefix = f"/{given.strip('/')}".rstrip("/")
    if not PATH_PREFIX.fullmatch(prefix):
        raise ValueError("give the path that a proxy serves unonnx below, such as /tools/unonnx")
    if prefix in ("/v1", "/ui", "/docs"):
        raise ValueError(f"{prefix} is one of the service's own paths")
    return prefix


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="UNONNX_", env_ignore_empty=True, allow_inf_nan=False
    )

    data_dir: Folder = Path("unonnx-data")
    database_url: Url | None = Field(default=None, repr=False)
    storage_url: Url | None = Field(default=None, repr=False)
    broker_url: Url | None = Field(default=None, repr=False)
    root_path: Annotated[str, AfterValidator(_path_prefix)] = ""

    job_timeout: Seconds = Field(default=3600, gt=0)
    job_memory_bytes: Bytes = Field(default_factory=_most_of_the_memory)
    max_upload_bytes: Bytes = ByteSize(8 * 2**30)
    max_unpacked_bytes: Bytes = ByteSize(16 * 2**30)
    max_stored_bytes_per_key: Bytes = ByteSize(100 * 2**30)
    max_queued_per_key: PositiveInt = 100
    max_uploads_at_once: PositiveInt = 32
    requests_per_minute: PositiveInt = 600
    unauthorized_per_minute: PositiveInt = 60

    client_timeout: Seconds = Field(default=30, gt=0)
    database_timeout: Seconds = Field(default=5, ge=1, le=86_400)
    lease_timeout: Seconds = Field(default=30, ge=2, le=86_400)
    # Under the 30 seconds after which Kubernetes kills a process.
    drain_timeout: Seconds = Field(default=25, ge=0)

    webhook_networks: Annotated[Networks, NoDecode, PlainValidator(_networks)] = _networks("public")
    sandbox: Annotated[Literal["auto", "required", "off"], AnyCase] = "auto"
    retention_days: Days | None = Field(default=None, gt=0, le=100_000)
    log_format: Annotated[Literal["auto", "json", "text"], AnyCase] = "auto"

    def shared_by(self, jobs: int) -> "Settings":
        """For a process that runs so many at once. A limit that was set is each job's own."""
        if "job_memory_bytes" in self.model_fields_set:
            return self
        return self.model_copy(update={"job_memory_bytes": ByteSize(self.job_memory_bytes // jobs)})


def load_settings(**flags: Any) -> Settings:
    """A flag that isn't None overrides its variable."""
    try:
        return Settings(**{name: value for name, value in flags.items() if value is not None})
    except ValidationError as error:
        faults = (f"UNONNX_{str(e['loc'][0]).upper()}: {e['msg']}" for e in error.errors())
        raise UsageError("; ".join(faults)) from None
