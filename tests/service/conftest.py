import dataclasses
import os
import sys
import uuid

import pytest
import sqlalchemy as sa
from fastapi.testclient import TestClient

from tests.service import processes
from unonnx.app.api import create_app
from unonnx.app.service import Service
from unonnx.config.settings import Settings
from unonnx.pipeline.warm import ForkServer
from unonnx.store.blobs import bundle_key
from unonnx.store.database import open_database
from unonnx.store.keys import Keys
from unonnx.store.records import Bundle
from unonnx.store.state import Store
from unonnx.worker.archive import pack
from unonnx.worker.embedded import EmbeddedRunner
from unonnx.worker.job import run_job


@pytest.fixture(autouse=True)
def no_outside_settings(monkeypatch):
    """A developer's own UNONNX_DATABASE_URL must never receive test data."""
    for name in list(os.environ):
        if name.startswith("UNONNX_") and name != "UNONNX_CACHE_DIR":
            monkeypatch.delenv(name)


@pytest.fixture(scope="package")
def postgresql_cluster():
    with processes.postgresql_server() as server:
        yield server


@pytest.fixture
def postgresql_url(postgresql_cluster):
    name = f"test_{uuid.uuid4().hex}"
    url = sa.make_url(postgresql_cluster.url).set(drivername="postgresql+psycopg")
    engine = sa.create_engine(url, isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name}")
    engine.dispose()
    return f"{postgresql_cluster.url.rpartition('/')[0]}/{name}"


@pytest.fixture
def settings(tmp_path):
    return Settings(data_dir=tmp_path / "data", max_upload_bytes=2**24)


@pytest.fixture
def store(settings):
    store = Store.open(settings)
    yield store
    store.close()


@pytest.fixture(scope="package")
def run():
    """Runs a job as a worker does, from one fork server for all tests."""
    forks = ForkServer(confined=True)
    starter = forks.fork if sys.platform == "linux" else None
    yield lambda store, id, stopping=None: run_job(store, id, stopping, starter)
    forks.stop()


@pytest.fixture(scope="package")
def s3_environment():
    with processes.s3() as environment:
        yield environment


@pytest.fixture
def api(store):
    """Makes the API, with its runner not started, so a job stays queued until the test runs it."""

    def make(on_loopback=True, **settings):
        changed = dataclasses.replace(store, settings=store.settings.model_copy(update=settings))
        app = create_app(Service(changed, EmbeddedRunner(changed), lambda: False, on_loopback))
        return TestClient(app, "http://127.0.0.1:8000", raise_server_exceptions=False)

    return make


@pytest.fixture
def http(api):
    return api()


@pytest.fixture
def finish(store, tmp_path_factory):
    """Ends a queued job as a worker would, with a bundle of the given files."""

    def succeed(id, files=None, verdict="match", timings=None):
        job = store.jobs.claim(id)
        folder = tmp_path_factory.mktemp("finished")
        (folder / "bundle").mkdir()
        for name, content in (files or {"model.py": b"source"}).items():
            (folder / "bundle" / name).write_bytes(content)
        archive = folder / "bundle.zip"
        listed = pack(folder / "bundle", archive)
        bundle = Bundle(key=bundle_key(id, job.attempt), size=archive.stat().st_size, files=listed)
        store.blobs.upload(bundle.key, archive)
        assert store.jobs.succeed(job, bundle, verdict, "As the test has it.", timings)
        return id

    return succeed


@pytest.fixture
def gate(tmp_path):
    with processes.gate(tmp_path / "gate") as gate:
        yield gate


@pytest.fixture
def stored_files(store):
    return lambda: list((store.settings.data_dir / "blobs").glob("conversions/*/*"))


@pytest.fixture(scope="package")
def team_server(tmp_path_factory):
    """A real server with `url` and a `key`. Its tests belong in the xdist group "team server"."""
    data = tmp_path_factory.mktemp("team")
    engine = open_database(Settings(data_dir=data, database_url=None))
    key = Keys(engine).create("ci")
    engine.dispose()
    with processes.serve(data, webhook_networks="127.0.0.1", drain_timeout=0) as server:
        server.key, server.data = key, data
        yield server
