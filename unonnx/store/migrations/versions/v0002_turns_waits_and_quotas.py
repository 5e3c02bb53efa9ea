"""Let keys take turns, jobs wait for their host, and quotas count what is stored."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_BATCH = 1000


def upgrade() -> None:
    for column in (
        sa.Column("waits", sa.Integer, nullable=False, server_default="0"),
        sa.Column("waiting_for", sa.Text),
        sa.Column("not_before", sa.DateTime(timezone=True)),
        sa.Column("stored_bytes", sa.BigInteger, nullable=False, server_default="0"),
    ):
        op.add_column("conversions", column)
    _count_stored_bytes()
    op.create_index("conversions_by_size", "conversions", ["owner", "stored_bytes"])
    op.add_column("workers", sa.Column("trouble", sa.Text))
    op.create_table(
        "turns",
        sa.Column("owner", sa.String(32), primary_key=True),
        sa.Column("taken_at", sa.DateTime(timezone=True), nullable=False),
    )


def _count_stored_bytes() -> None:
    conversions = sa.table(
        "conversions",
        *(sa.column(name) for name in ("id", "reused_from", "stored_bytes")),
        *(sa.column(name, sa.JSON) for name in ("uploads", "bundle")),
    )
    id, connection, last = conversions.c.id, op.get_bind(), ""
    batch = conversions.select().order_by(id).limit(_BATCH)
    update = conversions.update().where(id == sa.bindparam("which"))
    while rows := connection.execute(batch.where(id > last)).all():
        sizes = []
        for row in rows:
            # The uploads of a reused result are not kept.
            uploads = 0 if row.reused_from else sum(file["size"] for file in row.uploads)
            bundle = row.bundle["size"] if row.bundle else 0
            sizes.append({"which": row.id, "stored_bytes": uploads + bundle})
        connection.execute(update, sizes)
        last = rows[-1].id
