"""Keys, their limits, and what stands in for them on loopback."""

import asyncio
from types import SimpleNamespace

import pytest
from fastapi.testclient import TestClient
from typer.testing import CliRunner

import unonnx
from tests.service.tables import queued
from tests.service.test_routes import MODEL, MULTIPART, ROUTE, field, part, problem, submit
from unonnx import cli


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.fixture
def ann(store):
    return bearer(store.keys.create("ann"))


@pytest.fixture
def bob(store):
    return bearer(store.keys.create("bob"))


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1e9)
    monkeypatch.setattr("unonnx.store.keys.time", SimpleNamespace(time=lambda: clock.now))
    return clock


def status_without_a_body(http, headers):
    """The answer to a submission whose body must not be asked for."""
    headers = headers | {"host": "localhost", "content-type": "multipart/form-data; boundary=b"}
    scope = {"type": "http", "method": "POST", "path": ROUTE, "query_string": b""}
    scope["headers"] = [(name.lower().encode(), value.encode()) for name, value in headers.items()]
    sent = []

    async def receive():
        pytest.fail("the body was read")

    async def send(message):
        sent.append(message)

    asyncio.run(http.app(scope, receive, send))
    return sent[0]["status"]


def test_the_commands_manage_keys_that_are_never_stored(http, store):
    [key] = keys(store, "create", "ci").stdout.splitlines()
    assert http.get(ROUTE, headers=bearer(key)).status_code == 200
    files = [path for path in store.settings.data_dir.rglob("*") if path.is_file()]
    assert not [path for path in files if key.encode() in path.read_bytes()]
    for arguments, cause in [
        (("create", "ci"), "already"),
        (("create", "two\nlines"), "can't name"),
        (("revoke", "nobody"), "no active key"),
    ]:
        refused = keys(store, *arguments)
        assert (refused.exit_code, refused.stdout) == (2, "") and cause in refused.stderr

    assert keys(store, "revoke", "ci").exit_code == 0
    assert "revoked" in problem(http.get(ROUTE, headers=bearer(key)), 401)
    assert problem(http.get(ROUTE), 401), "revoking the last key must not open the service"
    assert keys(store, "create", "ci").exit_code == 0
    revoked, active = keys(store, "list").stdout.splitlines()
    assert revoked.startswith("ci") and "revoked" in revoked and active.endswith("active")


def keys(store, *arguments):
    return CliRunner().invoke(cli.app, ["keys", *arguments, f"--data={store.settings.data_dir}"])


def listed(http, key):
    return [item["id"] for item in http.get(ROUTE, headers=bearer(key.strip())).json()["items"]]


def secret_of(http, key):
    return http.get("/v1/webhook-secret", headers=bearer(key.strip())).json()["secret"]


def test_a_rotated_key_keeps_its_conversions(http, store):
    old = store.keys.create("ci")
    id, signing = submit(http, **bearer(old)).json()["id"], secret_of(http, old)
    [new] = keys(store, "rotate", "ci").stdout.splitlines()
    assert problem(http.get(ROUTE, headers=bearer(old)), 401)
    assert (listed(http, new), secret_of(http, new)) == ([id], signing)

    store.keys.revoke("ci")
    for name in ("ci", "nobody"):
        refused = keys(store, "rotate", name)
        assert (refused.exit_code, refused.stdout) == (2, "") and "no active key" in refused.stderr
    back = keys(store, "rotate", "ci", "--revoked", "--webhook-secret").stdout
    assert listed(http, back) == [id] and secret_of(http, back) != signing
    assert problem(http.get(ROUTE, headers=bearer(new)), 401)


def test_a_key_adopts_only_what_was_made_without_one(http, store):
    id = submit(http, MODEL, field("webhook", "https://ci.invalid/")).json()["id"]
    signing = http.get("/v1/webhook-secret").json()["secret"]
    plain = keys(store, "create", "plain")
    assert listed(http, plain.stdout) == [] and "--adopt" in plain.stderr
    own = submit(http, **bearer(plain.stdout.strip())).json()["id"]

    [heir] = keys(store, "create", "heir", "--adopt").stdout.splitlines()
    assert (listed(http, heir), listed(http, plain.stdout)) == ([id], [own])
    store.jobs.cancel(id)
    [message] = store.webhooks.claim_due(1)
    assert store.webhooks.secret(message.owner) == secret_of(http, heir) == signing


def test_every_conversion_route_needs_the_owners_key(http, finish, ann, bob):
    id = finish(submit(http, **ann).json()["id"], {"report.json": b"{}"})
    routes = [
        (method, path.format(id=id, path="report.json", link_id=id))
        for path, methods in http.get("/openapi.json").json()["paths"].items()
        for method in methods
        if "{id}" in path
    ]
    assert len(routes) >= 7
    for method, path in [*routes, ("head", f"{ROUTE}/{id}/bundle.zip")]:
        assert http.request(method, path).headers["WWW-Authenticate"] == "Bearer"
        assert http.request(method, path, headers=bob).status_code == 404
    assert http.get(ROUTE, headers=bob).json()["items"] == []
    assert [item["id"] for item in http.get(ROUTE, headers=ann).json()["items"]] == [id]
    assert http.get("/healthz").status_code == 200


def test_keys_share_neither_results_nor_idempotency_keys(http, finish, ann, bob):
    same = {"Idempotency-Key": "1"}
    first = finish(submit(http, **ann, **same).json()["id"])
    second = submit(http, **bob, **same).json()
    assert second["id"] != first and second["status"] == "queued"


