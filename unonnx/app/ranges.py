"""Serve part of a blob as a file, with ETag and Range (RFC 9110).

Starlette does this only for files on the local disk.
"""

import re
from dataclasses import dataclass

from fastapi import HTTPException, Request, Response
from fastapi.responses import StreamingResponse

from unonnx.store.blobs import Blobs

_ONE_RANGE = re.compile(r"bytes=\s*(?:([0-9]{1,30})-([0-9]{0,30})|-([0-9]{1,30}))", re.IGNORECASE)


@dataclass(frozen=True)
class Download:
    key: str
    offset: int
    size: int
    tag: str
    media_type: str


async def respond(request: Request, blobs: Blobs, download: Download) -> Response:
    etag = f'"{download.tag}"'
    headers = {
        "ETag": etag,
        "Accept-Ranges": "bytes",
        "Cache-Control": "private, no-cache",
        "X-Content-Type-Options": "nosniff",
    }
    cached = ",".join(request.headers.getlist("if-none-match")).split(",")
    if {etag, "*"} & {tag.strip().removeprefix("W/") for tag in cached}:
        return Response(status_code=304, headers=headers)

    part = None
    if request.method == "GET" and request.headers.get("if-range", etag) == etag:
        part = _requested_part(request.headers.get("range", ""), download.size)
    start, end = part or (0, download.size)
    headers["Content-Length"] = str(end - start)
    if part:
        headers["Content-Range"] = f"bytes {start}-{end - 1}/{download.size}"
    if request.method == "HEAD":
        return Response(headers=headers, media_type=download.media_type)
    try:
        chunks = await blobs.read(download.key, download.offset + start, end - start)
    except FileNotFoundError:
        raise HTTPException(404, "The bundle is no longer in the server's storage.") from None
    return StreamingResponse(chunks, 206 if part else 200, headers, download.media_type)


def _requested_part(header: str, size: int) -> tuple[int, int] | None:
    """None for the whole file, which the RFC allows for several ranges or an unreadable one."""
    match = _ONE_RANGE.fullmatch(header)
    if match is None:
        return None
    first, last, suffix = match.groups()
    if last and int(last) < int(first):
        return None
    start = max(size - int(suffix), 0) if suffix else int(first)
    if start >= size:
        detail = f"The range lies outside the file, which has {size} bytes."
        raise HTTPException(416, detail, {"Content-Range": f"bytes */{size}"})
    return start, min(int(last) + 1, size) if last else size
