"""Write this version's folder for test_stored_data: `python -m tests.service.make_stored_data`.

Run it for each release. The folder of a released version must never be made again.
"""

import json
import shutil
import sqlite3
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from unittest import mock

from fastapi.testclient import TestClient

from tests.service import models
from unonnx.app.api import create_app
from unonnx.app.service import Service
from unonnx.config.settings import Settings
from unonnx.store.state import Store
from unonnx.worker.embedded import EmbeddedRunner
from unonnx.worker.job import run_job

STORED = Path(__file__).with_name("stored_data")


def open_api(folder, database_url=None):
    settings = Settings(data_dir=folder, database_url=database_url, storage_url=None)
    store = Store.open(settings)
    app = create_app(Service(store, EmbeddedRunner(store), shutting_down=lambda: False))
    return store, TestClient(app, "http://127.0.0.1")


def make(folder):
    store, http = open_api(folder)
    keys = {}
    for name in ("active", "revoked"):
        with mock.patch("secrets.token_urlsafe", return_value=f"example-{name}"):
            keys[name] = store.keys.create(name)
    store.keys.revoke("revoked")
    http.headers["Authorization"] = f"Bearer {keys['active']}"

    def submit(name, model, **fields):
        form = {"files": {"model": (name, model.SerializeToString())}, "data": fields}
        return http.post("/v1/conversions", headers={"Idempotency-Key": name}, **form).json()["id"]

    # Nothing sends it, here or in the test, since the application is never started.
    store.jobs.cancel(submit("canceled.onnx", models.dense(), webhook="https://ci.invalid/done"))
    with mock.patch("secrets.token_bytes", return_value=b"an example, and not a real secret"):
        secret = http.get("/v1/webhook-secret").json()
    run_job(store, submit("proved.onnx", models.dense()))
    run_job(store, submit("refused.onnx", models.unsupported()))
    submit("queued.onnx", models.dense(), options='{"validate": false}')

    answers = {"keys": keys, "conversions": http.get("/v1/conversions").json()["items"]}
    answers["webhook_secret"] = secret
    (folder / "answers.json").write_text(json.dumps(answers, indent=2) + "\n")
    store.close()
    with closing(sqlite3.connect(folder / "unonnx.db")) as database:
        database.execute("VACUUM")
    for name in ("unonnx.db.lock", "unonnx.db.reserve"):
        (folder / name).unlink(missing_ok=True)


if __name__ == "__main__":
    destination = STORED / version("unonnx")
    shutil.rmtree(destination, ignore_errors=True)
    make(destination)
