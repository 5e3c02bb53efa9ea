"""Real servers on loopback, for the length of a `with` block."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support import require_program

UNONNX = [sys.executable, "-P", "-c", "from unonnx.cli import main; main()"]
# Only ends a test that would hang. No test depends on how long something takes.
PATIENCE = 180


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def environment(**settings):
    """This process's environment, with only the given service settings."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if name == "UNONNX_CACHE_DIR" or not name.startswith("UNONNX_")
    }
    return kept | {f"UNONNX_{name.upper()}": str(value) for name, value in settings.items()}


@contextmanager
def running(command, ready, stop=signal.SIGTERM, **popen):
    """Yields the process once its log matches `ready`, with `log()` and that match as `ready`."""
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **popen
        )
        process.log = lambda: Path(log.name).read_text(errors="replace")
        try:
            eventually(lambda: re.search(ready, process.log()) or process.poll() is not None)
            process.ready = re.search(ready, process.log())
            assert process.ready, process.log()
            yield process
        finally:
            process.send_signal(stop)
            try:
                process.wait(PATIENCE)
            finally:
                process.kill()
                print(process.log())


@contextmanager
def serve(data, **settings):
    command = [*UNONNX, "serve", "--port=0", f"--data={data}"]
    with running(command, r"listening on (\S+)\n", env=environment(**settings)) as process:
        process.url = process.ready[1]
        yield process


def worker(data, **settings):
    command = [*UNONNX, "worker", f"--data={data}"]
    return running(command, r"ready\.", env=environment(**settings))


def redis(port):
    options = ["--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    return running([require_program("redis-server"), *options], "Ready to accept connections")


@contextmanager
def postgresql():
    """Yields the URL of an empty cluster's own database."""
    # Debian keeps the server's programs off PATH.
    debian = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default="initdb")
    programs = Path(require_program(shutil.which("initdb") or str(debian))).resolve().parent
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        how = {"cwd": folder, "env": os.environ | {"LC_ALL": "C"}}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            shutil.chown(folder, "nobody")
            how["user"] = "nobody"
        initdb = [programs / "initdb", "-D", "data", "-U", "unonnx", "-A", "trust", "-E", "UTF8"]
        made = subprocess.run([*initdb, "--no-sync"], capture_output=True, text=True, **how)
        if made.returncode:
            pytest.fail(made.stderr)
        command = [programs / "postgres", "-D", "data", "-F", "-h", "127.0.0.1", "-p", str(port)]
        command += ["-c", "unix_socket_directories=", "-c", "timezone=Asia/Kolkata"]
        with running(command, "ready to accept connections", stop=signal.SIGINT, **how):
            yield f"postgresql://unonnx@127.0.0.1:{port}/postgres"
