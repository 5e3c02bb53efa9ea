"""Read-only links to one conversion."""

import pytest

from tests.service.test_access import bearer
from tests.service.test_routes import ROUTE, problem, submit
from unonnx.store.tables import links

READS = ("", "/events", "/report?format=junit", "/files/model.py", "/bundle.zip")


@pytest.fixture
def shared(http, store, finish):
    """The route of a conversion of the key that `http` sends, and a link to it."""
    http.headers.update(bearer(store.keys.create("ann")))
    route = f"{ROUTE}/{finish(submit(http).json()['id'])}"
    return route, http.post(f"{route}/links").json()


def test_a_link_reads_its_conversion_and_does_nothing_else(http, shared):
    route, link = shared
    reader = bearer(link["token"])
    assert {http.get(route + path, headers=reader).status_code for path in READS} == {200}
    other = f"{ROUTE}/{submit(http).json()['id']}"
    refused = [("GET", other + path) for path in READS]
    refused += [("GET", path) for path in (ROUTE, "/v1/webhook-secret")]
    refused += [("GET", f"{route}/{path}") for path in ("links", "webhook")]
    refused += [("POST", f"{route}/{path}") for path in ("links", "cancel", "rerun")]
    refused += [("POST", ROUTE), ("DELETE", route), ("DELETE", f"{route}/links/{link['id']}")]
    for method, path in refused:
        assert problem(http.request(method, path, headers=reader), 401)


def test_a_token_is_shown_once_and_never_stored(http, store, shared):
    route, link = shared
    assert link["page"].startswith("#") and len(link["token"]) > 43
    assert http.get(f"{route}/links").json()["items"] == [
        {"id": link["id"], "created_at": link["created_at"]}
    ]
    files = [path for path in store.settings.data_dir.rglob("*") if path.is_file()]
    assert not [path for path in files if link["token"].encode() in path.read_bytes()]


def test_only_its_owner_revokes_a_link_and_the_others_stay(http, store, shared):
    route, link = shared
    second, bob = http.post(f"{route}/links").json(), bearer(store.keys.create("bob"))
    assert problem(http.delete(f"{route}/links/{link['id']}", headers=bob), 404)
    assert problem(http.post(f"{route}/links", headers=bob), 404)
    assert http.delete(f"{route}/links/{link['id']}").status_code == 204
    assert "revoked" in problem(http.get(route, headers=bearer(link["token"])), 401)
    assert http.get(route, headers=bearer(second["token"])).status_code == 200


def test_a_link_ends_with_its_key(http, store, shared):
    route, link = shared
    store.keys.rotate("ann")
    assert http.get(route, headers=bearer(link["token"])).status_code == 200
    store.keys.revoke("ann")
    assert problem(http.get(route, headers=bearer(link["token"])), 401)


def test_a_link_ends_with_its_conversion(http, store, shared):
    http.delete(shared[0])
    with store.engine.connect() as connection:
        assert connection.execute(links.select()).all() == []


def test_links_and_their_readers_are_limited(api, http, shared, monkeypatch):
    route, link = shared
    monkeypatch.setattr("unonnx.store.links.MAX_LINKS", 1)
    assert "Revoke one" in problem(http.post(f"{route}/links"), 409)
    assert len(http.get(f"{route}/links").json()["items"]) == 1
    strict = api(requests_per_minute=2)
    answers = [strict.get(route, headers=bearer(link["token"])).status_code for _ in range(3)]
    assert answers == [200, 200, 429]
    assert strict.get(route, headers=http.headers).status_code == 200
