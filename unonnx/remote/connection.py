"""Requests to the server, repeated while their failure is of a kind that passes."""

import logging
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel, ValidationError

from unonnx.errors import UsageError
from unonnx.printable import printable
from unonnx.remote.errors import ServerError, error_for
from unonnx.schemas import Problem, ProblemKind

log = logging.getLogger("unonnx")

CONVERSIONS = "v1/conversions"

_Document = TypeVar("_Document", bound=BaseModel)
_Result = TypeVar("_Result")

# About two minutes in all, which outlasts the restart of a server.
_PAUSES = (0.25, 0.5, 1, 2, 4, 8, 15, 15, 15, 30, 30)
# A server that has never been reached is more likely a typing error.
_RETRIES_AT_FIRST_CONTACT = 3
_LONGEST_PAUSE = 60
_PASSING_STATUSES = (408, 429, 502, 503, 504)
_BUSY = (ProblemKind.RATE_LIMITED.uri, ProblemKind.QUEUE_FULL.uri, ProblemKind.TOO_MANY_UPLOADS.uri)


class PassingFault(ServerError):
    """A failure that the same request may not meet again."""

    retry_after = 0
    made_progress = False


class Connection:
    def __init__(self, url: str, api_key: str | None) -> None:
        try:
            base = httpx.URL(url)
        except httpx.InvalidURL as error:
            raise UsageError(f"{url!r} is not a URL: {error}") from None
        if base.scheme not in ("http", "https") or not base.host:
            raise UsageError(f"{url!r} is not a server's URL, such as http://127.0.0.1:8000.")
        # A key that was pasted into a CI secret often ends in a line break.
        api_key = (api_key or "").strip()
        if not (api_key.isascii() and api_key.isprintable()):
            raise UsageError("The API key has characters that no key has.")
        self.http = httpx.Client(
            base_url=base,
            headers={"Authorization": f"Bearer {api_key}"} if api_key else {},
            timeout=httpx.Timeout(120, connect=10),
        )
        self._was_reached = False

    def call(self, document: type[_Document], method: str, route: str, **how: Any) -> _Document:
        """Make a request that is safe to repeat, and parse its answer."""
        return parse(document, self.read(method, route, **how))

    def read(self, method: str, route: str, **how: Any) -> bytes:
        def attempt() -> bytes:
            with self.open(method, route, **how) as response:
                return response.read()

        return self.persist(attempt)

    def persist(self, attempt: Callable[[], _Result]) -> _Result:
        failures = 0
        while True:
            try:
                return attempt()
            except PassingFault as fault:
                # A key's allowance comes back by itself, so a busy server is waited for.
                if fault.made_progress or (fault.problem and fault.problem.type in _BUSY):
                    failures = 0
                if failures >= (len(_PAUSES) if self._was_reached else _RETRIES_AT_FIRST_CONTACT):
                    raise ServerError(str(fault), fault.problem) from fault.__cause__
                pause = max(_PAUSES[failures], fault.retry_after)
                log.warning("%s Trying again in %g s.", printable(str(fault)), pause)
            failures += 1
            time.sleep(pause)

    @contextmanager
    def open(self, method: str, route: str, **how: Any) -> Iterator[httpx.Response]:
        """Make a request once, and yield its answer if that is a success."""
        try:
            with self.http.stream(method, route, **how) as response:
                self._was_reached = True
                if not response.is_success:
                    raise _refusal(response)
                yield response
        except httpx.RequestError as error:
            self._was_reached |= not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
            kind = ServerError if _is_bad_certificate(error) else PassingFault
            cause = str(error).rstrip(".") or type(error).__name__
            server = self.http.base_url.netloc.decode()
            raise kind(f"The connection to {server} failed: {cause}.") from error


def parse(document: type[_Document], content: bytes | str) -> _Document:
    try:
        # A newer server knows options that this client doesn't.
        return document.model_validate_json(content, extra="ignore")
    except ValidationError as error:
        raise ServerError(f"The answer is not an unonnx {document.__name__}.") from error


def route_of(id: str) -> str:
    # Dots too, or `..` would be resolved as a path.
    return f"{CONVERSIONS}/{quote(id, safe='').replace('.', '%2E')}"


def _is_bad_certificate(error: BaseException | None) -> bool:
    while error is not None and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None


def _refusal(response: httpx.Response) -> Exception:
    problem = _problem_in(response)
    message = f"{problem.title}. {problem.detail}" if problem else _describe(response)
    if response.status_code in _PASSING_STATUSES:
        fault = PassingFault(message, problem)
        if (seconds := response.headers.get("Retry-After", "")).isdecimal():
            fault.retry_after = min(int(seconds), _LONGEST_PAUSE)
        return fault
    if response.status_code == 401 and "Authorization" not in response.request.headers:
        return ServerError("The server needs an API key. Set UNONNX_API_KEY.", problem)
    if problem is None and response.status_code == 413:
        problem = ProblemKind.UPLOAD_TOO_LARGE.problem(f"{message} A proxy may limit uploads.")
    return error_for(problem) if problem else ServerError(message)


def _problem_in(response: httpx.Response) -> Problem | None:
    try:
        return Problem.model_validate_json(response.read())
    except ValidationError:
        return None


def _describe(response: httpx.Response) -> str:
    location = response.headers.get("Location")
    moved = f", and points to {location}" if location else ""
    return f"The server answered {response.status_code} {response.reason_phrase}{moved}."
