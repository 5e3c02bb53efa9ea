"""One try at one message: sign it, and post it to an address that was checked."""

import socket
import ssl
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version

import anyio
import httpx
from standardwebhooks import Webhook

from unonnx.app.webhooks.targets import check_url, resolve
from unonnx.config.networks import Address, Networks
from unonnx.store.webhooks import Message

TIMEOUT_SECONDS = 20
# Shorter, so that an address that is dead leaves time for the next.
_CONNECT_SECONDS = 5
_USER_AGENT = f"unonnx/{version('unonnx')}"


class Unreachable(Exception):
    """No answer came. Its text is for the webhook's owner, so it names no address."""


async def send(message: Message, secret: str, networks: Networks) -> httpx.Response:
    """The answer, without its body. Raises RefusedTarget or Unreachable."""
    url = check_url(message.url, networks)
    try:
        with anyio.fail_after(TIMEOUT_SECONDS):
            return await _post(url, _headers(message, secret), message.body, networks)
    except socket.gaierror:
        raise Unreachable("The host's name can't be resolved.") from None
    except (TimeoutError, httpx.TimeoutException):
        raise Unreachable("The receiver didn't answer in time.") from None
    except httpx.ConnectError as error:
        is_certificate = "CERTIFICATE_VERIFY_FAILED" in str(error)
        cause = "its certificate is not trusted" if is_certificate else "it can't be reached"
        raise Unreachable(f"The receiver got nothing: {cause}.") from None
    except (httpx.TransportError, OSError):
        raise Unreachable("The receiver broke off, or didn't answer in HTTP.") from None


def _headers(message: Message, secret: str) -> dict[str, str]:
    id, instant = f"msg_{message.conversion_id}", datetime.now(UTC).replace(microsecond=0)
    return {
        "content-type": "application/json",
        "user-agent": _USER_AGENT,
        "webhook-id": id,
        "webhook-timestamp": str(int(instant.timestamp())),
        "webhook-signature": Webhook(secret).sign(id, instant, message.body),
    }


async def _post(
    url: httpx.URL, headers: dict[str, str], body: str, networks: Networks
) -> httpx.Response:
    # With a limiter of its own, a slow name server can't take up the threads that routes run on.
    *others, last = await anyio.to_thread.run_sync(
        resolve, url, networks, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1)
    )

    async def post_to(address: Address) -> httpx.Response:
        request = httpx.Request(
            "POST",
            url.copy_with(host=str(address)),
            headers=headers | {"host": url.netloc.decode()},
            content=body,
            extensions={
                "sni_hostname": url.raw_host.decode(),
                "timeout": httpx.Timeout(None, connect=_CONNECT_SECONDS).as_dict(),
            },
        )
        # Unlike a client, a bare transport follows no redirect, uses no proxy and logs no URL.
        async with httpx.AsyncHTTPTransport(verify=_tls()) as transport:
            response = await transport.handle_async_request(request)
            await response.aclose()
            return response

    for address in others:
        with suppress(httpx.ConnectError, httpx.ConnectTimeout):
            return await post_to(address)
    return await post_to(last)


@cache
def _tls() -> ssl.SSLContext:
    return httpx.create_ssl_context()
