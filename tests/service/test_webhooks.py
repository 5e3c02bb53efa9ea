"""Webhooks go only to receivers that these tests start, and refusals touch no network."""

import asyncio
import dataclasses
import socket
import ssl
from contextlib import ExitStack
from datetime import datetime, timedelta
from ipaddress import ip_address
from types import SimpleNamespace

import onnx
import pytest
import trustme
from standardwebhooks import Webhook, WebhookVerificationError

import unonnx
from tests.service import models, processes
from tests.service.loopback import listening
from tests.service.test_access import bearer
from tests.service.test_routes import MODEL, ROUTE, field, problem, submit
from unonnx import Blocker, UsageError
from unonnx.app.webhooks import courier
from unonnx.config.networks import Networks
from unonnx.config.settings import load_settings
from unonnx.schemas import ProblemKind
from unonnx.store.state import Store
from unonnx.store.tables import now
from unonnx.worker.housekeeping import tidy

LOOPBACK = Networks.parse("127.0.0.1")


@pytest.fixture
def receive():
    """Starts a receiver, which gives the listed answers and then 204."""

    def start(*answers, tls=None):
        left, got = list(answers), []

        def handle(request):
            got.append(SimpleNamespace(body=request.body(), headers=dict(request.headers)))
            status, headers = left.pop(0) if left else (204, {})
            request.answer(status, headers=headers)

        return SimpleNamespace(url=f"{stack.enter_context(listening(handle, tls))}/hook", got=got)

    with ExitStack() as stack:
        yield start


@pytest.fixture
def http(api):
    return api(webhook_networks=LOOPBACK)


@pytest.fixture
def names(monkeypatch):
    """The only names there are. Each lookup uses up one answer."""
    answers = {}

    def look_up(host, port, **how):
        return [(0, 0, 0, "", (address, 0)) for address in answers[host].pop(0)]

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    return answers


@pytest.fixture
def offline(monkeypatch, names):
    tried = []

    def refuse(self, address):
        tried.append(address)
        raise OSError("no connection may be made")

    for method in ("connect", "connect_ex"):
        monkeypatch.setattr(socket.socket, method, refuse)
    yield
    assert tried == []


def send_due(store, networks=LOOPBACK):
    settings = store.settings.model_copy(update={"webhook_networks": networks})
    for message in store.webhooks.claim_due(10):
        asyncio.run(courier.deliver(dataclasses.replace(store, settings=settings), message))


def subscribed(http, url, **headers):
    return submit(http, MODEL, field("webhook", url), **headers).json()["id"]


def canceled(http, url):
    id = subscribed(http, url)
    http.post(f"{ROUTE}/{id}/cancel")
    return lambda: http.get(f"{ROUTE}/{id}/webhook").json()


def verified(http, receiver):
    webhook = Webhook(http.get("/v1/webhook-secret").json()["secret"])
    return [webhook.verify(message.body, message.headers) for message in receiver.got]


@pytest.mark.xdist_group("team server")
def test_a_real_server_announces_a_conversion(team_server, receive, tmp_path):
    onnx.save(models.dense(), tmp_path / "dense.onnx")
    receiver = receive()
    with unonnx.Client(team_server.url, team_server.key) as client:
        id = client.submit(tmp_path / "dense.onnx", webhook=f"{receiver.url}?token=hush").id
        (message,) = processes.eventually(lambda: receiver.got)
        event = Webhook(client.webhook_secret()).verify(message.body, message.headers)
    assert event["type"] == "conversion.succeeded"
    assert (event["data"]["id"], event["data"]["verdict"]) == (id, "match")
    assert "hush" not in team_server.log()


def test_every_ending_is_announced_once(http, store, finish, receive):
    receiver = receive()
    ended = ("succeeded", "failed", "canceled", "deleted")
    ids = {how: subscribed(http, receiver.url) for how in ended}
    silent = submit(http).json()["id"]
    send_due(store)
    assert receiver.got == []

    finish(ids["succeeded"])
    refusal = ProblemKind.MODEL_REFUSED.problem("\0é" * 10**5, blockers=[Blocker("No.")] * 10**4)
    store.jobs.fail(store.jobs.claim(ids["failed"]), refusal)
    for id in (ids["canceled"], ids["canceled"], silent):
        http.post(f"{ROUTE}/{id}/cancel")
    ids["reused"] = subscribed(http, receiver.url)
    for how in ("deleted", "succeeded"):
        http.delete(f"{ROUTE}/{ids[how]}")
    for _ in range(2):
        tidy(store)
        send_due(store)

    types = [(event["data"]["id"], event["type"]) for event in verified(http, receiver)]
    states = {"deleted": "canceled", "reused": "succeeded"}
    expected = [(id, f"conversion.{states.get(how, how)}") for how, id in ids.items()]
    assert sorted(types) == sorted(expected)
    assert max(len(message.body) for message in receiver.got) < 20_000
    assert store.webhooks.delivery(ids["deleted"]) is None
    assert http.get(f"{ROUTE}/{ids['failed']}/webhook").json()["status"] == "delivered"
    assert "without a webhook" in problem(http.get(f"{ROUTE}/{silent}/webhook"), 404)


def test_each_key_has_a_secret_of_its_own(http, store, receive):
    ann, bob = (bearer(store.keys.create(name)) for name in ("ann", "bob"))
    receiver = receive()
    id = subscribed(http, receiver.url, **ann)
    store.jobs.cancel(id)
    send_due(store)
    assert http.get("/v1/webhook-secret").status_code == 401
    assert http.get(f"{ROUTE}/{id}/webhook", headers=bob).status_code == 404
    http.headers.update(ann)
    assert len(verified(http, receiver)) == 1
    http.headers.update(bob)
    with pytest.raises(WebhookVerificationError):
        verified(http, receiver)


