"""Answer every error with an RFC 9457 problem document."""

import logging
from collections.abc import Iterable, Mapping
from http import HTTPMethod
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.routing import Match

from unonnx.schemas import Problem, ProblemKind
from unonnx.store.blobs import StorageError, StorageFull
from unonnx.store.database import UNAVAILABLE, cause_of, is_full

log = logging.getLogger(__name__)

MEDIA_TYPE = "application/problem+json"
_CONTENT = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
PROBLEM_RESPONSES: dict[int | str, dict[str, Any]] = {
    "4XX": {"description": "The request can't be served as it is", "content": _CONTENT},
    "5XX": {"description": "The server has a fault", "content": _CONTENT},
}


class ProblemError(Exception):
    def __init__(self, problem: Problem, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(problem.detail)
        self.headers = headers
        self.problem = problem


def invalid_request(detail: str) -> ProblemError:
    return ProblemError(ProblemKind.INVALID_REQUEST.problem(detail))


def describe_faults(faults: Iterable[Mapping[str, Any]], *within: str) -> str:
    """Pydantic's validation errors as one line."""
    return "; ".join(
        f"{'.'.join(map(str, (*within, *fault['loc'])))}: {fault['msg']}" for fault in faults
    )


def add_problem_handlers(app: FastAPI) -> None:
    @app.exception_handler(ProblemError)
    async def raised(request: Request, error: ProblemError) -> Response:
        return _respond(error.problem, error.headers)

    @app.exception_handler(HTTPException)
    async def plain(request: Request, error: HTTPException) -> Response:
        # Starlette names only the methods of the first route that has the path.
        headers = {"Allow": _methods_of(request)} if error.status_code == 405 else error.headers
        return _respond(Problem.of_status(error.status_code, error.detail), headers)

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        return _respond(ProblemKind.INVALID_REQUEST.problem(describe_faults(error.errors())))

    @app.exception_handler(ClientDisconnect)
    async def disconnected(request: Request, error: ClientDisconnect) -> Response:
        return _respond(Problem.of_status(400, "The connection closed during the upload."))

    async def database_down(request: Request, error: Exception) -> Response:
        log.error("the database is unavailable: %s", cause_of(error))
        if is_full(error):
            return _respond(ProblemKind.STORAGE_FULL.problem("The database's disk is full."))
        problem = Problem.of_status(503, "The database is unavailable.")
        return _respond(problem, {"Retry-After": "5"})

    for kind in UNAVAILABLE:
        app.add_exception_handler(kind, database_down)

    @app.exception_handler(StorageError)
    async def storage_failed(request: Request, error: StorageError) -> Response:
        log.error("the storage failed: %s", error)
        if isinstance(error, StorageFull):
            return _respond(ProblemKind.STORAGE_FULL.problem("The server's storage is full."))
        problem = Problem.of_status(503, "The storage is unavailable.")
        return _respond(problem, {"Retry-After": "5"})

    # Starlette raises the error again afterwards, which logs it.
    @app.exception_handler(Exception)
    async def unexpected(request: Request, error: Exception) -> Response:
        return _respond(Problem.of_status(500, "The server's log has the cause."))


def _methods_of(request: Request) -> str:
    return ", ".join(
        method
        for method in HTTPMethod
        if any(
            route.matches({**request.scope, "method": method})[0] == Match.FULL
            for route in request.app.routes
        )
    )


def _respond(problem: Problem, headers: Mapping[str, str] | None = None) -> Response:
    headers = {"X-Content-Type-Options": "nosniff", **(headers or {})}
    return Response(problem.model_dump_json(), problem.status, headers, MEDIA_TYPE)
