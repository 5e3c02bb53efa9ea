"""What a confined child can't do, tried on files, sockets and processes of the test's own."""

import json
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from unonnx.processes.lifetime import read_child_lines
from unonnx.sandbox import Sandbox, missing_protections
from unonnx.worker import burn_cache

pytestmark = [
    pytest.mark.skipif(bool(missing_protections()), reason=" ".join(missing_protections())),
    pytest.mark.xdist_group("sandbox"),
]

ALLOWED = {
    "its own files": "os.makedirs(job + '/a/b'); open(job + '/a/f', 'w'); os.rename(job + '/a/f', "
    "job + '/a/b/f')",
    "temporary files": "tempfile.mkdtemp()",
    "read the shared build": "open(built).read()",
    "run a program": "subprocess.run(['sh', '-c', ':'], stdout=subprocess.DEVNULL, check=True)",
}
REFUSED = {
    "read a private file": "open(private).read()",
    "list a private folder": "os.listdir(os.path.dirname(private))",
    "read through a program": "subprocess.run(['cat', private], check=True)",
    "write outside": "open(job + '/../new', 'w')",
    "truncate a private file": "os.truncate(private, 0)",
    "write the shared build": "open(built, 'a')",
    "add to the shared build": "open(os.path.realpath(built) + '.new', 'w')",
    "leave a link for the worker": "os.symlink(private, job + '/link')",
    "hard-link a private file": "os.link(private, job + '/hard')",
    "TCP": "socket.create_connection(('127.0.0.1', tcp))",
    "UDP": "socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', ('127.0.0.1', udp))",
    "a Unix stream": "socket.socket(socket.AF_UNIX).connect(stream)",
    "a Unix datagram": "socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', datagram)",
    "another process's environment": "open(f'/proc/{neighbour}/environ').read()",
    "signal another process": "os.kill(neighbour, 0)",
    "leave the process group": "subprocess.run(['sh', '-c', ':'], start_new_session=True)",
    "take too much memory": "mmap.mmap(-1, 2**30, flags=mmap.MAP_PRIVATE)",
    "see a secret": "os.environ['SOME_TOKEN']",
}
TRY_EACH = """
import json, mmap, os, socket, subprocess, tempfile
actions, names = json.loads(input())
globals().update(names)
worked = {}
for name, code in actions.items():
    try:
        exec(code)
        worked[name] = True
    except (OSError, KeyError, subprocess.CalledProcessError):
        worked[name] = False
print(json.dumps(worked), flush=True)
"""


def try_each(confined):
    with ExitStack() as stack:
        # Not pytest's folder, whose path can be too long for a socket.
        root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("SOME_TOKEN", "secret")
        patch.setenv("UNONNX_CACHE_DIR", str(root / "shared"))
        shared = burn_cache.cargo.target_dir()
        for file in (root / "data" / "private", shared / "release" / "deps" / "burn.rlib"):
            file.parent.mkdir(parents=True)
            file.write_text("content")
        sandbox = Sandbox(root / "job", 2**29, [shared])
        burn_cache.mirror(sandbox.cache_dir)

        def bound(family, kind, address):
            server = stack.enter_context(socket.socket(family, kind))
            server.bind(address)
            if kind == socket.SOCK_STREAM:
                server.listen()
            return server.getsockname()

        neighbour = stack.enter_context(subprocess.Popen(["cat"], stdin=subprocess.PIPE))
        names = {
            "job": str(sandbox.folder),
            "private": str(root / "data" / "private"),
            "built": str(next(sandbox.cache_dir.rglob("burn.rlib"))),
            "tcp": bound(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0))[1],
            "udp": bound(socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0))[1],
            "stream": bound(socket.AF_UNIX, socket.SOCK_STREAM, str(root / "stream")),
            "datagram": bound(socket.AF_UNIX, socket.SOCK_DGRAM, str(root / "datagram")),
            "neighbour": neighbour.pid,
        }
        if confined:
            stack.enter_context(sandbox.applied())
        request = json.dumps([ALLOWED | REFUSED, names]).encode()
        lines = read_child_lines([sys.executable, "-c", TRY_EACH], request, lambda: False, 180)
        with closing(lines):
            return json.loads(b"{" + next(lines).partition(b"{")[2])


def test_a_confined_child_can_do_only_its_work():
    worked = try_each(confined=True)
    assert worked == dict.fromkeys(ALLOWED, True) | dict.fromkeys(REFUSED, False)


def test_it_is_the_sandbox_that_refuses():
    assert try_each(confined=False) == dict.fromkeys(ALLOWED | REFUSED, True)


def test_a_data_folder_that_jobs_could_read_is_reported(tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    assert missing_protections(tmp_path / "data") == []
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    assert "data folder" in missing_protections(tmp_path / "data")[0]
