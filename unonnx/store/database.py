"""Connect to SQLite or PostgreSQL and bring the schema up to date."""

from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from filelock import FileLock

from unonnx.config.settings import Settings
from unonnx.errors import UsageError

_MIGRATION_LOCK = int.from_bytes(b"unonnx")


def open_database(settings: Settings) -> sa.Engine:
    """Several processes may call this at once: they migrate one after another."""
    url = _database_url(settings)
    try:
        return _open_sqlite(url) if url.get_backend_name() == "sqlite" else _open_postgresql(url)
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
        return url.set(drivername="sqlite")
    raise UsageError("UNONNX_DATABASE_URL must be postgresql://HOST/NAME or sqlite:///FILE")


def _open_sqlite(url: sa.URL) -> sa.Engine:
    Path(str(url.database)).parent.mkdir(parents=True, exist_ok=True)
    engine = sa.create_engine(url, connect_args={"timeout": 30})
    with FileLock(f"{url.database}.lock"), engine.begin() as connection:
        connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        # The driver would otherwise commit each DDL statement by itself.
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        _migrate(connection)
    return engine


def _open_postgresql(url: sa.URL) -> sa.Engine:
    if "connect_timeout" not in url.query:
        url = url.update_query_dict({"connect_timeout": "10"})
    engine = sa.create_engine(url, pool_pre_ping=True)
    with engine.begin() as connection:
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
        _migrate(connection)
    return engine


def _migrate(connection: sa.Connection) -> None:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "unonnx.store:migrations")
    command.upgrade(config, "head")
