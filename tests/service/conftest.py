import os
import uuid

import pytest
import sqlalchemy as sa
from fastapi.testclient import TestClient

from tests.service import processes
from unonnx.app.api import create_app
from unonnx.app.service import Service
from unonnx.store.settings import Settings
from unonnx.store.state import Store
from unonnx.worker.embedded import EmbeddedRunner


@pytest.fixture(autouse=True)
def no_outside_settings(monkeypatch):
    """A developer's own UNONNX_DATABASE_URL must never receive test data."""
    for name in list(os.environ):
        if name.startswith("UNONNX_") and name != "UNONNX_CACHE_DIR":
            monkeypatch.delenv(name)


@pytest.fixture(scope="package")
def postgresql_cluster():
    with processes.postgresql() as url:
        yield url


@pytest.fixture
def postgresql_url(postgresql_cluster):
    name = f"test_{uuid.uuid4().hex}"
    engine = sa.create_engine(postgresql_cluster, isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name}")
    engine.dispose()
    return f"{postgresql_cluster.rpartition('/')[0]}/{name}"


@pytest.fixture
def store(tmp_path):
    store = Store.open(Settings(data_dir=tmp_path / "data", max_upload_bytes=2**24))
    yield store
    store.jobs.close()


@pytest.fixture
def http(store):
    """The API with its runner not started, so a job stays queued until the test runs it."""
    app = create_app(Service(store, EmbeddedRunner(store), shutting_down=lambda: False))
    return TestClient(app, raise_server_exceptions=False)


@pytest.fixture
def stored_files(store):
    return lambda: list((store.settings.data_dir / "blobs").glob("conversions/*/*"))
