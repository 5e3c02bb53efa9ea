"""The database's tables. Every change here needs a revision in `migrations/versions`."""

from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite


class UtcDateTime(sa.TypeDecorator[datetime]):
    """SQLite keeps no time zone, and PostgreSQL answers in the session's."""

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        if value is None:
            return None
        return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)


def now() -> datetime:
    return datetime.now(UTC)


def upsert(
    connection: sa.Connection, table: sa.Table, row: dict[str, Any], changes: dict[str, Any]
) -> sa.Executable:
    """Insert the row, or change the one that has its primary key."""
    insert = sqlite.insert if connection.dialect.name == "sqlite" else postgresql.insert
    key = list(table.primary_key)
    return insert(table).values(row).on_conflict_do_update(index_elements=key, set_=changes)


def unlocked(
    id: sa.Column[str], which: sa.ColumnElement[bool], limit: int | None = None
) -> sa.ColumnElement[bool]:
    """The same rows, less those that another transaction holds. Its process may be frozen."""
    rows = sa.select(id).where(which).limit(limit).with_for_update(skip_locked=True).correlate(None)
    return id.in_(rows)


metadata = sa.MetaData()

conversions = sa.Table(
    "conversions",
    metadata,
    sa.Column("id", sa.String(32), primary_key=True),
    # The id of its key. Empty, not null, without keys: nulls would slip through a unique index.
    sa.Column("owner", sa.String(32), nullable=False),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("target", sa.String(32), nullable=False),
    sa.Column("options", sa.JSON, nullable=False),
    sa.Column("uploads", sa.JSON, nullable=False),
    sa.Column("fingerprint", sa.String(64), nullable=False),
    sa.Column("idempotency_key", sa.String(255)),
    # The version of unonnx that made the bundle.
    sa.Column("version", sa.Text),
    sa.Column("reused_from", sa.String(32)),
    sa.Column("queue", sa.String(16), nullable=False),
    sa.Column("prefers_gpu", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("status", sa.String(16), nullable=False),
    sa.Column("stage", sa.Text),
    sa.Column("steps_done", sa.Integer),
    sa.Column("steps_total", sa.Integer),
    # Rises with every claim. A worker's writes count only while it is the one it claimed.
    sa.Column("attempt", sa.Integer, nullable=False),
    # The attempts that died. One that a stopping worker hands back is not among them.
    sa.Column("crashes", sa.Integer, nullable=False),
    sa.Column("lease_expires_at", UtcDateTime),
    # The attempts that a fault of the host put off. The two below are set while it waits.
    sa.Column("waits", sa.Integer, nullable=False, server_default="0"),
    sa.Column("waiting_for", sa.Text),
    sa.Column("not_before", UtcDateTime),
    # Its uploads and its bundle, which count against its key's quota.
    sa.Column("stored_bytes", sa.BigInteger, nullable=False, server_default="0"),
    sa.Column("verdict", sa.String(16)),
    sa.Column("method", sa.String(16)),
    # JSON, because it may quote the model, and PostgreSQL's text can't hold NUL.
    sa.Column("reason", sa.JSON(none_as_null=True)),
    sa.Column("error", sa.JSON(none_as_null=True)),
    sa.Column("bundle", sa.JSON(none_as_null=True)),
    sa.Column("created_at", UtcDateTime, nullable=False),
    sa.Column("started_at", UtcDateTime),
    sa.Column("finished_at", UtcDateTime),
    sa.Index("conversions_by_age", "owner", "created_at", "id"),
    sa.Index("conversions_by_status", "status", "created_at"),
    sa.Index("conversions_by_size", "owner", "stored_bytes"),
    sa.Index("conversions_by_end", "finished_at"),
    sa.Index("conversions_by_fingerprint", "owner", "fingerprint"),
    sa.Index("conversions_by_idempotency_key", "owner", "idempotency_key", unique=True),
)

api_keys = sa.Table(
    "api_keys",
    metadata,
    sa.Column("id", sa.String(32), primary_key=True),
    sa.Column("name", sa.String(64), nullable=False),
    sa.Column("digest", sa.String(64), nullable=False),
    sa.Column("busy_until", sa.Double, nullable=False),
    sa.Column("created_at", UtcDateTime, nullable=False),
    sa.Column("revoked_at", UtcDateTime),
    sa.Index("api_keys_by_digest", "digest", unique=True),
    sa.Index(
        "active_api_keys_by_name",
        "name",
        unique=True,
        sqlite_where=sa.text("revoked_at IS NULL"),
        postgresql_where=sa.text("revoked_at IS NULL"),
    ),
)

links = sa.Table(
    "links",
    metadata,
    sa.Column("id", sa.String(32), primary_key=True),
    sa.Column("conversion_id", sa.String(32), nullable=False),
    sa.Column("digest", sa.String(64), nullable=False),
    sa.Column("created_at", UtcDateTime, nullable=False),
    sa.Index("links_by_digest", "digest", unique=True),
    sa.Index("links_by_conversion", "conversion_id"),
)

turns = sa.Table(
    "turns",
    metadata,
    sa.Column("owner", sa.String(32), primary_key=True),
    # When a job of this owner last started.
    sa.Column("taken_at", UtcDateTime, nullable=False),
)

loose_folders = sa.Table(
    "loose_folders",
    metadata,
    sa.Column("id", sa.String(32), primary_key=True),
    # Null once the folder is only waiting to be removed.
    sa.Column("held_until", UtcDateTime),
)

workers = sa.Table(
    "workers",
    metadata,
    sa.Column("id", sa.String(32), primary_key=True),
    sa.Column("queues", sa.JSON, nullable=False),
    sa.Column("missing_protections", sa.JSON, nullable=False),
    sa.Column("seen_at", UtcDateTime, nullable=False),
    sa.Column("trouble", sa.Text),
    sa.Column("gpus", sa.JSON, nullable=False, server_default="[]"),
    sa.Column("gpu_faults", sa.JSON, nullable=False, server_default="[]"),
)

totals = sa.Table(
    "totals",
    metadata,
    sa.Column("series", sa.Text, primary_key=True),
    sa.Column("value", sa.Double, nullable=False),
)

webhooks = sa.Table(
    "webhooks",
    metadata,
    # The id of its conversion, which it may outlive.
    sa.Column("id", sa.String(32), primary_key=True),
    sa.Column("owner", sa.String(32), nullable=False),
    sa.Column("url", sa.Text, nullable=False),
    sa.Column("status", sa.String(16), nullable=False),
    sa.Column("body", sa.Text),
    sa.Column("attempts", sa.Integer, nullable=False),
    # Set only while it is pending. A claim moves it on, which hides it from other senders.
    sa.Column("due_at", UtcDateTime),
    sa.Column("last_result", sa.Text),
    sa.Index("webhooks_by_due_time", "due_at"),
)

webhook_secrets = sa.Table(
    "webhook_secrets",
    metadata,
    sa.Column("owner", sa.String(32), primary_key=True),
    sa.Column("secret", sa.Text, nullable=False),
)
