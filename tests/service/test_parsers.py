"""The parsers that are our own, on damaged input: protobuf's wire format, multipart and Range."""

import asyncio
import re
import tempfile
from pathlib import Path

import onnx
import pytest
from fastapi import HTTPException
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from hypothesis import example, given
from hypothesis import strategies as st

from tests.service.test_damaged_files import DENSE, damaged, often, stored_at
from tests.service.test_routes import MULTIPART, ROUTE, part, problem, submit
from tests.service.test_text import patiently
from unonnx.app.multipart import read_parts
from unonnx.app.problems import ProblemError
from unonnx.codegen.frontend.parsing import parse_without_weights
from unonnx.wire import NotProtobuf, fields

FORM = (
    part("model", "m.onnx", b"one\r\n--edg\r\n")
    + b'--edge\r\nContent-Disposition: form-data; name="options"\r\n\r\n{"dims": {"n": 2}}\r\n'
    + b"--edge\r\ncontent-disposition: form-data; name=data; filename*=UTF-8''w; filename=w\r\n"
    + b"Content-Type: a/b\r\n\r\n\r\n--edge--\r\n"
)
CONTENT_TYPES = [MULTIPART["Content-Type"].encode(), b'Multipart/Form-Data; a=b; Boundary="edge"']


def parsed_or_refused(parse):
    try:
        return parse().SerializeToString()
    except DecodeError:
        return None


def in_pieces(content):
    """Parsed as a large file is, with its weights put back."""
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr("unonnx.codegen.frontend.parsing._LARGE_BYTES", 8)
        (path := Path(folder, "m.onnx")).write_bytes(content)
        model, left = parse_without_weights(path)
    for tensor, place in left:
        tensor.raw_data = content[place.start : place.stop]
    return model


@often
@given(damaged([DENSE, stored_at("w.bin")]))
def test_parsing_in_pieces_agrees_with_protobuf(content):
    whole = parsed_or_refused(lambda: onnx.ModelProto.FromString(content))
    assert parsed_or_refused(lambda: in_pieces(content)) == whole


@often
@given(st.binary(max_size=12))
@example(b"\t")  # A fixed-size field that is cut off.
@example(b"\x88\x80\x80\x80\x80\x00\x00")  # A tag that is padded past five bytes.
@example(b"\n\x80\x80\x80\x80\x80\x00")  # Such a length.
@example(b"\x80\x80\x80\x80\x10\x00")  # A field number past 29 bits.
def test_the_wire_format_takes_only_what_protobuf_does(content):
    try:
        list(fields(content, range(len(content))))
    except NotProtobuf:
        return
    Empty.FromString(content)


def parts_of(content_type, chunks):
    async def body():
        for chunk in chunks:
            yield chunk

    async def read():
        parts = read_parts(content_type.decode("latin-1"), body())
        return [(p.field, p.filename, b"".join([c async for c in p.chunks])) async for p in parts]

    try:
        return asyncio.run(read())
    except (HTTPException, ProblemError):
        return None


@often
@given(st.sampled_from(CONTENT_TYPES) | damaged(CONTENT_TYPES), damaged([FORM]), st.integers(1, 40))
def test_a_form_is_read_the_same_however_it_arrives(content_type, form, size):
    chunks = [form[start : start + size] for start in range(0, len(form), size)]
    assert parts_of(content_type, chunks) == parts_of(content_type, [form])


@pytest.mark.parametrize("content_type", CONTENT_TYPES)
def test_a_whole_form_is_read(content_type):
    assert [content for *_, content in parts_of(content_type, [FORM])] == [
        b"one\r\n--edg\r\n",
        b'{"dims": {"n": 2}}',
        b"",
    ]


@pytest.mark.parametrize("headers", [b"a: " + b"b" * 10**5 + b"\r\n", b"a: b\r\n" * 1000], ids=len)
def test_a_parts_headers_cant_fill_the_memory(http, headers):
    form = FORM.replace(b"--edge\r\n", b"--edge\r\n" + headers, 1)
    assert "malformed" in problem(http.post(ROUTE, content=form, headers=MULTIPART), 400)


@patiently
@given(form=damaged([FORM]))
def test_a_damaged_form_is_taken_or_refused(http, form):
    response = http.post(ROUTE, content=form, headers=MULTIPART)
    if response.status_code != 202:
        assert response.status_code in (400, 422) and problem(response, response.status_code)


@pytest.fixture
def files(http, finish):
    contents = {"a": b"before", "digits": b"0123456789", "empty": b"", "z": b"after"}
    return f"{ROUTE}/{finish(submit(http).json()['id'], contents)}/files", contents


_IN_A_RANGE = ["-", ",", " ", "\t", "0", "3", "9", "10", "9" * 40, "=", "+", "_", "\xb2", "bytes="]


@patiently
@given(
    text=st.lists(st.sampled_from(_IN_A_RANGE), max_size=5).map("".join),
    name=st.sampled_from(["digits", "empty"]),
)
def test_any_range_gives_what_its_answer_says(http, files, text, name):
    url, content = f"{files[0]}/{name}", files[1][name]
    response = http.get(url, headers={"Range": f"bytes={text}".strip().encode("latin-1")})
    if response.status_code == 206:
        first, last, size = map(int, re.findall(r"\d+", response.headers["Content-Range"]))
        assert first <= last < size == len(content)
        assert response.content == content[first : last + 1]
    elif response.status_code != 416:
        assert (response.status_code, response.content) == (200, content)
