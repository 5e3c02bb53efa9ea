"""A PostgreSQL database that holds up no caller for long, whether it or one of its clients hangs.

Nothing here outlasts a transaction, since PgBouncer may give the next one another session.
"""

import math
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

import psycopg
import sqlalchemy as sa
from psycopg.abc import PQGen

_Result = TypeVar("_Result")

_MIGRATION_LOCK = int.from_bytes(b"unonnx")
# Shares of the timeout. A frozen client loses its locks before those who wait for them give up,
# and a server that works says what took too long before the client hangs up.
_SERVER_TIMEOUTS = {
    "idle_in_transaction_session_timeout": 0.5,
    "lock_timeout": 0.8,
    "statement_timeout": 0.9,
}
_MIGRATION_IDLE_SECONDS = 60
_PAUSE_AFTER_SILENCE = 0.5


def open_engine(url: sa.URL, timeout: float, migrate: Callable[[sa.Connection], None]) -> sa.Engine:
    options: dict[str, Any] = {"prepare_threshold": None}
    if "connect_timeout" not in url.query:
        options["connect_timeout"] = math.ceil(min(timeout, 60))

    # A migration takes as long as it takes, and so does waiting for another process's.
    with sa.create_engine(url, connect_args=options, poolclass=sa.NullPool).begin() as connection:
        _set_timeouts(connection, {"idle_in_transaction_session_timeout": _MIGRATION_IDLE_SECONDS})
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
        migrate(connection)

    engine = sa.create_engine(url, connect_args=options, pool_pre_ping=True, pool_timeout=timeout)
    limits = {name: share * timeout for name, share in _SERVER_TIMEOUTS.items()}
    sa.event.listen(engine, "begin", lambda connection: _set_timeouts(connection, limits))
    sa.event.listen(engine, "do_connect", _Connector(timeout).connect)
    return engine


def _set_timeouts(connection: sa.Connection, seconds: dict[str, float]) -> None:
    connection.exec_driver_sql(
        "; ".join(f"SET LOCAL {name} = {math.ceil(1000 * each)}" for name, each in seconds.items())
    )


class _Connector:
    """While the server is silent, one caller at a time waits for it, and the others fail at once.

    They would otherwise take all of the process's threads.
    """

    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self._silent_at: float | None = None
        self._trying = threading.Lock()

    def note_silence(self) -> None:
        self._silent_at = time.monotonic()

    def connect(
        self, dialect: object, record: object, arguments: list[Any], options: dict[str, Any]
    ) -> "_Connection":
        if (silent_at := self._silent_at) is None:
            return self._open(arguments, options)
        is_due = time.monotonic() >= silent_at + _PAUSE_AFTER_SILENCE
        if not (is_due and self._trying.acquire(blocking=False)):
            raise psycopg.OperationalError("the server has stopped answering")
        try:
            return self._open(arguments, options)
        finally:
            self._trying.release()

    def _open(self, arguments: list[Any], options: dict[str, Any]) -> "_Connection":
        try:
            connection = _Connection.connect(*arguments, **options)
        except psycopg.errors.ConnectionTimeout:
            self.note_silence()
            raise
        self._silent_at = None
        connection.connector = self
        return connection


class _Connection(psycopg.Connection[Any]):
    """libpq has no timeout for an answer, and a frozen server's kernel keeps TCP alive."""

    connector: _Connector

    def wait(
        self, gen: PQGen[_Result], interval: float = 0.1, timeout: float | None = None
    ) -> _Result:
        start, timeout = time.monotonic(), timeout or self.connector.timeout
        try:
            return super().wait(gen, interval, timeout)
        except psycopg.OperationalError:
            if time.monotonic() < start + timeout:
                raise
            self.close()
            self.connector.note_silence()
            raise psycopg.OperationalError(f"no answer in {timeout:g} seconds") from None
