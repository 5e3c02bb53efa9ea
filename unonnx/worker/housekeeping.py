"""Remove what has expired, and what killed processes have left behind."""

import logging
import time
from collections.abc import Callable
from datetime import timedelta

from unonnx.config.logs import about
from unonnx.store.state import Store
from unonnx.store.tables import now

log = logging.getLogger(__name__)

BATCH = 200
# A SQLite writer that waits looks again this often, so it gets in between two batches.
_PAUSE_SECONDS = 0.1


def tidy(store: Store, should_stop: Callable[[], bool] = lambda: False) -> None:
    """Any number of processes may do this at once."""
    while not should_stop():
        # Files go first, since the rest may need the room.
        counts = (
            _remove_folders(store, should_stop),
            _expire(store),
            store.webhooks.forget_orphans(BATCH),
        )
        if not any(counts):
            store.workers.forget_silent()
            store.keep_reserve()
            return
        time.sleep(_PAUSE_SECONDS)


def _expire(store: Store) -> int:
    if (days := store.settings.retention_days) is None:
        return 0
    ids = store.jobs.delete_finished_before(now() - timedelta(days=days), BATCH)
    for id in ids:
        about(log, id).info("deleted, being older than UNONNX_RETENTION_DAYS")
    return len(ids)


def _remove_folders(store: Store, should_stop: Callable[[], bool]) -> int:
    removed = []
    for id in store.loose.abandoned(BATCH):
        if should_stop():
            break
        store.blobs.delete_conversion(id)
        removed.append(id)
    if removed:
        store.loose.forget(*removed)
    return len(removed)
