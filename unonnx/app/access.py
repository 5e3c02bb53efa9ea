"""Who is asking, and what they may see. These run before a request's body is read."""

import ipaddress
import math
import re
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import Depends, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from unonnx.app.problems import ProblemError
from unonnx.app.service import Service, TheService
from unonnx.schemas import Problem, ProblemKind
from unonnx.store.links import TOKEN_PREFIX
from unonnx.store.records import NO_KEY, Job

ID_PATTERN = "[0-9a-f]{32}"

_PROXY_HEADER = re.compile(
    r"forwarded|via|x-(original-)?forwarded-.*|x-real-ip|(x|true)-client-ip|cf-connecting-ip"
)

_bearer = HTTPBearer(
    scheme_name="key", description="A key from `unonnx keys create`.", auto_error=False
)


async def refuse_strangers_without_keys(request: Request, service: TheService) -> None:
    """Without keys, being on loopback is all that keeps others out. Two things get around that."""
    problem = _from_a_proxy(request) or _from_another_site(request)
    if problem and service.on_loopback and not await _has_keys(service):
        raise ProblemError(problem)


async def _has_keys(service: Service) -> bool:
    keys = service.store.keys
    # Once it is known, /healthz behind a proxy needs neither the database nor a thread.
    return keys.known_to_be_in_use or await run_in_threadpool(keys.in_use)


def _from_a_proxy(request: Request) -> Problem | None:
    sign = next((f"the header {n}" for n in request.headers if _PROXY_HEADER.fullmatch(n)), None)
    # nginx adds no header unless it is told to.
    if request.scope.get("http_version") == "1.0" and request.headers.get("connection") == "close":
        sign = sign or "HTTP/1.0 with `Connection: close`"
    if sign is None:
        return None
    return ProblemKind.PROXY_NEEDS_KEY.problem(
        f"The request was forwarded by a proxy, as {sign} shows. The server has no API key, so "
        "anyone who reaches the proxy could use it. Make a key first, with "
        "`unonnx keys create NAME --adopt`."
    )


def _from_another_site(request: Request) -> Problem | None:
    """A web page that is open in the user's browser can reach loopback.

    It can post there directly, which shows in Origin, or point a name of its own at it, which
    shows in Host.
    """
    host, origin = request.headers.get("host", ""), request.headers.get("origin")
    if not _is_loopback(host):
        detail = f"Without API keys, the service answers only as localhost, not as {host!r}."
    elif origin is not None and origin.lower().partition("://")[2] != host.lower():
        detail = f"Without API keys, the service doesn't answer pages from {origin!r}."
    else:
        return None
    return ProblemKind.FOREIGN_SITE.problem(detail)


def _is_loopback(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False


_Credentials = Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]


def _authenticate(request: Request, service: TheService, given: _Credentials) -> str:
    keys, settings = service.store.keys, service.store.settings
    if service.on_loopback and not keys.in_use():
        return NO_KEY
    owner = keys.identify(given.credentials) if given else None
    if owner is None:
        # Counted only now, so that a valid key is served whoever shares its address.
        limit = settings.unauthorized_per_minute
        seconds = service.strangers.spend(f"unauthorized {_address_of(request)}", limit)
        _refuse_for(seconds, "An address without a valid key", limit, "UNAUTHORIZED_PER_MINUTE")
        if given is None:
            raise _unauthorized("Send it as `Authorization: Bearer KEY`.", "Bearer")
        detail = "The key is unknown or revoked."
        if given.credentials.startswith(TOKEN_PREFIX):
            detail = "A link only reads its own conversion, until it is revoked."
        raise _unauthorized(detail, 'Bearer error="invalid_token"')
    limit = settings.requests_per_minute
    _refuse_for(keys.spend_request(owner, limit), "A key", limit, "REQUESTS_PER_MINUTE")
    return owner


def limit_open_routes(request: Request, service: TheService) -> None:
    """Where a route needs no key, an address has the allowance of one."""
    if not service.on_loopback or service.store.keys.in_use():
        limit = service.store.settings.requests_per_minute
        seconds = service.strangers.spend(f"open {_address_of(request)}", limit)
        _refuse_for(seconds, "An address", limit, "REQUESTS_PER_MINUTE")


def _address_of(request: Request) -> str:
    """uvicorn has put the client's in place of a trusted proxy's."""
    try:
        address = ipaddress.ip_address(request.client.host if request.client else "")
    except ValueError:
        return "unknown"
    if address.version == 6 and not address.ipv4_mapped:
        return address.packed[:8].hex()  # One subscriber has all of a /64.
    return str(address)


def _refuse_for(seconds: float | None, who: str, limit: int, setting: str) -> None:
    if seconds is not None:
        detail = f"{who} may make {limit} a minute, the server's UNONNX_{setting}."
        retry = {"Retry-After": str(max(1, math.ceil(seconds)))}
        raise ProblemError(ProblemKind.RATE_LIMITED.problem(detail), retry)


def _unauthorized(detail: str, challenge: str) -> ProblemError:
    return ProblemError(ProblemKind.UNAUTHORIZED.problem(detail), {"WWW-Authenticate": challenge})


Owner = Annotated[str, Depends(_authenticate)]


def find_job(id: str, service: TheService, owner: Owner) -> Job:
    job = service.store.jobs.get(id) if re.fullmatch(ID_PATTERN, id) else None
    # Another key's conversion looks exactly like one that doesn't exist.
    if job is None or job.owner != owner:
        raise no_such_conversion(id)
    return job


def _find_readable_job(id: str, request: Request, service: TheService, given: _Credentials) -> Job:
    """The key's own, or the one that a link's token is for."""
    store, token = service.store, given.credentials if given else ""
    link = store.links.identify(token) if token.startswith(TOKEN_PREFIX) else None
    if link is None or link[1] != id:
        return find_job(id, service, _authenticate(request, service, given))
    # It has an allowance of its own, so that its readers can't use up the key's.
    limit = store.settings.requests_per_minute
    seconds = service.strangers.spend(f"link {link[0]}", limit)
    _refuse_for(seconds, "A link", limit, "REQUESTS_PER_MINUTE")
    if (job := store.jobs.get(id)) is None:
        raise no_such_conversion(id)
    return job


def no_such_conversion(id: str) -> HTTPException:
    return HTTPException(404, f"There is no conversion {id!r}.")


TheJob = Annotated[Job, Depends(find_job)]
ReadableJob = Annotated[Job, Depends(_find_readable_job)]
