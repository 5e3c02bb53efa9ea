"""Say in the list how a match was reached, and let owners share a conversion."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("conversions", sa.Column("method", sa.String(16)))
    conversions = sa.table("conversions", *map(sa.column, ("verdict", "reason", "method")))
    # The reason is a JSON string, and every version has begun it like this.
    by_layers = sa.cast(conversions.c.reason, sa.Text).startswith('"Proved layer by layer.')
    method = sa.case((by_layers, "layer_by_layer"), else_="end_to_end")
    op.execute(conversions.update().where(conversions.c.verdict == "match").values(method=method))
    op.create_table(
        "links",
        sa.Column("id", sa.String(32), primary_key=True),
        sa.Column("conversion_id", sa.String(32), nullable=False),
        sa.Column("digest", sa.String(64), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
    )
    op.create_index("links_by_digest", "links", ["digest"], unique=True)
    op.create_index("links_by_conversion", "links", ["conversion_id"])
