"""Alembic revisions. They are applied whenever the service starts."""
