"""Assemble the FastAPI application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import Depends, FastAPI
from fastapi.concurrency import run_in_threadpool

from unonnx.app import conversions, downloads, links, metrics, operators, probes, webhooks
from unonnx.app.access import limit_open_routes, refuse_strangers_without_keys
from unonnx.app.prefix import BelowPrefix
from unonnx.app.problems import PROBLEM_RESPONSES, add_problem_handlers
from unonnx.app.service import Service
from unonnx.app.ui import add_ui


def create_app(service: Service) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        service.runner.start()
        try:
            yield
        finally:
            await run_in_threadpool(service.runner.stop)

    app = FastAPI(
        title="unonnx",
        summary="Turn an ONNX model into PyTorch or Burn source, with numeric proof.",
        version=version("unonnx"),
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        dependencies=[Depends(refuse_strangers_without_keys)],
        responses=PROBLEM_RESPONSES,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.service = service
    add_problem_handlers(app)
    app.add_middleware(BelowPrefix, service.store.settings.root_path)
    for routes in (conversions, downloads, links, webhooks, probes):
        app.include_router(routes.router)
    for routes in (operators, metrics):
        app.include_router(routes.router, dependencies=[Depends(limit_open_routes)])
    add_ui(app)
    return app
