"""What the routes work with, and the dependencies that hand it to them."""

import asyncio
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Annotated, Protocol

from fastapi import Depends, Request
from fastapi.concurrency import run_in_threadpool

from unonnx.schemas import Conversion
from unonnx.store.records import Job
from unonnx.store.state import Store

_POLL_SECONDS = 0.2


class Runner(Protocol):
    def start(self) -> None: ...
    def stop(self) -> None: ...
    def drain(self, seconds: float) -> None: ...
    def submit(self, job: Job) -> None: ...
    def check(self) -> None: ...


@dataclass(frozen=True)
class Service:
    store: Store
    runner: Runner
    shutting_down: Callable[[], bool]
    on_loopback: bool = True

    async def follow(self, conversion: Conversion) -> AsyncIterator[Conversion]:
        """The conversion at each poll, until it finishes, it is deleted or the server stops.

        The table is polled because the worker may be on another machine.
        """
        yield conversion
        while not conversion.finished and not self.shutting_down():
            await asyncio.sleep(_POLL_SECONDS)
            job = await run_in_threadpool(self.store.jobs.get, conversion.id)
            if job is None:
                return
            conversion = job.conversion
            yield conversion


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(_service)]
