"""Serve below a path, whether or not the proxy in front strips it."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from unonnx.config.settings import PATH_PREFIX


@dataclass
class BelowPrefix:
    app: ASGIApp
    prefix: str

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)

        async def send_without_origin(message: Message) -> None:
            # Starlette's redirects name the host and scheme that the proxy used, not the client.
            if message["type"] == "http.response.start" and message["status"] == 307:
                headers = MutableHeaders(scope=message)
                target = urlsplit(headers["location"])
                headers["location"] = target._replace(scheme="", netloc="").geturl()
            await send(message)

        prefix = self.prefix or _announced_prefix(scope)
        # ASGI has the path start with the prefix.
        path = (
            scope["path"]
            if f"{scope['path']}/".startswith(f"{prefix}/")
            else prefix + scope["path"]
        )
        await self.app({**scope, "root_path": prefix, "path": path}, receive, send_without_origin)


def _announced_prefix(scope: Scope) -> str:
    """Anyone may send the header, but it changes only the links in their own answer."""
    prefix = Headers(scope=scope).get("x-forwarded-prefix", "").rstrip("/")
    return prefix if PATH_PREFIX.fullmatch(prefix) else ""
