"""Serve the application with uvicorn."""

import ipaddress
import logging
import os
import socket

import uvicorn

from unonnx.app.api import create_app
from unonnx.app.service import Runner, Service
from unonnx.errors import UsageError
from unonnx.store.state import Store

log = logging.getLogger(__name__)


def run_server(store: Store, runner: Runner, host: str, port: int) -> None:
    """Serve until SIGTERM or Ctrl-C."""
    app = create_app(Service(store, runner, shutting_down=lambda: server.should_exit))
    config = uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=5)
    server: uvicorn.Server = uvicorn.Server(config)
    with _listen(host, port) as listener:
        announce(*listener.getsockname()[:2])
        server.run([listener])


def announce(address: str, port: int) -> None:
    log.info("listening on http://%s:%d", f"[{address}]" if ":" in address else address, port)
    if not ipaddress.ip_address(address).is_loopback:
        log.warning(
            "%s is not a loopback address and there is no authentication: anyone who can reach "
            "it can run conversions, and read or delete all of them",
            address,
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
