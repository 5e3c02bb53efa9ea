import signal
import subprocess
import sys
from contextlib import closing

import pytest
from filelock import FileLock

from unonnx.pipeline import Crashed, Stopped, TimedOut
from unonnx.processes.lifetime import read_child_lines

# The grandchild holds a lock for as long as it lives, so getting the lock proves its death.
GRANDCHILD = """
import fcntl, sys, time
file = open(sys.argv[1], "w")
fcntl.flock(file, fcntl.LOCK_EX)
print("locked", flush=True)
time.sleep(600)
"""
CHILD = f"""
import subprocess, sys
from unonnx.processes.lifetime import die_with_parent
lock = input()
die_with_parent()
subprocess.run([sys.executable, "-c", {GRANDCHILD!r}, lock])
"""
PARENT = f"""
import sys
from unonnx.processes.lifetime import read_child_lines
command = [sys.executable, "-c", {CHILD!r}]
for line in read_child_lines(command, sys.argv[1].encode(), lambda: False, None):
    print(line.decode(), flush=True)
"""


def start(source, request=b"", should_stop=lambda: False, timeout=None):
    return closing(read_child_lines([sys.executable, "-c", source], request, should_stop, timeout))


def is_released(lock):
    with FileLock(lock, timeout=60) as held:
        return held.is_locked


def test_stopping_kills_grandchildren(tmp_path):
    seen = []
    with start(CHILD, bytes(tmp_path / "lock"), should_stop=lambda: bool(seen)) as lines:
        seen.append(next(lines))
        with pytest.raises(Stopped):
            next(lines)
    assert seen == [b"locked"]
    assert is_released(tmp_path / "lock")


def test_the_tree_dies_with_a_killed_parent(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    command = [sys.executable, "-c", PARENT, tmp_path / "lock"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as parent:
        first_line = parent.stdout.readline()
        parent.send_signal(signal.SIGKILL)
    assert first_line == b"locked\n"
    assert is_released(tmp_path / "lock")


def test_an_endless_child_times_out():
    with start("while True: pass", timeout=0.2) as lines, pytest.raises(TimedOut, match=r"0\.2"):
        next(lines)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import os; os.kill(os.getpid(), 9)", "lack of memory"),
        ("import os; os.kill(os.getpid(), 15)", "signal 15"),
        ("import missing_module", "status 1. ModuleNotFoundError"),
    ],
)
def test_a_crash_names_its_cause(source, message):
    with start(source) as lines, pytest.raises(Crashed, match=message):
        next(lines)


def test_the_child_gets_no_settings(monkeypatch):
    monkeypatch.setenv("UNONNX_API_KEY", "secret")
    with start("import os; print(os.environ.get('UNONNX_API_KEY'), flush=True)") as lines:
        assert next(lines) == b"None"
