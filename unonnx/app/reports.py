"""A finished conversion as JUnit XML, Markdown or HTML.

The report was written by the job, so neither its size nor its content can be trusted.
"""

import re
from collections.abc import Iterable
from typing import Literal

import anyio
from fastapi import HTTPException, Response
from pydantic import ValidationError

from unonnx.remote.errors import why_no_bundle
from unonnx.rendering import CONTENT_SECURITY_POLICY, RENDERERS, Format, Summary
from unonnx.rendering.summary import state_of
from unonnx.report import REPORT_FILE, Report
from unonnx.schemas import Conversion
from unonnx.store.blobs import Blobs
from unonnx.store.records import Job

ReportFormat = Literal["json", Format]
# In order of preference, for a client that accepts several equally.
MEDIA_TYPES: dict[ReportFormat, str] = {
    "json": "application/json",
    "junit": "application/xml",
    "markdown": "text/markdown",
    "html": "text/html",
}
_HEADERS = {
    "Content-Security-Policy": f"{CONTENT_SECURITY_POLICY}; frame-ancestors 'none'; sandbox",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "private, no-cache",
}
_QUALITY = re.compile(r";\s*q=([01](?:\.[0-9]{0,3})?)")

MAX_REPORT_BYTES = 16 * 2**20
# Parsed, a few bytes of JSON can take a kilobyte, so the size alone doesn't bound the memory.
_MAX_OBJECTS = 50_000
_MAX_VALUES = 600_000
_one_at_a_time = anyio.CapacityLimiter(1)


def accepted_format(accept: Iterable[str]) -> ReportFormat:
    """The format that `Accept` rates highest. JSON if it names none of them, as RFC 9110 allows."""
    qualities = {}
    for entry in ",".join(accept).lower().replace("text/xml", "application/xml").split(","):
        given = _QUALITY.search(entry)
        qualities[entry.partition(";")[0].strip()] = float(given[1]) if given else 1

    def rating(format: ReportFormat) -> tuple[float, bool]:
        exact = MEDIA_TYPES[format]
        ranges = (exact, f"{exact.partition('/')[0]}/*", "*/*")
        quality = next((qualities[name] for name in ranges if name in qualities), 0)
        return quality, quality > 0 and exact in qualities

    return max(MEDIA_TYPES, key=rating)


async def rendered_report(job: Job, blobs: Blobs, format: Format) -> Response:
    async with _one_at_a_time:
        content = await _read_report(job, blobs)
        text = await anyio.to_thread.run_sync(
            lambda: RENDERERS[format](_summarise(job.conversion, content))
        )
    return Response(text, headers=_HEADERS, media_type=MEDIA_TYPES[format])


async def _read_report(job: Job, blobs: Blobs) -> bytes | None:
    """None if it is too large, and empty if there is none."""
    if job.bundle is None:
        return b""
    file = next((file for file in job.bundle.files if file.path == REPORT_FILE), None)
    if file is None:
        return b""
    if file.size > MAX_REPORT_BYTES:
        return None
    try:
        chunks = await blobs.read(job.bundle.key, file.offset, file.size)
        content = b"".join([chunk async for chunk in chunks])
    except FileNotFoundError:
        raise HTTPException(404, "The bundle is no longer in the server's storage.") from None
    is_small = content.count(b"{") <= _MAX_OBJECTS and content.count(b",") <= _MAX_VALUES
    return content if is_small else None


def _summarise(conversion: Conversion, content: bytes | None) -> Summary:
    if conversion.verdict is None:
        return Summary.of_error(conversion.name, conversion.target, why_no_bundle(conversion))
    fault = "is too large"
    if content is not None:
        try:
            return Summary.of_report(conversion.name, Report.model_validate_json(content))
        except ValidationError:
            fault = "can't be read"
    # The verdict is what a CI job needs, and the conversion has that too.
    return Summary(
        conversion.name,
        conversion.target,
        state_of(conversion.verdict, conversion.method, conversion.options),
        conversion.reason or "",
        notes=[f"Details are left out, because {REPORT_FILE} {fault}."],
    )
