"""Remove what has expired, and what killed processes have left behind."""

import logging
from datetime import timedelta

from unonnx.config.logs import about
from unonnx.store.state import Store
from unonnx.store.tables import now

log = logging.getLogger(__name__)


def tidy(store: Store) -> None:
    """Any number of processes may do this at once."""
    if (days := store.settings.retention_days) is not None:
        for id in store.jobs.delete_finished_before(now() - timedelta(days=days)):
            about(log, id).info("deleted, being older than UNONNX_RETENTION_DAYS")
    store.workers.forget_silent()
    store.webhooks.forget_orphans()
    for id in store.loose.abandoned():
        store.remove_folder(id)
