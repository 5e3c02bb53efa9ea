"""Clients that stall, trickle, linger or come in crowds."""

import asyncio
import json
import random
import select
import socket
from contextlib import ExitStack, aclosing
from http.client import HTTPResponse

import pytest

from tests.service import processes
from tests.service.faults import MIB
from tests.service.test_faults import connect
from tests.service.test_routes import ROUTE, part, submit
from unonnx.app.problems import ProblemError
from unonnx.app.upload_slots import UploadSlots
from unonnx.app.watcher import Deleted, Watcher
from unonnx.config.settings import Settings
from unonnx.store.blobs import Blobs

pytestmark = pytest.mark.xdist_group("slow clients")

BODY = part("model", "m.onnx", bytes(1000)) + b"--edge--\r\n"
HEAD = (
    f"POST {ROUTE} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(BODY)}\r\n"
    "Content-Type: multipart/form-data; boundary=edge\r\n\r\n"
).encode()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    data = tmp_path_factory.mktemp("data")
    how = {"broker_url": processes.no_broker(), "client_timeout": "2s", "max_uploads_at_once": 2}
    with processes.serve(data, **how) as server:
        server.folders = lambda: set((data / "blobs").glob("conversions/*"))
        yield server


@pytest.fixture
def dial(server):
    with ExitStack() as stack:

        def open_and_send(data):
            address = ("127.0.0.1", int(server.url.rpartition(":")[2]))
            client = stack.enter_context(socket.create_connection(address, processes.PATIENCE))
            client.sendall(data)
            return client

        yield open_and_send


def answer(client):
    with HTTPResponse(client) as response:
        response.begin()
        return response.status, json.loads(response.read())


def test_stalled_uploads_are_capped_and_cut_off_while_others_are_served(server, dial):
    before = server.folders()
    stalled = [dial(HEAD + BODY[:500]) for _ in range(30)]
    silent = [dial(b""), dial(HEAD[:20])]
    with connect(server) as http:
        assert [http.get(path).status_code for path in ("/healthz", ROUTE)] == [200, 200]
        answers = [answer(client) for client in stalled]
        assert {(status, problem["type"]) for status, problem in answers} == {
            (408, "urn:unonnx:upload-stalled"),
            (503, "urn:unonnx:too-many-uploads"),
        }
        assert [client.recv(1) for client in stalled + silent] == [b""] * 32
        assert server.folders() == before
        assert submit(http).status_code == 202


def test_an_upload_that_trickles_may_outlast_the_timeout(dial):
    client = dial(HEAD)
    for start in range(0, len(BODY), 100):
        assert not select.select([client], [], [], 0.25)[0]
        client.sendall(BODY[start : start + 100])
    assert answer(client)[0] == 202


def test_nginx_without_headers_is_known_for_a_proxy(dial):
    request = f"GET {ROUTE} HTTP/1.0\r\nHost: 127.0.0.1\r\n"
    assert answer(dial(f"{request}\r\n".encode()))[0] == 200
    status, problem = answer(dial(f"{request}Connection: close\r\n\r\n".encode()))
    assert (status, problem["type"]) == (403, "urn:unonnx:proxy-needs-key")


def test_one_key_leaves_slots_for_others_and_a_short_line_is_served(monkeypatch):
    slots, served = UploadSlots(2), []

    async def upload(owner):
        async with slots.taken_by(owner):
            served.append(owner)

    async def crowd():
        async with slots.taken_by("ann"):
            waiting = asyncio.create_task(upload("ann"))
            await asyncio.sleep(0)
            await upload("bob")
            monkeypatch.setattr("unonnx.app.upload_slots._LINE_SECONDS", 0)
            with pytest.raises(ProblemError, match="UNONNX_MAX_UPLOADS_AT_ONCE"):
                await upload("ann")
        await waiting
        await upload("ann")

    asyncio.run(crowd())
    assert served == ["bob", "ann", "ann"]


def test_one_poll_serves_every_stream(http, store, monkeypatch):
    conversions = [store.jobs.get(submit(http).json()["id"]).conversion for _ in range(3)]
    changed, polls = store.jobs.changed, []
    watcher = Watcher(store.jobs, lambda: False)

    def end_them_and_poll(known):
        polls.append(len(known))
        store.jobs.cancel(conversions[0].id)
        store.jobs.cancel(conversions[1].id)
        store.jobs.delete(conversions[2].id)
        return changed(known)

    async def follow(conversion):
        try:
            async with aclosing(watcher.follow(conversion)) as changes:
                return [each.status async for each in changes]
        except Deleted:
            return "deleted"

    async def follow_all():
        return await asyncio.gather(*map(follow, conversions * 100))

    monkeypatch.setattr(store.jobs, "changed", end_them_and_poll)
    assert asyncio.run(follow_all()) == [*[["queued", "canceled"]] * 2, "deleted"] * 100
    assert polls == [300]


@pytest.mark.parametrize("storage", ["folder", "s3"])
def test_a_download_outlives_its_conversion(request, storage, tmp_path, monkeypatch):
    for name, value in (
        request.getfixturevalue("s3_environment") if storage == "s3" else {}
    ).items():
        monkeypatch.setenv(name, value)
    url = f"s3://unonnx/{tmp_path.name}" if storage == "s3" else None
    blobs = Blobs(Settings(data_dir=tmp_path / "data", storage_url=url))
    content = random.Random(0).randbytes(10 * MIB)
    (tmp_path / "bundle").write_bytes(content)
    blobs.upload("conversions/c0ffee/bundle-1.zip", tmp_path / "bundle")

    async def download():
        pieces = await blobs.read("conversions/c0ffee/bundle-1.zip", 5, len(content) - 9)
        first = await anext(pieces)
        blobs.delete_conversion("c0ffee")
        return first, b"".join([piece async for piece in pieces])

    first, rest = asyncio.run(download())
    assert first + rest == content[5:-4] and len(rest) > 5 * MIB
    with pytest.raises(FileNotFoundError):
        asyncio.run(download())
