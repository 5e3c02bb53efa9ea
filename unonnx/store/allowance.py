"""A token bucket kept as one number.

Each request moves `busy_until` on by its share of a minute, up to a minute ahead.
"""

import threading
import time

MINUTE = 60.0
_MOST_CLIENTS = 10_000


class Allowances:
    """Buckets that only this process knows of."""

    def __init__(self) -> None:
        self._busy_until: dict[str, float] = {}
        self._lock = threading.Lock()

    def spend(self, client: str, per_minute: int) -> float | None:
        """Count a request, or return the seconds until the client may make another."""
        instant, cost = time.monotonic(), MINUTE / per_minute
        with self._lock:
            ahead = max(self._busy_until.pop(client, instant) - instant, 0)
            wait = ahead - (MINUTE - cost)
            self._busy_until[client] = instant + ahead + (cost if wait <= 0 else 0)
            if len(self._busy_until) > _MOST_CLIENTS:
                del self._busy_until[next(iter(self._busy_until))]  # The one not seen for longest.
        return wait if wait > 0 else None
