"""Record each worker's GPUs, and which jobs would use one."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    prefers_gpu = sa.Column("prefers_gpu", sa.Boolean, nullable=False, server_default=sa.false())
    op.add_column("conversions", prefers_gpu)
    for name in ("gpus", "gpu_faults"):
        op.add_column("workers", sa.Column(name, sa.JSON, nullable=False, server_default="[]"))
