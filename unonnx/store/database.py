"""Connect to SQLite or PostgreSQL and bring the schema up to date."""

import os

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.util import CommandError

from unonnx.config.settings import Settings
from unonnx.errors import UsageError
from unonnx.store import sqlite
from unonnx.store.privacy import make_private_folder

# What a database raises that is down, frozen, locked, full or read-only, all of which may pass.
UNAVAILABLE = (
    sa.exc.OperationalError,
    sa.exc.InterfaceError,
    sa.exc.InternalError,
    sa.exc.TimeoutError,
)
_POSTGRESQL_DISK_FULL = "53100"
# Its writers take turns, and one may be waiting for a disk that a large upload keeps busy.
_SQLITE_PATIENCE = 6


def cause_of(error: Exception) -> BaseException:
    """Without the statement and its parameters, which may hold secrets."""
    return getattr(error, "orig", None) or error


def is_full(error: Exception) -> bool:
    cause = cause_of(error)
    return sqlite.is_full(cause) or getattr(cause, "sqlstate", None) == _POSTGRESQL_DISK_FULL


def open_database(settings: Settings) -> sa.Engine:
    """Several processes may call this at once: they migrate one after another."""
    url = _database_url(settings)
    if settings.database_url is None or settings.storage_url is None:
        make_private_folder(settings.data_dir, ("unonnx.db*", "blobs"))
    try:
        if url.get_backend_name() == "sqlite":
            return sqlite.open_engine(url, _SQLITE_PATIENCE * settings.database_timeout, _migrate)
        # Imported late, since its driver takes a fifth of a second.
        from unonnx.store import postgresql

        return postgresql.open_engine(url, settings.database_timeout, _migrate)
    except sa.exc.DBAPIError as error:
        raise ConnectionError(f"can't open the database: {error.orig}") from None
    except CommandError as error:
        raise UsageError(f"the database was written by a newer unonnx: {error}") from None


def _database_url(settings: Settings) -> sa.URL:
    if settings.database_url is None:
        return sa.URL.create("sqlite", database=str(settings.data_dir.absolute() / "unonnx.db"))
    try:
        url = sa.make_url(settings.database_url)
    except (sa.exc.ArgumentError, ValueError):
        raise UsageError("UNONNX_DATABASE_URL is not a URL") from None
    if url.get_backend_name() in ("postgresql", "postgres"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return url.set(drivername="sqlite", database=os.path.expanduser(str(url.database)))
    raise UsageError("UNONNX_DATABASE_URL must be postgresql://HOST/NAME or sqlite:///FILE")


def _migrate(connection: sa.Connection) -> None:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "unonnx.store:migrations")
    command.upgrade(config, "head")
