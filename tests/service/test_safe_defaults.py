"""What an operator gets without asking: private files, a verified broker, no default password."""

import json
import os
import re
import shutil
import stat
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest
import trustme

import unonnx
from tests.service import processes
from tests.service.make_stored_data import STORED
from tests.support import require_program
from unonnx.config.settings import Settings
from unonnx.errors import UsageError
from unonnx.store.state import Store
from unonnx.worker.broker import open_celery

ROOT = Path(__file__).parents[2]
SETTINGS = {f"UNONNX_{name.upper()}" for name in Settings.model_fields}


def exposed(*paths):
    return [path for path in paths if stat.S_IMODE(path.stat().st_mode) & 0o077]


def open_to_all(folder):
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o755 if path.is_dir() else 0o644)
    return folder


@pytest.mark.xdist_group("team server")
def test_everything_that_a_server_writes_is_private(team_server):
    with unonnx.Client(team_server.url, team_server.key) as client:
        client.wait(client.submit(STORED / "0.1.0" / "answers.json").id)
    files = list(team_server.data.rglob("*"))
    assert {"upload-0", "unonnx.db-wal"} < {path.name for path in files}
    assert exposed(team_server.data, *files) == []


def test_an_earlier_versions_folder_is_tightened(tmp_path):
    folder = open_to_all(shutil.copytree(STORED / "0.1.0", tmp_path / "data"))
    Store.open(Settings(data_dir=folder)).close()
    assert exposed(folder, *folder.rglob("*")) == [folder / "answers.json"]


def test_a_folder_with_other_things_in_it_keeps_its_mode(tmp_path):
    (tmp_path / "notes.txt").touch()
    open_to_all(tmp_path)
    for _ in range(2):
        Store.open(Settings(data_dir=tmp_path)).close()
    assert exposed(tmp_path, *tmp_path.rglob("*")) == [tmp_path, tmp_path / "notes.txt"]


def test_a_database_and_a_storage_elsewhere_are_private_too(tmp_path):
    (tmp_path / "files" / "conversions").mkdir(parents=True)
    (tmp_path / "jobs.db").touch()
    open_to_all(tmp_path)
    urls = {
        "database_url": f"sqlite:///{tmp_path}/jobs.db",
        "storage_url": f"file://{tmp_path}/files",
    }
    store = Store.open(Settings(**urls))
    assert exposed(tmp_path, *tmp_path.rglob("*")) == [tmp_path]
    store.close()


@pytest.fixture(scope="module")
def tls_redis(tmp_path_factory):
    """Its certificate is for 127.0.0.1 alone, and from a private authority."""
    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "s.pem")
    plain, port = processes.free_ports(2)
    options = ["--tls-port", port, "--tls-auth-clients", "no", "--requirepass", "word"]
    options += ["--tls-cert-file", folder / "s.pem", "--tls-key-file", folder / "s.pem"]
    with processes.redis(plain, *options):
        yield port, folder / "ca.pem"


@pytest.mark.parametrize(
    ("host", "query", "refusal"),
    [
        ("127.0.0.1", "", "certificate verify failed"),
        ("localhost", "?ssl_ca_certs={ca}", "Hostname mismatch"),
        ("localhost", "?ssl_ca_certs={ca}&ssl_cert_reqs=CERT_REQUIRED", "Hostname mismatch"),
        ("127.0.0.1", "?ssl_ca_certs={ca}", None),
        ("127.0.0.1", "SSL_CERT_FILE", None),
        ("localhost", "?ssl_cert_reqs=none", None),
    ],
)
def test_a_brokers_certificate_and_name_are_verified(tls_redis, monkeypatch, host, query, refusal):
    port, ca = tls_redis
    if query == "SSL_CERT_FILE":
        monkeypatch.setenv(query, str(ca))
        query = ""
    settings = Settings(broker_url=f"rediss://:word@{host}:{port}/0{query.format(ca=ca)}")
    with (
        open_celery(settings) as celery,
        celery.connection_for_read(transport_options={"max_retries": 0}) as connection,
        pytest.raises(Exception, match=refusal) if refusal else nullcontext(),
    ):
        assert connection.default_channel.client.ping()


@pytest.mark.parametrize("option", ["ssl_ca_certs=/no/such.pem", "ssl_cert_reqs=maybe"])
def test_a_wrong_tls_option_is_named(option):
    with pytest.raises(UsageError, match=option.partition("=")[0]):
        open_celery(Settings(broker_url=f"rediss://127.0.0.1/0?{option}"))


def compose_config(**variables):
    command = [require_program("docker-compose"), "--env-file", os.devnull, "--profile=gpu"]
    how = {"cwd": ROOT, "capture_output": True, "text": True}
    return subprocess.run([*command, "config", "--format=json"], env=variables, **how)


@pytest.mark.parametrize(
    ("given", "missing"),
    [("POSTGRES_PASSWORD", "S3_SECRET_KEY"), ("S3_SECRET_KEY", "POSTGRES_PASSWORD")],
)
def test_compose_has_no_default_password(given, missing):
    result = compose_config(**{given: "secret"})
    assert result.returncode != 0 and missing in result.stderr


def test_every_setting_is_documented_and_compose_passes_it_on():
    documented = set(
        re.findall(r"^\| `(UNONNX_\w+)`", (ROOT / "docs/deployment.md").read_text(), re.M)
    )
    assert documented == SETTINGS | {"UNONNX_DEVICE", "UNONNX_CACHE_DIR"}
    # These lead to Compose's own services, and to the image's folders.
    fixed = {f"UNONNX_{name}_URL" for name in ("DATABASE", "STORAGE", "BROKER")}
    given = dict.fromkeys(documented - fixed - {"UNONNX_DATA_DIR", "UNONNX_CACHE_DIR"}, "mine")
    result = compose_config(POSTGRES_PASSWORD="a", S3_SECRET_KEY="b", **given)
    services = json.loads(result.stdout)["services"]
    for name in ("api", "worker", "gpu-worker"):
        environment = services[name]["environment"]
        assert given.items() <= environment.items()
        assert {name for name in environment if name.startswith("UNONNX_")} == {*given, *fixed}
    assert all("healthcheck" in services[name] for name in ("api", "postgres", "redis", "s3"))


@pytest.mark.parametrize("name", ["unonnx.service", "unonnx-worker.service"])
def test_systemd_accepts_the_unit_and_lets_it_drain(name, tmp_path):
    unit = (ROOT / "deploy" / name).read_text()
    (tmp_path / name).write_text(unit.replace("/opt/unonnx/bin/unonnx", sys.executable))
    command = [require_program("systemd-analyze"), "verify", "--man=no", tmp_path / name]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0 and name not in result.stderr, result.stderr
    drain, stop = (int(re.search(rf"{key}=(\d+)", unit)[1]) for key in ("DRAIN_TIMEOUT", "StopSec"))
    assert "\nKillMode=mixed\n" in unit and stop > drain + 10
