"""Read a multipart body part by part as it arrives.

Starlette's own parser spools the whole body to the local disk before a route sees any of it.
"""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass

from fastapi import HTTPException, Request
from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from unonnx.app.problems import ProblemError, invalid_request
from unonnx.schemas import ProblemKind


@dataclass(frozen=True)
class Part:
    """Read `chunks` to its end before asking for the next part."""

    field: str
    filename: str | None
    chunks: AsyncIterator[bytes]


@dataclass(frozen=True)
class BodyLimit:
    # Starlette's `max_body_size` would answer in plain text, not with a problem document.
    max_bytes: int
    refusal: ProblemError

    def check(self, size: int) -> None:
        if size > self.max_bytes:
            raise self.refusal


# A part is its headers, then any number of chunks, then None.
_Event = dict[bytes, bytes] | bytes | None


async def read_parts(
    content_type: str | None, body: AsyncIterator[bytes], may_be_empty: bool = False
) -> AsyncIterator[Part]:
    if may_be_empty and content_type is None and not await anext(body, b""):
        return
    events = _events(content_type, body)

    async def chunks() -> AsyncIterator[bytes]:
        while isinstance(event := await anext(events), bytes):
            yield event

    async for headers in events:
        if not isinstance(headers, dict):
            continue
        _, parameters = parse_options_header(headers.get(b"content-disposition"))
        try:
            field = parameters.get(b"name", b"").decode()
            filename = parameters[b"filename"].decode() if b"filename" in parameters else None
        except UnicodeDecodeError:
            raise invalid_request("Field names and file names must be UTF-8.") from None
        yield Part(field, filename, chunks())


async def _events(content_type: str | None, body: AsyncIterator[bytes]) -> AsyncIterator[_Event]:
    media_type, parameters = parse_options_header(content_type)
    if media_type != b"multipart/form-data" or not parameters.get(b"boundary"):
        raise HTTPException(415, "Send multipart/form-data, as `curl -F model=@model.onnx` does.")
    try:
        parser = _Parser(parameters[b"boundary"])
        async for chunk in body:
            for event in parser.feed(chunk):
                yield event
    except FormParserError as error:
        raise HTTPException(400, f"The multipart body is malformed: {error}") from None
    if not parser.ended:
        raise HTTPException(400, "The multipart body is cut short: it has no closing boundary.")


async def body_of(request: Request, limit: BodyLimit, idle_seconds: float) -> AsyncIterator[bytes]:
    chunks, received = request.stream(), 0
    while True:
        try:
            async with asyncio.timeout(idle_seconds):
                chunk = await anext(chunks, None)
        except TimeoutError:
            problem = ProblemKind.UPLOAD_STALLED.problem(
                f"Nothing came for {idle_seconds:g} seconds, the server's UNONNX_CLIENT_TIMEOUT."
            )
            raise ProblemError(problem, {"Connection": "close"}) from None
        if chunk is None:
            return
        received += len(chunk)
        limit.check(received)
        yield chunk


class _Parser:
    """Turns python-multipart's callbacks into a list of events per chunk."""

    def __init__(self, boundary: bytes) -> None:
        self.ended = False
        self._events: list[_Event] = []
        self._headers: list[tuple[bytearray, bytearray]] = []
        self._parser = MultipartParser(
            boundary,
            {
                "on_header_begin": lambda: self._headers.append((bytearray(), bytearray())),
                "on_header_field": lambda data, i, j: self._headers[-1][0].extend(data[i:j]),
                "on_header_value": lambda data, i, j: self._headers[-1][1].extend(data[i:j]),
                "on_headers_finished": self._on_headers_finished,
                "on_part_data": lambda data, i, j: self._events.append(bytes(data[i:j])),
                "on_part_end": lambda: self._events.append(None),
                "on_end": self._on_end,
            },
        )

    def feed(self, chunk: bytes) -> list[_Event]:
        self._parser.write(chunk)
        events, self._events = self._events, []
        return events

    def _on_headers_finished(self) -> None:
        self._events.append({bytes(name).lower(): bytes(value) for name, value in self._headers})
        self._headers.clear()

    def _on_end(self) -> None:
        self.ended = True
