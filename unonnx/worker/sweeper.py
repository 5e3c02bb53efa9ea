"""Take jobs back from workers that have gone silent, but not from those that couldn't be heard."""

import logging
from datetime import datetime, timedelta

from unonnx.config.logs import about
from unonnx.store.state import Store
from unonnx.store.tables import now

log = logging.getLogger(__name__)

SWEEP_SECONDS = 1


class Sweeper:
    """After an outage of the database, workers get a while to renew their leases."""

    def __init__(self, store: Store) -> None:
        self._store = store
        # Enough for a heartbeat that hung to fail, and for the next to be made.
        seconds = min(store.settings.database_timeout + 2, store.settings.lease_timeout)
        self._grace = timedelta(seconds=seconds)
        self._steady_since = now()
        self._worked_at: datetime | None = None

    def sweep(self) -> None:
        start, last, self._worked_at = now(), self._worked_at, None
        # A long gap means that the whole machine was paused.
        if last is None or start - last > self._grace:
            self._steady_since = start
        if start - self._steady_since < self._grace:
            self._store.backlog.due()  # Only to see that the database answers.
        else:
            for id in self._store.jobs.recover_expired(before=start):
                about(log, id).warning("its worker has gone silent")
        self._worked_at = now()
