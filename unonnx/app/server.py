"""Serve the application with uvicorn."""

import ipaddress
import logging
import os
import resource
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from types import FrameType

import uvicorn

from unonnx.app.api import create_app
from unonnx.app.connections import protocol_with_timeout
from unonnx.app.service import Runner, Service
from unonnx.errors import UsageError
from unonnx.store.state import Store

log = logging.getLogger(__name__)

# What requests get to finish in, once the server is told to stop.
GRACE_SECONDS = 5
_DESCRIPTORS = 2**16


class _Server(uvicorn.Server):
    drain: Callable[[int], None]

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        # uvicorn's own would raise the signal again at the end, and a clean stop should exit 0.
        self.should_exit = True
        self.drain(sig)


def run_server(
    store: Store, runner: Runner, drain: Callable[[float], None], host: str, port: int
) -> None:
    """Serve until SIGTERM, which lets a running job finish, or Ctrl-C, which hands it back.

    `drain` is called in the signal handler, with the seconds that jobs have left.
    """
    with _listen(host, port) as listener:
        address, port = listener.getsockname()[:2]
        on_loopback = ipaddress.ip_address(address).is_loopback
        if not on_loopback:
            require_a_key(store, address)
        app = create_app(Service(store, runner, lambda: server.should_exit, on_loopback))
        config = uvicorn.Config(
            app,
            http=protocol_with_timeout(store.settings.client_timeout),
            log_config=None,
            timeout_graceful_shutdown=GRACE_SECONDS,
        )
        server: _Server = _Server(config)
        patience = store.settings.drain_timeout
        server.drain = lambda sig: drain(patience if sig == signal.SIGTERM else 0)
        _allow_many_connections()
        log.info("listening on http://%s:%d", f"[{address}]" if ":" in address else address, port)
        server.run([listener])


def _allow_many_connections() -> None:
    """Each takes a descriptor, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _DESCRIPTORS)
    with suppress(ValueError):  # macOS has a lower ceiling of its own.
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def require_a_key(store: Store, address: str) -> None:
    if all(key.revoked_at for key in store.keys.all()):
        raise UsageError(
            f"Other machines can reach {address}, so serving there needs an API key. "
            "Make one with `unonnx keys create NAME`, using the same data folder or database."
        )


def _listen(host: str, port: int) -> socket.socket:
    """Bind before anything starts, so that a port in use is a plain error."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        address = socket.getaddrinfo(host, port, family)[0][4]
        listener = socket.create_server(address, family=family)
    except (socket.gaierror, UnicodeError):
        raise UsageError(f"can't listen on {host!r}: no such host") from None
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise UsageError(f"can't listen on {host} port {port}: {cause}") from None
    # asyncio sets this only on sockets that it made itself.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
