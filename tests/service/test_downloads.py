"""Range and ETag."""

import hashlib
import random

import pytest

from tests.service.test_routes import ROUTE, problem, submit

DIGITS = b"0123456789"


@pytest.fixture
def bundle(http, finish):
    files = {"a.bin": b"before", "digits.bin": DIGITS, "empty": b"", "z.bin": b"after"}
    return f"{ROUTE}/{finish(submit(http).json()['id'], files)}"


@pytest.mark.parametrize(
    ("wanted", "content", "given"),
    [
        ("bytes=2-4", b"234", "bytes 2-4/10"),
        ("bytes=0-0", b"0", "bytes 0-0/10"),
        ("bytes=7-", b"789", "bytes 7-9/10"),
        ("bytes=7-99", b"789", "bytes 7-9/10"),
        ("bytes=-2", b"89", "bytes 8-9/10"),
        ("bytes=-99", DIGITS, "bytes 0-9/10"),
        ("bytes=0-1,4-5", DIGITS, None),
        ("bytes=5-2", DIGITS, None),
        ("lines=1-2", DIGITS, None),
    ],
)
def test_a_range_stays_inside_its_file(http, bundle, wanted, content, given):
    response = http.get(f"{bundle}/files/digits.bin", headers={"Range": wanted})
    assert (response.status_code, response.content) == (206 if given else 200, content)
    assert response.headers.get("Content-Range") == given


@pytest.mark.parametrize("wanted", ["bytes=10-", "bytes=-0"])
def test_a_range_past_the_end_is_refused(http, bundle, wanted):
    response = http.get(f"{bundle}/files/digits.bin", headers={"Range": wanted})
    assert "10 bytes" in problem(response, 416)
    assert response.headers["Content-Range"] == "bytes */10"


@pytest.mark.parametrize("route", ["bundle.zip", "files/digits.bin"])
def test_a_download_can_be_resumed_and_cached(http, bundle, route):
    url = f"{bundle}/{route}"
    whole, head = http.get(url), http.head(url)
    assert (head.headers, head.content) == (whole.headers, b"")
    etag = whole.headers["ETag"]
    assert (
        http.get(url, headers={"Range": "bytes=4-", "If-Range": etag}).content == whole.content[4:]
    )
    assert (
        http.get(url, headers={"Range": "bytes=4-", "If-Range": '"old"'}).content == whole.content
    )
    assert http.get(url, headers={"If-None-Match": f'"old", W/{etag}'}).status_code == 304
    assert http.get(url, headers={"If-None-Match": '"old"'}).status_code == 200


@pytest.mark.parametrize("size", [0, 9 * 2**20 + 1])
def test_a_file_of_no_or_many_pieces_arrives_whole(http, finish, size):
    content = random.Random(0).randbytes(size)
    id = finish(submit(http).json()["id"], {"a": b"before", "weights": content})
    response = http.get(f"{ROUTE}/{id}/files/weights")
    assert response.content == content
    assert response.headers["ETag"] == f'"{hashlib.sha256(content).hexdigest()}"'
