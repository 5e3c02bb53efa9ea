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
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import httpx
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


def free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in held]


def free_port():
    return free_ports(1)[0]


def _parents():
    """The parent of each living process."""
    found = {}
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with suppress(OSError):
            state, parent = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[:2]
            if state != "Z":
                found[int(pid)] = int(parent)
    return found


def descendants(pid):
    """Children first."""
    parents, found = _parents(), [pid]
    for ancestor in found:
        found += [child for child, parent in parents.items() if parent == ancestor]
    return found[1:]


def _parent_of_a_shell(ancestor):
    for pid in descendants(ancestor):
        with suppress(OSError):
            if Path(f"/proc/{pid}/comm").read_text() == "sh\n":
                return _parents().get(pid)
    return None


def all_dead(pids):
    return _parents().keys().isdisjoint(pids)


_GATE = """
import os, subprocess, sys

def wait_at_the_gate(event, arguments):
    if event == "open" and "onnx" in sys.modules and "/model/" in str(arguments[0]):
        wait = 'for i in $(seq 12000); do [ -e "$0" ] || break; sleep 0.05; done'
        subprocess.run(["sh", "-c", wait, os.path.join(os.path.dirname(__file__), "shut")])

sys.addaudithook(wait_at_the_gate)
"""


@contextmanager
def gate(folder):
    """Holds each job's child in mid-run, with children of its own, for as long as it is shut.

    So a test never races a job. Start the service with `env` to have its jobs pass the gate.
    """
    folder.mkdir()
    (folder / "sitecustomize.py").write_text(_GATE)
    shut = folder / "shut"
    shut.touch()

    def holding(runner):
        """The held job's process, then those below it."""
        job = eventually(lambda: _parent_of_a_shell(runner.pid))
        return [job, *descendants(job)]

    try:
        yield SimpleNamespace(
            env={"PYTHONPATH": str(folder)}, open=shut.unlink, shut=shut.touch, holding=holding
        )
    finally:
        shut.unlink(missing_ok=True)


def environment(**settings):
    """This process's environment, with only the given service settings."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if name == "UNONNX_CACHE_DIR" or not name.startswith(("UNONNX_", "AWS_", "GITHUB_"))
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
def serve(data, env=None, arguments=(), **settings):
    command = [*UNONNX, "serve", "--port=0", f"--data={data}", *arguments]
    env = environment(**settings) | (env or {})
    with running(command, r"listening on (http://[^\s\"]+)", env=env) as process:
        process.url = process.ready[1]
        yield process


def worker(data, *arguments, env=None, **settings):
    command = [*UNONNX, "worker", f"--data={data}", *arguments]
    return running(command, r"ready\.", env=environment(**settings) | (env or {}))


def no_broker():
    """For a server that is to run no job."""
    return f"redis://127.0.0.1:{free_port()}/0"


def redis(port, *more):
    options = ["--bind", "127.0.0.1", "--port", str(port), "--save", "", *map(str, more)]
    return running([require_program("redis-server"), *options], "Ready to accept connections")


@contextmanager
def s3():
    """Yields the environment that leads to a server, which makes a bucket on first use."""
    weed = require_program("weed")
    parts = ("master", "volume", "filer", "s3")
    flags = [f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
    ports = dict(zip(flags, free_ports(len(flags)), strict=True))
    # Given no credentials, obstore would ask the cloud's metadata service for some.
    credentials = {"AWS_ACCESS_KEY_ID": "unonnx", "AWS_SECRET_ACCESS_KEY": "s3-secret"}
    with tempfile.TemporaryDirectory() as folder:
        command = [weed, "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={folder}"]
        command += [f"-{flag}={port}" for flag, port in ports.items()]
        command += [f"-{part}.localSocket={folder}/{part}.sock" for part in ("filer", "s3")]
        command += ["-s3.port.iceberg=0", "-master.telemetry=false", "-volume.minFreeSpace=0"]
        command += ["-master.volumeSizeLimitMB=1024", "-volume.max=32"]
        how = {"stop": signal.SIGKILL, "cwd": folder, "env": environment() | credentials}
        with running(command, "Start Seaweed S3 API Server", **how):
            endpoint = f"http://127.0.0.1:{ports['s3.port']}"
            eventually(lambda: _answers(f"{endpoint}/healthz"))
            yield credentials | {"AWS_ENDPOINT_URL": endpoint, "AWS_ALLOW_HTTP": "true"}


def _answers(url):
    with suppress(httpx.TransportError):
        return httpx.get(url).is_success


@contextmanager
def _unprivileged_folder():
    """Yields Popen's arguments for a server that refuses to run as root."""
    with tempfile.TemporaryDirectory() as folder:
        how = {"cwd": folder, "env": os.environ | {"LC_ALL": "C"}}
        if os.geteuid() == 0:
            shutil.chown(folder, "nobody")
            how["user"] = "nobody"
        yield how


@contextmanager
def postgresql_server():
    """An empty cluster: the `url` of its own database, its `process`, and `stopped()`."""
    # Debian keeps the server's programs off PATH.
    debian = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default="initdb")
    programs = Path(require_program(shutil.which("initdb") or str(debian))).resolve().parent
    port = free_port()
    with _unprivileged_folder() as how, ExitStack() as up:
        initdb = [programs / "initdb", "-D", "data", "-U", "unonnx", "-A", "trust", "-E", "UTF8"]
        made = subprocess.run([*initdb, "--no-sync"], capture_output=True, text=True, **how)
        if made.returncode:
            pytest.fail(made.stderr)
        command = [programs / "postgres", "-D", "data", "-F", "-h", "127.0.0.1", "-p", str(port)]
        command += ["-c", "unix_socket_directories=", "-c", "timezone=Asia/Kolkata"]

        def start():
            started = running(command, "ready to accept connections", stop=signal.SIGINT, **how)
            server.process = up.enter_context(started)

        @contextmanager
        def stopped():
            up.close()
            try:
                yield
            finally:
                start()

        url = f"postgresql://unonnx@127.0.0.1:{port}/postgres"
        server = SimpleNamespace(url=url, port=port, stopped=stopped)
        start()
        yield server


@contextmanager
def postgresql():
    with postgresql_server() as server:
        yield server.url


@contextmanager
def pgbouncer(upstream_port):
    """Yields its port. All transactions share two sessions, which they take in turn."""
    program = require_program(shutil.which("pgbouncer") or "/usr/sbin/pgbouncer")
    port = free_port()
    with _unprivileged_folder() as how:
        Path(how["cwd"], "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={upstream_port} user=unonnx\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
            "pool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\n"
        )
        Path(how["cwd"], "pgbouncer.ini").chmod(0o644)
        with running([program, "pgbouncer.ini"], "process up", stop=signal.SIGKILL, **how):
            yield port