@pytest.mark.parametrize("headers", [{}, bearer("wrong"), {"Authorization": "Basic YTpi"}])
def test_the_key_is_checked_before_the_body_is_read(http, ann, headers):
    assert status_without_a_body(http, headers) == 401


def test_a_key_has_a_rate_limit_of_its_own(api, ann, bob, clock):
    http = api(requests_per_minute=2)
    *allowed, refused = (http.get(ROUTE, headers=ann) for _ in range(3))
    assert [response.status_code for response in allowed] == [200, 200]
    assert "UNONNX_REQUESTS_PER_MINUTE" in problem(refused, 429)
    assert http.get(ROUTE, headers=bob).status_code == 200
    clock.now += int(refused.headers["Retry-After"])
    assert http.get(ROUTE, headers=ann).status_code == 200


def test_requests_without_a_valid_key_are_limited_by_address(api, ann):
    http = api(unauthorized_per_minute=2, requests_per_minute=2)
    *allowed, refused = (http.get(ROUTE, headers=key) for key in ({}, bearer("a"), bearer("b")))
    assert [response.status_code for response in allowed] == [401, 401]
    assert "UNONNX_UNAUTHORIZED_PER_MINUTE" in problem(refused, 429)
    assert int(refused.headers["Retry-After"]) > 0
    assert http.get(ROUTE, headers=ann).status_code == 200
    assert [http.get("/metrics").status_code for _ in range(3)] == [200, 200, 429]
    assert {http.get("/healthz").status_code for _ in range(3)} == {200}
    neighbour = TestClient(http.app, client=("127.0.0.2", 1))
    assert neighbour.get(ROUTE).status_code == 401


def test_a_key_has_a_quota_for_uploads_and_bundles(api, finish, stored_files, ann, bob):
    http, again = api(max_stored_bytes_per_key=10_000), {"Idempotency-Key": "1"}
    model, other = ("model", ("m.onnx", bytes(4000))), ("model", ("m.onnx", b"x" * 4000))
    id = finish(submit(http, model, **ann, **again).json()["id"], {"weights": bytes(4000)})
    refused = submit(http, other, **ann)
    assert "UNONNX_MAX_STORED_BYTES_PER_KEY" in problem(refused, 413)
    assert refused.json()["type"] == "urn:unonnx:quota-exceeded"
    assert status_without_a_body(http, ann | {"Content-Length": "4000"}) == 413
    chunked = iter([part("model", "m.onnx", bytes(4000)), b"--edge--\r\n"])
    assert problem(http.post(ROUTE, content=chunked, headers=ann | MULTIPART), 413)
    assert len(stored_files()) == 2

    assert submit(http, model, **ann, **again).json()["id"] == id
    assert submit(http, other, **bob).status_code == 202
    http.delete(f"{ROUTE}/{id}", headers=ann)
    assert submit(http, other, **ann).status_code == 202


def test_the_client_waits_out_a_rate_limit(api, ann, clock, monkeypatch):
    def sleep(seconds):
        clock.now += seconds

    monkeypatch.setattr("unonnx.remote.connection.time", SimpleNamespace(sleep=sleep))
    client = unonnx.Client("http://127.0.0.1")
    client.close()
    client._connection.http = api(requests_per_minute=1)
    client._connection.http.headers.update(ann)
    assert [list(client.conversions()) for _ in range(2)] == [[], []]
    assert clock.now == 1e9 + 60


def test_a_key_has_a_cap_on_queued_jobs(api, store, ann, bob):
    http, again = api(max_queued_per_key=1), {"Idempotency-Key": "1"}
    id = submit(http, **ann, **again).json()["id"]
    refused = submit(http, **ann)
    assert "UNONNX_MAX_QUEUED_PER_KEY" in problem(refused, 429)
    assert int(refused.headers["Retry-After"]) > 0
    assert status_without_a_body(http, ann) == 429
    assert submit(http, **ann, **again).json()["id"] == id
    assert submit(http, **bob).status_code == 202
    store.jobs.claim(id)
    assert submit(http, **ann).status_code == 202


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:9000"}, 202),
        ({"Host": "[::1]:8000", "Origin": "http://[::1]:8000"}, 202),
        ({"Host": "example.com"}, 403),
        ({"Host": "127.0.0.1.example.com", "Origin": "http://127.0.0.1.example.com"}, 403),
        ({"Host": "["}, 403),
        ({"Origin": "https://example.com"}, 403),
        ({"Origin": "http://127.0.0.1:3000"}, 403),
        ({"Origin": "null"}, 403),
        ({"X-Forwarded-For": "127.0.0.1"}, 403),
        ({"X-Forwarded-Proto": "https"}, 403),
        ({"Forwarded": "for=192.0.2.1"}, 403),
        ({"X-Real-IP": "192.0.2.1"}, 403),
        ({"Via": "1.1 proxy"}, 403),
    ],
)
def test_without_keys_only_this_machines_own_pages_are_served(http, store, headers, status):
    assert submit(http, **headers).status_code == status
    assert len(queued(store.engine)) == (status == 202)
    assert submit(http, **headers, **bearer(store.keys.create("proxy"))).status_code == 202


def test_a_forwarded_request_is_told_why_it_needs_a_key(http):
    detail = problem(http.get(ROUTE, headers={"X-Forwarded-For": "192.0.2.1"}), 403)
    assert "x-forwarded-for" in detail and "unonnx keys create" in detail


def test_another_address_is_never_open(api):
    assert "Bearer" in problem(api(on_loopback=False).get(ROUTE), 401)