def test_retries_outlive_the_process_follow_no_redirect_and_end(http, store, receive, monkeypatch):
    elsewhere = receive()
    answers = [(307, {"Location": elsewhere.url}), (503, {"Retry-After": 7200}), *[(500, {})] * 9]
    receiver = receive(*answers)
    delivery = canceled(http, receiver.url)
    restarted, pauses = Store.open(store.settings), []
    while text := delivery()["next_attempt_at"]:
        due = datetime.fromisoformat(text)
        pauses.append(due - now())
        with monkeypatch.context() as later:
            later.setattr("unonnx.store.webhooks.now", lambda due=due: due)
            send_due(restarted)
    restarted.close()
    assert (delivery()["status"], delivery()["attempts"]) == ("failed", 10)
    assert "500" in delivery()["last_result"]
    assert pauses[2] > timedelta(hours=1) > pauses[3] and pauses[-1] > timedelta(hours=23)
    assert len(verified(http, receiver)) == 10 and elsewhere.got == []
    assert len({(message.headers["webhook-id"], message.body) for message in receiver.got}) == 1


def test_gone_ends_the_retries(http, store, receive):
    delivery = canceled(http, receive((410, {})).url)
    send_due(store)
    assert (delivery()["status"], delivery()["next_attempt_at"]) == ("failed", None)


def test_a_silent_receiver_is_tried_again(http, store, monkeypatch):
    monkeypatch.setattr("unonnx.app.webhooks.sending.TIMEOUT_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        delivery = canceled(http, f"http://127.0.0.1:{silent.getsockname()[1]}")
        send_due(store)
    assert delivery()["status"] == "pending" and "in time" in delivery()["last_result"]


def test_the_checked_address_is_called_under_its_name(http, store, receive, names, monkeypatch):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("hooks.test").configure_cert(tls)
    trusting = ssl.create_default_context()
    authority.configure_trust(trusting)
    monkeypatch.setattr("unonnx.app.webhooks.sending._tls", lambda: trusting)
    receiver = receive(tls=tls)
    # One answer each, so a second lookup, which could give another address, would fail.
    names.update({"hooks.test": [["127.0.0.2", "127.0.0.1"]], "other.test": [["127.0.0.1"]]})
    right, wrong = (canceled(http, receiver.url.replace("127.0.0.1", name)) for name in names)
    send_due(store)
    assert right()["status"] == "delivered"
    assert "certificate" in wrong()["last_result"]
    assert [message.headers["host"].split(":")[0] for message in receiver.got] == ["hooks.test"]


def test_a_bad_url_is_refused_at_once(api, store, offline, stored_files):
    http = api()
    hosts = ("127.0.0.1", "LocalHost.", "a.localhost", "[::1]", "[::ffff:127.0.0.1]", "0x7f.1")
    causes = {f"http://{host}/": "UNONNX_WEBHOOK_NETWORKS" for host in (*hosts, "2130706433")} | {
        "file:///hook": "http://",
        "http://a.test:99999": "valid port",
        "http://a.test/\0": "not a URL",
        "http://a..test/": "not a URL",
        "http://user:word@a.test/": "user name",
        f"http://a.test/{'x' * 2048}": "2048",
    }
    for url, cause in causes.items():
        assert cause in problem(submit(http, MODEL, field("webhook", url)), 422), url
    off = api(webhook_networks=Networks.parse("none"))
    assert "`none`" in problem(submit(off, MODEL, field("webhook", "http://a.test/")), 422)
    assert stored_files() == []


def test_a_name_for_an_inner_address_is_refused_when_sending(api, store, offline, names):
    names["inner.test"] = [["127.0.0.1", "::1"]]
    delivery = canceled(api(), "http://inner.test/")
    send_due(store, Networks.parse("public"))
    assert delivery()["status"] == "failed"
    assert "UNONNX_WEBHOOK_NETWORKS" in delivery()["last_result"]


def test_which_addresses_count_as_public():
    inner = "0.0.0.0 10.0.0.1 100.64.0.1 169.254.0.1 172.16.0.1 192.0.0.100 192.168.0.1 224.0.0.1"
    inner += " 255.255.255.255 :: ::10.0.0.1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:a00:1::"
    inner += " fc00::1 fe80::1 fec0::1 ff0e::1"
    public = Networks.parse("public")
    assert [text for text in inner.split() if ip_address(text) in public] == []
    assert all(ip_address(text) in public for text in ("11.0.0.1", "2a00::1", "64:ff9b::b00:1"))
    listed = Networks.parse("10.0.0.0/8, fc00::/7")
    found = [ip_address(text) in listed for text in ("10.0.0.1", "fc00::1", "11.0.0.1")]
    assert found == [True, True, False]


def test_a_wrong_setting_is_named(monkeypatch):
    monkeypatch.setenv("UNONNX_WEBHOOK_NETWORKS", "public,office")
    with pytest.raises(UsageError, match=r"UNONNX_WEBHOOK_NETWORKS.*'office'"):
        load_settings()


def test_an_idempotency_key_covers_the_webhook(http, offline):
    key = {"Idempotency-Key": "1"}
    assert subscribed(http, "http://a.test/", **key) == subscribed(http, "http://a.test/", **key)
    assert "fields" in problem(submit(http, MODEL, field("webhook", "http://b.test/"), **key), 422)
