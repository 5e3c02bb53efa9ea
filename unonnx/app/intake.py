"""Turn an upload into a conversion, or else into nothing at all."""

import asyncio
import logging
import uuid
from contextlib import suppress

import sqlalchemy as sa
from fastapi import HTTPException, Request
from fastapi.concurrency import run_in_threadpool

from unonnx.app.multipart import read_parts
from unonnx.app.problems import ProblemError
from unonnx.app.service import Service
from unonnx.app.submission import receive
from unonnx.config.logs import about
from unonnx.schemas import Conversion, ProblemKind
from unonnx.store.blobs import StorageError, bundle_key
from unonnx.store.jobs import IdempotencyKeyReused, QueueFull
from unonnx.store.loose import HOLD, UploadAbandoned
from unonnx.store.records import NO_KEY, Job, Submission
from unonnx.store.state import Store

log = logging.getLogger(__name__)

_QUEUE_RETRY_SECONDS = 10


async def take_in(
    request: Request, service: Service, owner: str, idempotency_key: str | None
) -> Conversion:
    store = service.store
    await run_in_threadpool(_check_room, store, owner, idempotency_key)
    id = uuid.uuid4().hex
    await run_in_threadpool(store.loose.hold, id)
    holding = asyncio.create_task(_keep_holding(store, id))
    try:
        try:
            parts = read_parts(request, store.settings.max_upload_bytes)
            submission = await receive(parts, store.blobs, id, store.settings.webhook_networks)
        except BaseException:
            await run_in_threadpool(_discard, store, id)
            raise
        job = await run_in_threadpool(_record, service, id, submission, owner, idempotency_key)
    finally:
        holding.cancel()
    return job.conversion


def _max_queued(store: Store, owner: str) -> int | None:
    return None if owner == NO_KEY else store.settings.max_queued_per_key


def _check_room(store: Store, owner: str, idempotency_key: str | None) -> None:
    """Spare the client an upload that would be refused. A repeated request needs no room."""
    limit = _max_queued(store, owner)
    is_full = limit is not None and store.jobs.queued_by(owner) >= limit
    if is_full and store.jobs.with_idempotency_key(owner, idempotency_key) is None:
        raise _queue_full(store)


async def _keep_holding(store: Store, id: str) -> None:
    while True:
        await asyncio.sleep(HOLD.total_seconds() / 6)
        with suppress(sa.exc.SQLAlchemyError):
            await run_in_threadpool(store.loose.renew, id)


def _record(
    service: Service, id: str, submission: Submission, owner: str, idempotency_key: str | None
) -> Job:
    store = service.store
    earlier = _copy_earlier_result(store, id, submission, owner)
    # After a database error the row may exist all the same, so the files are left to their hold.
    try:
        limit = _max_queued(store, owner)
        job = store.jobs.create(
            id, submission, owner, idempotency_key, max_queued=limit, reusing=earlier
        )
    except (IdempotencyKeyReused, QueueFull, UploadAbandoned) as refusal:
        _discard(store, id)
        raise _explain(store, refusal) from None
    if job.id != id:
        _discard(store, id)
    elif earlier is not None:
        about(log, id).info("reused the result of %s", earlier.id)
        with suppress(StorageError):
            for file in submission.uploads:
                store.blobs.delete(file.key)
    else:
        about(log, id).info("queued in %s", job.queue)
        service.runner.submit(job)
    return job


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
    with suppress(StorageError, sa.exc.SQLAlchemyError):
        store.remove_folder(id)


def _explain(store: Store, refusal: Exception) -> Exception:
    if isinstance(refusal, QueueFull):
        return _queue_full(store)
    if isinstance(refusal, IdempotencyKeyReused):
        detail = "This key was first sent with other files or fields."
        return ProblemError(ProblemKind.KEY_REUSED.problem(detail))
    return HTTPException(503, "The server stalled during the upload. Send it again.")


def _queue_full(store: Store) -> ProblemError:
    limit = store.settings.max_queued_per_key
    detail = f"A key may have {limit} waiting, the server's UNONNX_MAX_QUEUED_PER_KEY."
    retry = {"Retry-After": str(_QUEUE_RETRY_SECONDS)}
    return ProblemError(ProblemKind.QUEUE_FULL.problem(detail), retry)
