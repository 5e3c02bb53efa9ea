"""A SQLite database that can still be written when its disk is full."""

import os
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import sqlalchemy as sa
from filelock import FileLock

from unonnx.store.disks import Disk
from unonnx.store.privacy import make_private

# A quota or a limit on the size of files shows as one of the last two.
_FULL = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_IOERR_SHMSIZE)
_RESERVE_BYTES = 2**20
# Half the reserve, so that it can take in the whole log.
_LOG_PAGES = 128


def is_full(error: BaseException | None) -> bool:
    return getattr(error, "sqlite_errorcode", None) in _FULL


def open_engine(url: sa.URL, timeout: float, migrate: Callable[[sa.Connection], None]) -> sa.Engine:
    file = Path(str(url.database))
    file.parent.mkdir(0o700, parents=True, exist_ok=True)
    with suppress(FileExistsError):  # SQLite gives its other files the mode of this one.
        file.touch(0o600, exist_ok=False)
    for suffix in ("", "-wal", "-shm", ".lock"):
        make_private(Path(f"{file}{suffix}"))
    engine = sa.create_engine(url, connect_args={"timeout": timeout})
    sa.event.listen(engine, "connect", _keep_the_log_short)
    sa.event.listen(engine, "handle_error", _make_room)
    if not Disk.of(file.parent).has_room():
        _reserve_of(engine).unlink(missing_ok=True)
    with FileLock(f"{file}.lock", mode=0o600), engine.begin() as connection:
        connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        # The driver would otherwise commit each DDL statement by itself.
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        migrate(connection)
    keep_reserve(engine)
    return engine


def keep_reserve(engine: sa.Engine) -> None:
    """Hold some of the disk in a file, to give it to the database when the rest is full."""
    reserve = _reserve_of(engine)
    with suppress(OSError):
        if not reserve.exists() and Disk.of(reserve.parent).has_room(2 * _RESERVE_BYTES):
            reserve.touch(0o600)
            # Random, since a file system may compress zeros away.
            reserve.write_bytes(os.urandom(_RESERVE_BYTES))


def _reserve_of(engine: sa.Engine) -> Path:
    return Path(f"{engine.url.database}.reserve")


def _keep_the_log_short(connection: sqlite3.Connection, record: object) -> None:
    connection.execute(f"PRAGMA wal_autocheckpoint = {_LOG_PAGES}")


def _make_room(context: sa.engine.ExceptionContext) -> None:
    """This write is lost, but the next one starts at the top of the log, and needs no new room."""
    if not is_full(context.original_exception) or context.engine is None:
        return
    with suppress(OSError, sqlite3.Error):
        _reserve_of(context.engine).unlink(missing_ok=True)
        if context.connection is not None:
            failed = context.connection.connection
            failed.rollback()
            failed.cursor().execute("PRAGMA wal_checkpoint(RESTART)")
