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
from unonnx.app.service import TheService
from unonnx.schemas import ProblemKind
from unonnx.store.records import NO_KEY, Job

ID_PATTERN = "[0-9a-f]{32}"

_bearer = HTTPBearer(
    scheme_name="key", description="A key from `unonnx keys create`.", auto_error=False
)


async def refuse_foreign_sites(request: Request, service: TheService) -> None:
    """Without keys, any web page open in the user's browser could otherwise use the service.

    A page can post to it directly, which shows in Origin, or point a name of its own at loopback,
    which shows in Host.
    """
    host, origin = request.headers.get("host", ""), request.headers.get("origin")
    if not _is_loopback(host):
        detail = f"Without API keys, the service answers only as localhost, not as {host!r}."
    elif origin is not None and origin.lower().partition("://")[2] != host.lower():
        detail = f"Without API keys, the service doesn't answer pages from {origin!r}."
    else:
        return
    if service.on_loopback and not await run_in_threadpool(service.store.keys.in_use):
        raise ProblemError(ProblemKind.FOREIGN_SITE.problem(detail))


def _is_loopback(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False


def _authenticate(
    service: TheService, given: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]
) -> str:
    keys = service.store.keys
    if service.on_loopback and not keys.in_use():
        return NO_KEY
    if given is None:
        raise _unauthorized("Send it as `Authorization: Bearer KEY`.", "Bearer")
    owner = keys.identify(given.credentials)
    if owner is None:
        raise _unauthorized("The key is unknown or revoked.", 'Bearer error="invalid_token"')
    limit = service.store.settings.requests_per_minute
    if (seconds := keys.spend_request(owner, limit)) is not None:
        detail = f"A key may make {limit} a minute, the server's UNONNX_REQUESTS_PER_MINUTE."
        retry = {"Retry-After": str(max(1, math.ceil(seconds)))}
        raise ProblemError(ProblemKind.RATE_LIMITED.problem(detail), retry)
    return owner


def _unauthorized(detail: str, challenge: str) -> ProblemError:
    return ProblemError(ProblemKind.UNAUTHORIZED.problem(detail), {"WWW-Authenticate": challenge})


Owner = Annotated[str, Depends(_authenticate)]


def find_job(id: str, service: TheService, owner: Owner) -> Job:
    job = service.store.jobs.get(id) if re.fullmatch(ID_PATTERN, id) else None
    # Another key's conversion looks exactly like one that doesn't exist.
    if job is None or job.owner != owner:
        raise HTTPException(404, f"There is no conversion {id!r}.")
    return job


TheJob = Annotated[Job, Depends(find_job)]
