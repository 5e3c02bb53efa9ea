"""Routes that start, show and end conversions."""

import logging
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Query, Request, Response
from fastapi.sse import EventSourceResponse

from unonnx.app.access import ID_PATTERN, Owner, ReadableJob, TheJob, find_job
from unonnx.app.form_schemas import FORM_SCHEMA, RERUN_SCHEMA, UPDATE_SCHEMA
from unonnx.app.forms import CONVERSION_FORM, Form, rerun_form, update_form
from unonnx.app.intake import take_in
from unonnx.app.problems import ProblemError
from unonnx.app.service import TheService
from unonnx.app.waiting import Waiter
from unonnx.app.watcher import Deleted
from unonnx.config.logs import about
from unonnx.report import Verdict
from unonnx.schemas import Conversion, ConversionPage, ProblemKind, Status
from unonnx.store.blobs import StorageError
from unonnx.store.database import UNAVAILABLE, cause_of, is_full

log = logging.getLogger(__name__)

router = APIRouter(prefix="/v1/conversions", tags=["conversions"])

_EPOCH = datetime.fromtimestamp(0, UTC)
_MICROSECOND = timedelta(microseconds=1)
_CURSOR = f"^[0-9]{{1,17}}-{ID_PATTERN}$"

IdempotencyKey = Annotated[
    str | None,
    Header(
        pattern=r"^[ -~]{1,255}$",
        description="Repeating a request with the same key returns the first one's conversion.",
    ),
]


def _form(schema: dict[str, Any]) -> dict[str, Any]:
    content = {"multipart/form-data": {"schema": schema}}
    return {"requestBody": {"required": "required" in schema, "content": content}}


@dataclass
class _Intake:
    request: Request
    response: Response
    service: TheService
    owner: Owner
    waiter: Waiter
    idempotency_key: IdempotencyKey = None

    async def queue(self, form: Form) -> Conversion:
        request = self.request
        conversion = await take_in(request, form, self.service, self.owner, self.idempotency_key)
        self.response.headers["Location"] = request.url_for("get_conversion", id=conversion.id).path
        return await self.waiter.wait_for(conversion)


Intake = Annotated[_Intake, Depends()]


@router.post("", status_code=202, openapi_extra=_form(FORM_SCHEMA))
async def create_conversion(intake: Intake) -> Conversion:
    """Upload a model and queue its conversion."""
    return await intake.queue(CONVERSION_FORM)


@router.post("/{id}/rerun", status_code=202, openapi_extra=_form(RERUN_SCHEMA))
async def rerun_conversion(job: TheJob, intake: Intake) -> Conversion:
    """Queue a new conversion of this one's model. What isn't sent stays as it was."""
    return await intake.queue(rerun_form(job))


@router.post("/{id}/update", status_code=202, openapi_extra=_form(UPDATE_SCHEMA))
async def update_model(job: TheJob, intake: Intake) -> Conversion:
    """Queue a job that writes this conversion's ONNX file with new weights, and proves it."""
    return await intake.queue(update_form(job))


@router.get("")
def list_conversions(
    service: TheService,
    owner: Owner,
    limit: Annotated[int, Query(ge=1, le=200)] = 50,
    cursor: Annotated[
        str | None, Query(pattern=_CURSOR, description="The `next` of the page before.")
    ] = None,
    status: Status | None = None,
    verdict: Verdict | None = None,
    name: Annotated[
        str, Query(max_length=255, pattern=r"^[^\x00]*$", description="A part of the model's name.")
    ] = "",
) -> ConversionPage:
    """List the key's conversions, newest first."""
    before = None if cursor is None else _parse_cursor(cursor)
    jobs = service.store.jobs.newest(limit + 1, before, status, owner, verdict, name)
    items = [job.conversion for job in jobs[:limit]]
    return ConversionPage(items=items, next=_cursor(items[-1]) if len(jobs) > limit else None)


@router.get("/{id}")
async def get_conversion(job: ReadableJob, waiter: Waiter) -> Conversion:
    """Show a conversion."""
    return await waiter.wait_for(job.conversion)


@router.get("/{id}/events", response_class=EventSourceResponse)
async def follow_conversion(job: ReadableJob, service: TheService) -> AsyncIterator[Conversion]:
    """Send the conversion now and whenever it changes, until it has finished."""
    with suppress(Deleted):
        async with aclosing(service.watcher.follow(job.conversion)) as changes:
            async for conversion in changes:
                yield conversion


@router.post("/{id}/cancel")
def cancel_conversion(job: TheJob, service: TheService) -> Conversion:
    """Stop a conversion that is queued or running."""
    try:
        service.store.jobs.cancel(job.id)
    except UNAVAILABLE as error:
        if not is_full(error):
            raise
        # SQLite has its reserve by now.
        service.store.jobs.cancel(job.id)
    conversion = find_job(job.id, service, job.owner).conversion
    if conversion.status != "canceled":
        detail = f"It can't be canceled, because it has {conversion.status}."
        raise ProblemError(ProblemKind.ALREADY_FINISHED.problem(detail))
    about(log, job.id).info("canceled")
    return conversion


@router.delete("/{id}", status_code=204, response_class=Response)
def delete_conversion(job: TheJob, service: TheService) -> None:
    """Remove a conversion with its upload and its bundle. If it is running, it stops."""
    service.store.delete_conversion(job.id)
    about(log, job.id).info("deleted")
    try:
        service.store.remove_folder(job.id)
    except (StorageError, *UNAVAILABLE) as error:
        about(log, job.id).warning("the rest is left to housekeeping: %s", cause_of(error))


def _cursor(last: Conversion) -> str:
    # It holds the position itself, so it outlives the conversion that it came from.
    return f"{(last.created_at - _EPOCH) // _MICROSECOND}-{last.id}"


def _parse_cursor(cursor: str) -> tuple[datetime, str]:
    microseconds, _, id = cursor.partition("-")
    return _EPOCH + int(microseconds) * _MICROSECOND, id
