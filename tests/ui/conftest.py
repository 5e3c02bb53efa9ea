"""One browser and three real servers for all tests: one open, one with keys, one without jobs."""

import os
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.service import processes
from tests.support import require_program
from tests.ui import seeding
from tests.ui.make_sample import SAMPLE
from unonnx.config.settings import Settings
from unonnx.store.state import Store

PATIENCE_MS = processes.PATIENCE * 1000
CANCELED_COUNT = 22


@pytest.fixture(scope="package")
def browser():
    chromium = require_program("chromium")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


@contextmanager
def _store(folder):
    """The store in a folder, whatever database a developer's own settings name."""
    with mock.patch.dict(os.environ, processes.environment(), clear=True):
        store = Store.open(Settings(data_dir=folder))
    try:
        yield store
    finally:
        store.close()


@pytest.fixture(scope="package")
def long_bundle(tmp_path_factory):
    return seeding.long_bundle(tmp_path_factory.mktemp("long") / "bundle")


@pytest.fixture(scope="package")
def site(browser, long_bundle, tmp_path_factory):
    """The open server's `url`, and the addresses of the pages of its `faulty` and `long` result."""
    folder = tmp_path_factory.mktemp("site")
    with _store(folder / "data") as store:
        for number in range(CANCELED_COUNT):
            seeding.add_canceled(store, f"old-{number}.onnx")
        faulty = seeding.add_succeeded(store, "faulty.onnx", seeding.faulty_bundle(folder / "out"))
        long = seeding.add_succeeded(store, "long.onnx", long_bundle)
    with processes.serve(folder / "data", drain_timeout=0) as server:
        pages = f"{server.url}/#/conversions"
        yield SimpleNamespace(url=server.url, faulty=f"{pages}/{faulty}", long=f"{pages}/{long}")


@pytest.fixture(scope="package")
def match(site):
    """The address of the sample's result. Converting the sample again reuses that."""
    answer = httpx.post(
        f"{site.url}/v1/conversions",
        files={"model": (SAMPLE.name, SAMPLE.read_bytes())},
        data={"options": '{"layers": true}'},
        headers={"Prefer": f"wait={processes.PATIENCE}"},
        timeout=None,
    )
    assert answer.json()["verdict"] == "match", answer.text
    return f"{site.url}/#/conversions/{answer.json()['id']}"


@pytest.fixture(scope="package")
def locked(browser, long_bundle, tmp_path_factory):
    """The other server's `url`, its `key`, and the address of a `result` that the key owns."""
    folder = tmp_path_factory.mktemp("locked")
    with _store(folder) as store:
        key = store.keys.create("browser")
        id = seeding.add_succeeded(store, "long.onnx", long_bundle, store.keys.identify(key))
    with processes.serve(folder, drain_timeout=0, max_upload_bytes=100_000) as server:
        result = f"{server.url}/#/conversions/{id}"
        yield SimpleNamespace(url=server.url, key=key, result=result, log=server.log)


@pytest.fixture(scope="package")
def idle(browser, tmp_path_factory):
    """A server that runs no job, for what a form sends. A test may seed its `store`."""
    folder = tmp_path_factory.mktemp("idle")
    with (
        _store(folder) as store,
        processes.serve(folder, broker_url=processes.no_broker()) as server,
    ):
        yield SimpleNamespace(url=server.url, store=store)


@pytest.fixture
def page(browser, request):
    """A fresh tab. A test fails on a script error, a policy violation or a request elsewhere.

    The browser also logs each failed request, so a test lists those it means in `may_fail_with`.
    """
    # Without a GPU, a turning spinner keeps a core busy.
    device = {"reduced_motion": "reduce", **getattr(request, "param", {})}
    context = browser.new_context(permissions=["clipboard-read", "clipboard-write"], **device)
    context.set_default_timeout(PATIENCE_MS)
    page = context.new_page()
    page.may_fail_with, page.requested, errors = [], [], []
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("request", lambda request: page.requested.append(request.url))
    yield page
    context.close()
    assert [text for text in errors if not any(part in text for part in page.may_fail_with)] == []
    own = ("http://127.0.0.1:", "blob:http://127.0.0.1:", "data:")
    assert [url for url in page.requested if not url.startswith(own)] == []
