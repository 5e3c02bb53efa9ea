"""Turn an upload into a conversion, or else into nothing at all."""

import asyncio
import logging
import time
import uuid
from contextlib import suppress

from fastapi import HTTPException, Request
from fastapi.concurrency import run_in_threadpool

from unonnx.app.admission import admit, limits_of, over_quota, queue_full
from unonnx.app.forms import Form
from unonnx.app.multipart import BodyLimit, body_of, read_parts
from unonnx.app.problems import ProblemError
from unonnx.app.service import Service
from unonnx.app.submission import receive
from unonnx.config.logs import about
from unonnx.schemas import Conversion, ProblemKind
from unonnx.store.backlog import QueueFull, QuotaExceeded
from unonnx.store.blobs import StorageError, bundle_key
from unonnx.store.database import UNAVAILABLE, is_full
from unonnx.store.jobs import IdempotencyKeyReused
from unonnx.store.loose import HOLD, UploadAbandoned
from unonnx.store.records import Job, Submission
from unonnx.store.state import Store

log = logging.getLogger(__name__)

# A whole upload is worth waiting out a restart of the database for. In its timeouts.
_RECORDING_PATIENCE = 6
_RECORDING_PAUSE_SECONDS = 0.5


async def take_in(
    request: Request, form: Form, service: Service, owner: str, idempotency_key: str | None
) -> Conversion:
    store, id = service.store, uuid.uuid4().hex
    length = int(request.headers.get("content-length", 0))
    async with service.upload_slots.taken_by(owner):
        limit = await run_in_threadpool(admit, store, owner, idempotency_key, length)
        await run_in_threadpool(store.loose.hold, id)
        holding = asyncio.create_task(_keep_holding(store, id))
        try:
            submission = await _receive(request, store, id, limit, form)
            job = await _record_patiently(service, id, submission, owner, idempotency_key)
        finally:
            holding.cancel()
    return job.conversion


async def _receive(
    request: Request, store: Store, id: str, limit: BodyLimit, form: Form
) -> Submission:
    body = body_of(request, limit, store.settings.client_timeout)
    parts = read_parts(request.headers.get("content-type"), body, may_be_empty=not form.required)
    try:
        return await receive(form, parts, store.blobs, id, store.settings.webhook_networks)
    except BaseException:
        await run_in_threadpool(_discard, store, id)
        raise


async def _keep_holding(store: Store, id: str) -> None:
    while True:
        await asyncio.sleep(HOLD.total_seconds() / 6)
        with suppress(*UNAVAILABLE):
            await run_in_threadpool(store.loose.renew, id)


async def _record_patiently(
    service: Service, id: str, submission: Submission, owner: str, idempotency_key: str | None
) -> Job:
    deadline = time.monotonic() + _RECORDING_PATIENCE * service.store.settings.database_timeout
    while True:
        try:
            return await run_in_threadpool(_record, service, id, submission, owner, idempotency_key)
        except UNAVAILABLE as error:
            # The row may exist all the same, so the files are left to their hold.
            if is_full(error) or time.monotonic() > deadline:
                raise
        await asyncio.sleep(_RECORDING_PAUSE_SECONDS)


def _record(
    service: Service, id: str, submission: Submission, owner: str, idempotency_key: str | None
) -> Job:
    store = service.store
    try:
        # An earlier try may have been committed without word of it coming back.
        job = store.jobs.get(id) or _create(store, id, submission, owner, idempotency_key)
    except (IdempotencyKeyReused, QueueFull, QuotaExceeded, UploadAbandoned) as refusal:
        if isinstance(refusal, UploadAbandoned) and (committed_late := store.jobs.get(id)):
            return committed_late
        _discard(store, id)
        raise _explain(store, owner, refusal) from None
    if job.id != id:
        _discard(store, id)
    elif job.conversion.reused_from is not None:
        about(log, id).info("reused the result of %s", job.conversion.reused_from)
    else:
        about(log, id).info("queued in %s", job.queue)
        service.runner.wake()
    return job


def _create(
    store: Store, id: str, submission: Submission, owner: str, idempotency_key: str | None
) -> Job:
    earlier = _copy_earlier_result(store, id, submission, owner)
    limits = limits_of(store.settings, owner)
    return store.jobs.create(id, submission, owner, idempotency_key, limits=limits, reusing=earlier)


def _copy_earlier_result(store: Store, id: str, submission: Submission, owner: str) -> Job | None:
    """The earlier job, with its bundle in this one's folder so that either can be deleted alone."""
    earlier = store.jobs.reusable(owner, submission)
    if earlier is None or earlier.bundle is None:
        return None
    copy = earlier.bundle.model_copy(update={"key": bundle_key(id, attempt=0)})
    try:
        store.blobs.copy(earlier.bundle.key, copy.key)
    except (StorageError, FileNotFoundError) as error:
        about(log, id).warning("can't reuse the result of %s: %s", earlier.id, error)
        return None
    return earlier.model_copy(update={"bundle": copy})


def _discard(store: Store, id: str) -> None:
    # Failing that, housekeeping removes the folder once its hold has run out.
    with suppress(StorageError, *UNAVAILABLE):
        store.remove_folder(id)


def _explain(store: Store, owner: str, refusal: Exception) -> Exception:
    if isinstance(refusal, QueueFull):
        return queue_full(store.settings)
    if isinstance(refusal, QuotaExceeded):
        return over_quota(store.settings, store.backlog.usage(owner).stored_bytes)
    if isinstance(refusal, IdempotencyKeyReused):
        detail = "This key was first sent with other files or fields."
        return ProblemError(ProblemKind.KEY_REUSED.problem(detail))
    return HTTPException(503, "The server stalled during the upload. Send it again.")
