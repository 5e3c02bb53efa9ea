"""Whether there is room for a submission: in its key's share, and on the disk."""

from unonnx.app.multipart import BodyLimit
from unonnx.app.problems import ProblemError
from unonnx.config.settings import Settings
from unonnx.schemas import ProblemKind
from unonnx.store.records import NO_KEY, Limits
from unonnx.store.state import Store

_QUEUE_RETRY_SECONDS = 10


def limits_of(settings: Settings, owner: str) -> Limits | None:
    if owner == NO_KEY:
        return None
    return Limits(settings.max_queued_per_key, settings.max_stored_bytes_per_key)


def admit(store: Store, owner: str, idempotency_key: str | None, length: int) -> BodyLimit:
    """Spare the client an upload that would be refused, and say how long its body may get."""
    settings = store.settings
    most = settings.max_upload_bytes
    too_large = f"The request is over {most} bytes, the server's UNONNX_MAX_UPLOAD_BYTES."
    body = BodyLimit(most, ProblemError(ProblemKind.UPLOAD_TOO_LARGE.problem(too_large)))
    body.check(length)
    limits = limits_of(settings, owner)
    # A repeated request adds nothing to its key's share.
    if limits and store.jobs.with_idempotency_key(owner, idempotency_key) is None:
        usage = store.backlog.usage(owner)
        if usage.queued >= limits.queued:
            raise queue_full(settings)
        if (left := limits.stored_bytes - usage.stored_bytes) < most:
            body = BodyLimit(left, over_quota(settings, usage.stored_bytes))
            body.check(length)
    store.blobs.require_room(length)
    return body


def queue_full(settings: Settings) -> ProblemError:
    limit = settings.max_queued_per_key
    detail = f"A key may have {limit} waiting, the server's UNONNX_MAX_QUEUED_PER_KEY."
    retry = {"Retry-After": str(_QUEUE_RETRY_SECONDS)}
    return ProblemError(ProblemKind.QUEUE_FULL.problem(detail), retry)


def over_quota(settings: Settings, stored: int) -> ProblemError:
    detail = (
        f"The key has {stored} bytes stored, and this upload would take it past its quota of "
        f"{settings.max_stored_bytes_per_key}, the server's UNONNX_MAX_STORED_BYTES_PER_KEY. "
        "Delete conversions to make room."
    )
    return ProblemError(ProblemKind.QUOTA_EXCEEDED.problem(detail))
