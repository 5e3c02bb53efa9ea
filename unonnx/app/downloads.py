"""Routes that deliver a conversion's bundle."""

import re
import unicodedata
from pathlib import PurePosixPath
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, HTTPException, Query, Request, Response

from unonnx.app.access import ReadableJob
from unonnx.app.problems import ProblemError
from unonnx.app.ranges import Download, respond
from unonnx.app.reports import MEDIA_TYPES, ReportFormat, accepted_format, rendered_report
from unonnx.app.service import TheService
from unonnx.report import REPORT_FILE, Report
from unonnx.schemas import Conversion, ProblemKind
from unonnx.store.records import Bundle, Job

router = APIRouter(prefix="/v1/conversions/{id}", tags=["bundles"])

# Source is plain text, so that a browser shows it and never runs what a model wrote into it.
_MEDIA_TYPES = {".json": "application/json"} | dict.fromkeys(
    [".py", ".rs", ".md", ".toml", ".lock"], "text/plain"
)
_MODEL_ENDING = re.compile(r"(\.(onnx|ort|zip|tar|tgz|gz|bz2|xz))+$", re.IGNORECASE)


def _returns(*media_types: str) -> dict[int | str, dict[str, Any]]:
    content: dict[str, Any] = {"content": {media_type: {} for media_type in media_types}}
    return {
        200: content,
        206: content | {"description": "The part that `Range` asks for"},
        304: {"description": "`If-None-Match` names the current ETag"},
    }


@router.head("/report", include_in_schema=False)
@router.get("/report", response_model=Report, responses=_returns(*MEDIA_TYPES.values()))
async def get_report(
    request: Request,
    job: ReadableJob,
    service: TheService,
    format: Annotated[
        ReportFormat | None, Query(description="Takes precedence over `Accept`.")
    ] = None,
) -> Response:
    """Download `report.json`, or the outcome of any finished conversion in another format."""
    format = format or accepted_format(request.headers.getlist("accept"))
    if format == "json":
        response = await get_file(request, job, service, REPORT_FILE)
    elif job.conversion.finished:
        response = await rendered_report(job, service.store.blobs, format)
    else:
        raise _no_bundle(job)
    response.headers["Vary"] = "Accept"
    return response


@router.head("/files/{path:path}", include_in_schema=False)
@router.get(
    "/files/{path:path}",
    response_class=Response,
    responses=_returns("application/octet-stream", "text/plain", "application/json"),
)
async def get_file(request: Request, job: ReadableJob, service: TheService, path: str) -> Response:
    """Download one file of the bundle."""
    bundle = _bundle_of(job)
    file = next((file for file in bundle.files if file.path == path), None)
    if file is None:
        raise HTTPException(404, f"The bundle has no file {path!r}.")
    media_type = _MEDIA_TYPES.get(PurePosixPath(path).suffix, "application/octet-stream")
    download = Download(bundle.key, file.offset, file.size, file.sha256, media_type)
    return await respond(request, service.store.blobs, download)


@router.head("/bundle.zip", include_in_schema=False)
@router.get("/bundle.zip", response_class=Response, responses=_returns("application/zip"))
async def get_bundle(request: Request, job: ReadableJob, service: TheService) -> Response:
    """Download the bundle, with its files at the archive's root."""
    bundle = _bundle_of(job)
    # A conversion's bundle never changes, so its id will do as the tag.
    download = Download(bundle.key, 0, bundle.size, job.id, "application/zip")
    response = await respond(request, service.store.blobs, download)
    response.headers["Content-Disposition"] = _attachment(_bundle_name(job.conversion))
    return response


def _bundle_name(conversion: Conversion) -> str:
    """The model's name, with nothing in it that means something to a shell or a file system."""
    stem = _MODEL_ENDING.sub("", unicodedata.normalize("NFC", conversion.name))
    # 50 characters take at most 200 of the 255 bytes that a name may have.
    safe = re.sub(r"[^\w.-]+", "_", stem)[:50].strip("._-")
    content = "updated" if conversion.kind == "update" else conversion.target
    return f"{safe or 'model'}-{content}.zip"


def _attachment(name: str) -> str:
    """As RFC 6266 has it: in ASCII for every client, and whole for those that read UTF-8."""
    plain = re.sub(r"[^ -~]+", "_", name)
    whole = f"; filename*=UTF-8''{quote(name)}" if plain != name else ""
    return f'attachment; filename="{plain}"{whole}'


def _bundle_of(job: Job) -> Bundle:
    if job.bundle is None:
        raise _no_bundle(job)
    return job.bundle


def _no_bundle(job: Job) -> ProblemError:
    detail = f"Its status is {job.conversion.status!r}, and a bundle comes with 'succeeded'."
    return ProblemError(ProblemKind.NO_BUNDLE.problem(detail))
