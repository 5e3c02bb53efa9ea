"""What an operator sees when the service starts, or can't."""

import socket
import subprocess
import sys

import pytest
import typer
from typer.testing import CliRunner

from tests.service import processes
from unonnx.app.server import require_a_key
from unonnx.cli import service
from unonnx.errors import UsageError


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
        ("serve", {"retention_days": 0}, "UNONNX_RETENTION_DAYS"),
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


def test_an_address_that_others_can_reach_needs_an_active_key(store):
    with pytest.raises(UsageError, match="unonnx keys create"):
        require_a_key(store, "0.0.0.0")
    store.keys.create("ci")
    require_a_key(store, "0.0.0.0")
    store.keys.revoke("ci")
    with pytest.raises(UsageError, match="unonnx keys create"):
        require_a_key(store, "0.0.0.0")


def test_a_system_without_a_sandbox_says_so(api, monkeypatch, caplog):
    monkeypatch.setattr("unonnx.sandbox.landlock.version", lambda: 0)
    monkeypatch.setattr("unonnx.sandbox.seccomp.available", lambda: False)
    with api() as http:
        readiness = http.get("/readyz").json()
    assert readiness["sandbox"] == "incomplete"
    for missing in ("Landlock", "seccomp"):
        assert missing in " ".join(readiness["warnings"]) and missing in caplog.text
    with pytest.raises(UsageError, match=r"UNONNX_SANDBOX.*Landlock"):
        api(sandbox="required")


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_several_processes_migrate_a_new_database_at_once(request, tmp_path, database):
    url = request.getfixturevalue("postgresql_url") if database == "postgresql" else ""
    code = (
        "from unonnx.store.state import Settings, Store\n"
        "print(flush=True); input(); Store.open(Settings()).backlog.due()"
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
