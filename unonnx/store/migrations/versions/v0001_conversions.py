"""Create the tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "conversions",
        sa.Column("id", sa.String(32), primary_key=True),
        sa.Column("owner", sa.String(32), nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("target", sa.String(32), nullable=False),
        sa.Column("options", sa.JSON, nullable=False),
        sa.Column("uploads", sa.JSON, nullable=False),
        sa.Column("fingerprint", sa.String(64), nullable=False),
        sa.Column("idempotency_key", sa.String(255)),
        sa.Column("version", sa.Text),
        sa.Column("reused_from", sa.String(32)),
        sa.Column("queue", sa.String(16), nullable=False),
        sa.Column("status", sa.String(16), nullable=False),
        sa.Column("stage", sa.Text),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("crashes", sa.Integer, nullable=False),
        sa.Column("lease_expires_at", sa.DateTime(timezone=True)),
        sa.Column("verdict", sa.String(16)),
        sa.Column("reason", sa.JSON),
        sa.Column("error", sa.JSON),
        sa.Column("bundle", sa.JSON),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("started_at", sa.DateTime(timezone=True)),
        sa.Column("finished_at", sa.DateTime(timezone=True)),
    )
    op.create_index("conversions_by_age", "conversions", ["owner", "created_at", "id"])
    op.create_index("conversions_by_status", "conversions", ["status", "created_at"])
    op.create_index("conversions_by_end", "conversions", ["finished_at"])
    op.create_index("conversions_by_fingerprint", "conversions", ["owner", "fingerprint"])
    op.create_index(
        "conversions_by_idempotency_key", "conversions", ["owner", "idempotency_key"], unique=True
    )

    op.create_table(
        "api_keys",
        sa.Column("id", sa.String(32), primary_key=True),
        sa.Column("name", sa.String(64), nullable=False),
        sa.Column("digest", sa.String(64), nullable=False),
        sa.Column("busy_until", sa.Double, nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("revoked_at", sa.DateTime(timezone=True)),
    )
    op.create_index("api_keys_by_digest", "api_keys", ["digest"], unique=True)
    op.create_index(
        "active_api_keys_by_name",
        "api_keys",
        ["name"],
        unique=True,
        sqlite_where=sa.text("revoked_at IS NULL"),
        postgresql_where=sa.text("revoked_at IS NULL"),
    )

    op.create_table(
        "loose_folders",
        sa.Column("id", sa.String(32), primary_key=True),
        sa.Column("held_until", sa.DateTime(timezone=True)),
    )
    op.create_table(
        "workers",
        sa.Column("id", sa.String(32), primary_key=True),
        sa.Column("queues", sa.JSON, nullable=False),
        sa.Column("missing_protections", sa.JSON, nullable=False),
        sa.Column("seen_at", sa.DateTime(timezone=True), nullable=False),
    )
    op.create_table(
        "totals",
        sa.Column("series", sa.Text, primary_key=True),
        sa.Column("value", sa.Double, nullable=False),
    )

    op.create_table(
        "webhooks",
        sa.Column("id", sa.String(32), primary_key=True),
        sa.Column("owner", sa.String(32), nullable=False),
        sa.Column("url", sa.Text, nullable=False),
        sa.Column("status", sa.String(16), nullable=False),
        sa.Column("body", sa.Text),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("due_at", sa.DateTime(timezone=True)),
        sa.Column("last_result", sa.Text),
    )
    op.create_index("webhooks_by_due_time", "webhooks", ["due_at"])
    op.create_table(
        "webhook_secrets",
        sa.Column("owner", sa.String(32), primary_key=True),
        sa.Column("secret", sa.Text, nullable=False),
    )
