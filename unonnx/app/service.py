"""What the routes work with, and the dependency that hands it to them."""

from collections.abc import Callable
from typing import Annotated, Protocol

from fastapi import Depends, Request

from unonnx.app.readiness import Checks
from unonnx.app.upload_slots import UploadSlots
from unonnx.app.watcher import Watcher
from unonnx.store.allowance import Allowances
from unonnx.store.state import Store


class Runner(Protocol):
    def start(self) -> None: ...
    def stop(self) -> None: ...
    def wake(self) -> None: ...
    def check(self) -> None: ...


class Service:
    def __init__(
        self,
        store: Store,
        runner: Runner,
        shutting_down: Callable[[], bool],
        on_loopback: bool = True,
    ) -> None:
        self.store = store
        self.runner = runner
        self.on_loopback = on_loopback
        self.watcher = Watcher(store.jobs, shutting_down)
        self.checks = Checks(store, runner.check)
        self.upload_slots = UploadSlots(store.settings.max_uploads_at_once)
        self.strangers = Allowances()


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(_service)]
