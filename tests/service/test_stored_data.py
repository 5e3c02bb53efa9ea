"""A data folder that any earlier version wrote still opens, with everything in it."""

import hashlib
import json
import shutil
import sqlite3
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.config import Config

from tests.service.make_stored_data import STORED, open_api
from tests.service.test_access import bearer
from tests.service.test_routes import ROUTE
from unonnx.report import Report
from unonnx.store.tables import metadata


def as_far_as(now, then):
    """The parts of a document that an earlier one had too, since a later version may add more."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {name: as_far_as(now[name], then[name]) for name in then}
    if isinstance(now, list) and isinstance(then, list):
        return [as_far_as(*pair) for pair in zip(now, then, strict=True)]
    return now


def moved_to_postgresql(folder, url):
    """The rows of a data folder, under the schema that its version gave PostgreSQL."""
    source, target = sa.create_engine(f"sqlite:///{folder}/unonnx.db"), sa.create_engine(url)
    with source.connect() as old, target.begin() as new:
        config = Config(attributes={"connection": new})
        config.set_main_option("script_location", "unonnx.store:migrations")
        command.upgrade(config, old.exec_driver_sql("SELECT * FROM alembic_version").scalar())
        new.exec_driver_sql("SET LOCAL timezone = 'UTC'")
        (tables := sa.MetaData()).reflect(old)
        for table in tables.tables.values():
            for row in (
                old.execute(table.select()).mappings() if table.name in metadata.tables else ()
            ):
                given = {name: value for name, value in row.items() if value is not None}
                new.execute(table.insert().values(given))
    source.dispose()
    target.dispose()
    (folder / "unonnx.db").unlink()
    return url


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
@pytest.mark.parametrize("version", sorted(path.name for path in STORED.iterdir()))
def test_an_earlier_versions_data_opens(request, version, database, run, tmp_path):
    folder = shutil.copytree(STORED / version, tmp_path / "data")
    answers, url = json.loads((folder / "answers.json").read_text()), None
    if database == "postgresql":
        url = moved_to_postgresql(folder, request.getfixturevalue("postgresql_url"))
    store, http = open_api(folder, url)
    stored = sum(path.stat().st_size for path in folder.glob("blobs/conversions/*/*"))
    owner = store.keys.identify(answers["keys"]["active"])
    assert store.backlog.usage(owner).stored_bytes == stored
    assert http.get(ROUTE, headers=bearer(answers["keys"]["revoked"])).status_code == 401
    http.headers.update(bearer(answers["keys"]["active"]))
    then = answers["conversions"]
    assert as_far_as(http.get(ROUTE).json()["items"], then) == then

    by_name = {conversion["name"]: conversion for conversion in then}
    proved, queued = by_name["proved.onnx"], by_name["queued.onnx"]
    for file in proved["files"]:
        content = http.get(f"{ROUTE}/{proved['id']}/files/{file['path']}").content
        assert hashlib.sha256(content).hexdigest() == file["sha256"]
    report = Report.model_validate_json(http.get(f"{ROUTE}/{proved['id']}/report").content)
    assert report.verdict == "match"
    (found,) = http.get(ROUTE, params={"verdict": "match", "name": "PROVED"}).json()["items"]
    assert found["method"] == "end_to_end"
    token = http.post(f"{ROUTE}/{proved['id']}/links").json()["token"]
    assert http.get(f"{ROUTE}/{proved['id']}", headers=bearer(token)).json() == found

    model = (folder / "blobs" / store.jobs.get(proved["id"]).uploads[0].key).read_bytes()
    repeated = {"files": {"model": ("proved.onnx", model)}}
    again = http.post(ROUTE, headers={"Idempotency-Key": "proved.onnx"}, **repeated)
    assert again.json()["id"] == proved["id"]

    assert http.get("/v1/webhook-secret").json() == answers["webhook_secret"]
    (message,) = store.webhooks.claim_due(10)
    assert json.loads(message.body)["data"]["id"] == by_name["canceled.onnx"]["id"]

    run(store, store.backlog.next_in_turn())
    assert http.get(f"{ROUTE}/{queued['id']}").json()["status"] == "succeeded"
    assert http.post(f"{ROUTE}/{proved['id']}/rerun").json()["uploads"] == found["uploads"]
    store.close()


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_an_earlier_match_by_layers_is_listed_as_one(request, database, tmp_path):
    folder, url = shutil.copytree(STORED / "0.1.0", tmp_path / "data"), None
    reason = json.dumps("Proved layer by layer. The outputs differ in '\0'.")
    with closing(sqlite3.connect(folder / "unonnx.db")) as old, old:
        old.execute("UPDATE conversions SET reason = ? WHERE verdict = 'match'", [reason])
    if database == "postgresql":
        url = moved_to_postgresql(folder, request.getfixturevalue("postgresql_url"))
    store, http = open_api(folder, url)
    key = json.loads((folder / "answers.json").read_text())["keys"]["active"]
    items = http.get(ROUTE, headers=bearer(key)).json()["items"]
    methods = {(item["verdict"], item["method"]) for item in items}
    assert methods == {("match", "layer_by_layer"), (None, None)}
    store.close()
