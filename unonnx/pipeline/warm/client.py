"""The worker's side of the fork server, whose program is `server.py`."""

import json
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from unonnx.processes.environment import TORCH_VARIABLES, common_environment
from unonnx.processes.failures import blaming_the_host
from unonnx.processes.lifetime import POLL_SECONDS, End, Start, crash

_PROGRAM = [sys.executable, "-P", "-m", "unonnx.pipeline.warm.server"]


class ForkServer:
    """Starts `unonnx.pipeline.child` in a moment. Any number of threads may share one.

    The first job starts the server, and so does the first one after it has died.
    """

    def __init__(self, confined: bool) -> None:
        self._confined = confined
        self._lock = threading.Lock()
        self._server: _Server | None = None

    def stop(self) -> None:
        """Jobs that have started go on."""
        with self._lock:
            if self._server is not None:
                self._server.close()
                self._server = None

    @blaming_the_host()
    def fork(self, start: Start) -> End:
        # An unconfined job's server holds variables that a confined job must not find.
        assert self._confined == (start.sandbox is not None)
        with self._lock:
            if self._server is None or self._server.process.poll() is not None:
                if self._server is not None:
                    self._server.close()
                self._server = _Server(self._confined)
            server = self._server
        server.wait_until_ready(start.check)
        leash, keepers_end = socket.socketpair()
        rules = start.sandbox and start.sandbox.rules()
        # If the server has just died, the job's output ends at once, as after any crash.
        with keepers_end, suppress(ConnectionError):
            leash.sendall(json.dumps([start.environment, rules]).encode() + b"\n")
            socket.send_fds(server.socket, [b"."], [keepers_end.fileno(), *start.streams])
        return partial(_let_go, leash)


class _Server:
    def __init__(self, confined: bool) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self.socket, servers_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.socket.settimeout(POLL_SECONDS)
        with servers_end:
            self.process = subprocess.Popen(
                _PROGRAM,
                stdin=servers_end.fileno(),
                stdout=self._log,
                stderr=self._log,
                env=TORCH_VARIABLES | common_environment(confined),
                start_new_session=True,
            )

    def wait_until_ready(self, check: Callable[[], None]) -> None:
        while True:
            check()
            with suppress(TimeoutError):
                # The greeting is never taken off the socket, so that every thread finds it.
                if self.socket.recv(1, socket.MSG_PEEK):
                    return
                raise crash(self.process.wait(), self._log)

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self.socket.close()
        self._log.close()


def _let_go(leash: socket.socket) -> int:
    status = b""
    with leash, suppress(OSError):
        leash.shutdown(socket.SHUT_WR)
        status = leash.recv(16)
    # A keeper that says nothing was killed. Its job then ends when its stdin closes.
    return int(status) if status else -signal.SIGKILL
