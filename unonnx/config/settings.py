"""The service's settings, read from `UNONNX_*` environment variables."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, PlainValidator, PositiveInt, ValidationError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from unonnx.config.networks import Networks
from unonnx.errors import UsageError

_CONTAINER_MEMORY = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def _most_of_the_memory() -> int:
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path in _CONTAINER_MEMORY:
        with suppress(OSError, ValueError):
            sizes.append(int(Path(path).read_text()))
    return min(sizes) * 3 // 4


def _networks(given: Networks | str) -> Networks:
    return given if isinstance(given, Networks) else Networks.parse(given)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="UNONNX_", env_ignore_empty=True, allow_inf_nan=False
    )

    data_dir: Path = Path("unonnx-data")
    database_url: str | None = Field(default=None, repr=False)
    storage_url: str | None = Field(default=None, repr=False)
    broker_url: str | None = Field(default=None, repr=False)

    job_timeout: float = Field(default=3600, gt=0)
    job_memory_bytes: int = Field(default_factory=_most_of_the_memory, gt=0, lt=2**63)
    max_upload_bytes: PositiveInt = 8 * 2**30
    max_unpacked_bytes: PositiveInt = 16 * 2**30
    max_queued_per_key: PositiveInt = 100
    requests_per_minute: PositiveInt = 600

    webhook_networks: Annotated[Networks, NoDecode, PlainValidator(_networks)] = _networks("public")
    sandbox: Literal["auto", "required", "off"] = "auto"
    # Under the 30 seconds after which Kubernetes kills a process.
    drain_timeout: float = Field(default=25, ge=0)
    retention_days: float | None = Field(default=None, gt=0, le=100_000)
    log_format: Literal["auto", "json", "text"] = "auto"


def load_settings(data_dir: Path | None = None) -> Settings:
    try:
        return Settings() if data_dir is None else Settings(data_dir=data_dir)
    except ValidationError as error:
        faults = (f"UNONNX_{str(e['loc'][0]).upper()}: {e['msg']}" for e in error.errors())
        raise UsageError("; ".join(faults)) from None
