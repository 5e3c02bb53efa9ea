"""A cap on the uploads that one process takes at once, since each holds megabytes of memory."""

import asyncio
import math
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from unonnx.app.problems import ProblemError
from unonnx.schemas import ProblemKind
from unonnx.store.records import NO_KEY

# A burst of small uploads is over in a moment, so a few wait in line, their bodies unread.
_LINE_PER_SLOT = 4
_LINE_SECONDS = 3
_RETRY_SECONDS = 5


class UploadSlots:
    def __init__(self, count: int) -> None:
        self._count = count
        self._uploading: Counter[str] = Counter()
        self._line: list[tuple[str, asyncio.Event]] = []

    @asynccontextmanager
    async def taken_by(self, owner: str) -> AsyncIterator[None]:
        if not self._take(owner):
            await self._wait_in_line(owner)
        try:
            yield
        finally:
            self._give_back(owner)

    def _take(self, owner: str) -> bool:
        # One key must leave room for the others.
        share = self._count if owner == NO_KEY else math.ceil(self._count / 2)
        is_free = self._uploading.total() < self._count and self._uploading[owner] < share
        if is_free:
            self._uploading[owner] += 1
        return is_free

    def _give_back(self, owner: str) -> None:
        self._uploading -= Counter([owner])
        for waiting, served in self._line:
            if not served.is_set() and self._take(waiting):
                served.set()
                break

    async def _wait_in_line(self, owner: str) -> None:
        if len(self._line) >= _LINE_PER_SLOT * self._count:
            raise self._refusal()
        served = asyncio.Event()
        self._line.append((owner, served))
        try:
            await asyncio.wait_for(served.wait(), _LINE_SECONDS)
        except TimeoutError:
            if not served.is_set():
                raise self._refusal() from None
        except asyncio.CancelledError:
            if served.is_set():
                self._give_back(owner)
            raise
        finally:
            self._line.remove((owner, served))

    def _refusal(self) -> ProblemError:
        problem = ProblemKind.TOO_MANY_UPLOADS.problem(
            f"The server takes {self._count} at once, its UNONNX_MAX_UPLOADS_AT_ONCE, "
            "and half as many from one key."
        )
        return ProblemError(problem, {"Retry-After": str(_RETRY_SECONDS)})
