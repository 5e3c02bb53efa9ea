"""The service's settings, read from `UNONNX_*` environment variables."""

from pathlib import Path

from pydantic import Field, PositiveInt, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from unonnx.errors import UsageError


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="UNONNX_", env_ignore_empty=True)

    data_dir: Path = Path("unonnx-data")
    database_url: str | None = Field(default=None, repr=False)
    storage_url: str | None = Field(default=None, repr=False)
    broker_url: str | None = Field(default=None, repr=False)
    # The first Burn job on a machine also builds Burn itself.
    job_timeout: float = Field(default=3600, gt=0, allow_inf_nan=False)
    max_upload_bytes: PositiveInt = 8 * 2**30


def load_settings(data_dir: Path | None = None) -> Settings:
    try:
        return Settings() if data_dir is None else Settings(data_dir=data_dir)
    except ValidationError as error:
        faults = (f"UNONNX_{str(e['loc'][0]).upper()}: {e['msg']}" for e in error.errors())
        raise UsageError("; ".join(faults)) from None
