"""What an operator sees when the service starts, or can't."""

import socket
import subprocess
import sys

import pytest
import typer
from typer.testing import CliRunner

from tests.service import processes
from unonnx.app.server import announce
from unonnx.cli import service


def run(command, tmp_path, *arguments, **settings):
    app = typer.Typer()
    app.command()(getattr(service, command))
    arguments = [f"--data={tmp_path}", *arguments]
    return CliRunner().invoke(app, arguments, env=processes.environment(**settings))


@pytest.mark.parametrize(
    ("command", "settings", "cause"),
    [
        ("serve", {"job_timeout": "soon"}, "UNONNX_JOB_TIMEOUT"),
        ("serve", {"max_upload_bytes": 0}, "UNONNX_MAX_UPLOAD_BYTES"),
        ("serve", {"database_url": "unonnx.db"}, "UNONNX_DATABASE_URL"),
        ("serve", {"database_url": "sqlite://"}, "UNONNX_DATABASE_URL"),
        ("serve", {"storage_url": "a folder"}, "UNONNX_STORAGE_URL"),
        ("serve", {"broker_url": "localhost"}, "UNONNX_BROKER_URL"),
        ("worker", {}, "UNONNX_BROKER_URL"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, command, settings, cause):
    result = run(command, tmp_path, **settings)
    assert result.exit_code == 2 and cause in result.stderr


def test_a_port_in_use_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = run("serve", tmp_path, f"--port={taken.getsockname()[1]}")
    assert result.exit_code == 2 and "in use" in result.stderr


def test_an_unreachable_database_is_named_without_its_password(tmp_path):
    url = f"postgresql://me:hunter2@127.0.0.1:{processes.free_port()}/unonnx"
    result = run("serve", tmp_path, database_url=url)
    assert result.exit_code == 5 and "can't open the database" in result.stderr
    assert "hunter2" not in result.output


@pytest.mark.parametrize(
    ("address", "warned"), [("127.0.0.1", False), ("::1", False), ("0.0.0.0", True), ("::", True)]
)
def test_an_open_address_gets_a_warning(caplog, address, warned):
    announce(address, 8000)
    assert ("no authentication" in caplog.text) == warned


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_several_processes_migrate_a_new_database_at_once(request, tmp_path, database):
    url = request.getfixturevalue("postgresql_url") if database == "postgresql" else ""
    code = (
        "from unonnx.store.state import Settings, Store\n"
        "print(flush=True); input(); Store.open(Settings()).jobs.check()"
    )
    env = processes.environment(data_dir=tmp_path / "data", database_url=url)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    children = [subprocess.Popen([sys.executable, "-c", code], env=env, **pipes) for _ in range(3)]
    for child in children:
        child.stdout.readline()
    for child in children:
        child.stdin.write(b"\n")
    for child in children:
        child.communicate(timeout=processes.PATIENCE)
    assert [child.returncode for child in children] == [0, 0, 0]
