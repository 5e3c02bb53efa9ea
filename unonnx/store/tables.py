"""The database's tables. Every change here needs a revision in `migrations/versions`."""

from datetime import UTC, datetime

import sqlalchemy as sa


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


metadata = sa.MetaData()

conversions = sa.Table(
    "conversions",
    metadata,
    sa.Column("id", sa.String(32), primary_key=True),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("target", sa.String(32), nullable=False),
    sa.Column("options", sa.JSON, nullable=False),
    sa.Column("uploads", sa.JSON, nullable=False),
    sa.Column("fingerprint", sa.String(64), nullable=False),
    sa.Column("idempotency_key", sa.String(255)),
    sa.Column("status", sa.String(16), nullable=False),
    sa.Column("stage", sa.Text),
    # Rises with every claim. A worker's writes count only while it is the one it claimed.
    sa.Column("attempt", sa.Integer, nullable=False),
    # The attempts that died. One that a stopping worker hands back is not among them.
    sa.Column("crashes", sa.Integer, nullable=False),
    sa.Column("lease_expires_at", UtcDateTime),
    sa.Column("verdict", sa.String(16)),
    # JSON, because it may quote the model, and PostgreSQL's text can't hold NUL.
    sa.Column("reason", sa.JSON(none_as_null=True)),
    sa.Column("error", sa.JSON(none_as_null=True)),
    sa.Column("bundle", sa.JSON(none_as_null=True)),
    sa.Column("created_at", UtcDateTime, nullable=False),
    sa.Column("started_at", UtcDateTime),
    sa.Column("finished_at", UtcDateTime),
    sa.Index("conversions_by_age", "created_at", "id"),
    sa.Index("conversions_by_status", "status", "created_at"),
    sa.Index("conversions_by_idempotency_key", "idempotency_key", unique=True),
)
