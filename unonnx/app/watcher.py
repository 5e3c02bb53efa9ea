"""Tell waiting requests when their conversions change, with one poll for all of them.

The table is polled because the worker may be on another machine.
"""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass, field

from fastapi.concurrency import run_in_threadpool

from unonnx.schemas import Conversion
from unonnx.store.database import cause_of
from unonnx.store.jobs import Jobs

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.2
# Databases limit a statement's parameters.
_IDS_AT_ONCE = 5000


class Deleted(Exception):
    pass


@dataclass(eq=False)
class _Follower:
    latest: Conversion
    deleted: bool = False
    news: asyncio.Event = field(default_factory=asyncio.Event)


class Watcher:
    def __init__(self, jobs: Jobs, shutting_down: Callable[[], bool]) -> None:
        self._jobs = jobs
        self._shutting_down = shutting_down
        self._followers: set[_Follower] = set()
        self._poller: asyncio.Task[None] | None = None

    async def follow(self, conversion: Conversion) -> AsyncGenerator[Conversion]:
        """The conversion now and at each change, until it finishes or the server stops.

        It raises Deleted, but nothing for a database that is away.
        """
        yield conversion
        if conversion.finished:
            return
        follower = _Follower(conversion)
        self._followers.add(follower)
        if self._poller is None:
            self._poller = asyncio.create_task(self._poll_for_ever())
        try:
            while not conversion.finished and not self._shutting_down():
                await follower.news.wait()
                follower.news.clear()
                if follower.deleted:
                    raise Deleted
                if follower.latest != conversion:
                    conversion = follower.latest
                    yield conversion
        finally:
            self._followers.remove(follower)
            if not self._followers:
                self._poller.cancel()
                self._poller = None

    async def _poll_for_ever(self) -> None:
        failing = False
        while not self._shutting_down():
            await asyncio.sleep(_POLL_SECONDS)
            followers = list(self._followers)
            try:
                for start in range(0, len(followers), _IDS_AT_ONCE):
                    await self._poll(followers[start : start + _IDS_AT_ONCE])
            except Exception as error:
                if not failing:
                    log.warning("can't follow conversions, will try again: %s", cause_of(error))
                failing = True
            else:
                failing = False
        for follower in self._followers:
            follower.news.set()

    async def _poll(self, followers: list[_Follower]) -> None:
        changed = await run_in_threadpool(self._jobs.changed, [each.latest for each in followers])
        for follower in followers:
            if follower.latest.id in changed:
                conversion = changed[follower.latest.id]
                follower.latest = conversion or follower.latest
                follower.deleted = conversion is None
                follower.news.set()
