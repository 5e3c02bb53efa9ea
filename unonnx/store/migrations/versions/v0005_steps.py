"""Record how far a job's stage has come."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    for name in ("steps_done", "steps_total"):
        op.add_column("conversions", sa.Column(name, sa.Integer))
