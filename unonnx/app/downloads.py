"""Routes that deliver a conversion's bundle."""

from pathlib import PurePosixPath
from typing import Any

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import StreamingResponse

from unonnx.app.problems import ProblemError
from unonnx.app.service import Service, TheJob, TheService
from unonnx.report import Report
from unonnx.store.records import Bundle, Job
from unonnx.store.schemas import ProblemKind

router = APIRouter(prefix="/v1/conversions/{id}", tags=["bundles"])

# Source is plain text, so that a browser shows it and never runs what a model wrote into it.
_MEDIA_TYPES = {".json": "application/json"} | dict.fromkeys(
    [".py", ".rs", ".md", ".toml", ".lock"], "text/plain"
)


def _returns(*media_types: str) -> dict[int | str, dict[str, Any]]:
    return {200: {"content": {media_type: {} for media_type in media_types}}}


@router.get("/report", response_model=Report)
async def get_report(job: TheJob, service: TheService) -> Response:
    """Download `report.json`."""
    return await get_file(job, service, "report.json")


@router.get(
    "/files/{path:path}",
    response_class=Response,
    responses=_returns("application/octet-stream", "text/plain", "application/json"),
)
async def get_file(job: TheJob, service: TheService, path: str) -> Response:
    """Download one file of the bundle."""
    bundle = _bundle_of(job)
    file = next((file for file in bundle.files if file.path == path), None)
    if file is None:
        raise HTTPException(404, f"The bundle has no file {path!r}.")
    media_type = _MEDIA_TYPES.get(PurePosixPath(path).suffix, "application/octet-stream")
    return await _stream(service, bundle, file.offset, file.size, media_type)


@router.get("/bundle.zip", response_class=Response, responses=_returns("application/zip"))
async def get_bundle(job: TheJob, service: TheService) -> Response:
    """Download the bundle, with its files at the archive's root."""
    bundle = _bundle_of(job)
    response = await _stream(service, bundle, 0, bundle.size, "application/zip")
    response.headers["Content-Disposition"] = 'attachment; filename="bundle.zip"'
    return response


def _bundle_of(job: Job) -> Bundle:
    if job.bundle is None:
        detail = f"Its status is {job.conversion.status!r}, and a bundle comes with 'succeeded'."
        raise ProblemError(ProblemKind.NO_BUNDLE.problem(detail))
    return job.bundle


async def _stream(
    service: Service, bundle: Bundle, offset: int, size: int, media_type: str
) -> Response:
    try:
        chunks = await service.store.blobs.read(bundle.key, offset, size)
    except FileNotFoundError:
        raise HTTPException(404, "The bundle is no longer in the server's storage.") from None
    headers = {"Content-Length": str(size), "X-Content-Type-Options": "nosniff"}
    return StreamingResponse(chunks, headers=headers, media_type=media_type)
