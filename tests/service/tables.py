"""Looking into a service's database, and changing what only time would change."""

from datetime import timedelta

import sqlalchemy as sa

from unonnx.store.tables import conversions, loose_folders, now


def queued(engine):
    """The ids of the jobs that wait, oldest first."""
    query = sa.select(conversions.c.id).where(conversions.c.status == "queued")
    with engine.connect() as connection:
        return list(connection.scalars(query.order_by(conversions.c.created_at)))


def skip_the_wait(store):
    """Make the leases and holds of killed processes run out now."""
    past = now() - timedelta(minutes=1)
    with store.engine.begin() as connection:
        running = conversions.update().where(conversions.c.status == "running")
        connection.execute(running.values(lease_expires_at=past))
        connection.execute(loose_folders.update().values(held_until=past))
