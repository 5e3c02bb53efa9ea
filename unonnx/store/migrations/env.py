"""Alembic's entry point. `store.database` passes the connection and owns its transaction."""

from alembic import context

from unonnx.store.tables import metadata

context.configure(connection=context.config.attributes["connection"], target_metadata=metadata)
context.run_migrations()
