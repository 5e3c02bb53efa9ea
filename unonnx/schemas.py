"""The documents of the REST API. The client imports these, so this module stays light."""

from datetime import datetime
from enum import Enum
from http import HTTPStatus
from typing import Any, Literal

from pydantic import BaseModel, Field

from unonnx.errors import Blocker
from unonnx.options import Options, Target
from unonnx.report import Method, Verdict

Status = Literal["queued", "running", "succeeded", "failed", "canceled"]
Role = Literal["model", "data", "inputs", "functions", "weights", "bundle"]
WebhookStatus = Literal["waiting", "pending", "delivered", "failed"]
UNFINISHED: tuple[Status, ...] = ("queued", "running")


class Problem(BaseModel):
    """An RFC 9457 problem document."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    blockers: list[Blocker] = Field(
        default_factory=list,
        exclude_if=lambda blockers: not blockers,
        description="For a refused model: everything that stands in the way.",
    )

    @classmethod
    def of_status(cls, status: int, detail: str) -> "Problem":
        """A problem that means no more than its HTTP status."""
        return cls(title=HTTPStatus(status).phrase, status=status, detail=detail)


class ProblemKind(Enum):
    """The problems that a script may want to tell apart."""

    INVALID_REQUEST = ("invalid-request", 422, "The request is invalid")
    UPLOAD_TOO_LARGE = ("upload-too-large", 413, "The upload is too large")
    KEY_REUSED = ("idempotency-key-reused", 422, "The Idempotency-Key belongs to another request")
    UNAUTHORIZED = ("unauthorized", 401, "A valid API key is needed")
    FOREIGN_SITE = ("foreign-site", 403, "The request comes from another site")
    PROXY_NEEDS_KEY = ("proxy-needs-key", 403, "A server behind a proxy needs an API key")
    RATE_LIMITED = ("rate-limited", 429, "There have been too many requests")
    QUOTA_EXCEEDED = ("quota-exceeded", 413, "The key has stored too much")
    UPLOAD_STALLED = ("upload-stalled", 408, "The upload has stalled")
    TOO_MANY_UPLOADS = ("too-many-uploads", 503, "Too many uploads are under way")
    QUEUE_FULL = ("queue-full", 429, "The key has too many queued conversions")
    STORAGE_FULL = ("storage-full", 507, "The server has no room")
    NO_BUNDLE = ("no-bundle", 409, "The conversion has no bundle")
    UPLOADS_GONE = ("uploads-gone", 409, "The server no longer has the conversion's files")
    ALREADY_FINISHED = ("already-finished", 409, "The conversion has finished")
    MODEL_REFUSED = ("model-refused", 422, "The model can't be converted")
    INVALID_INPUTS = ("invalid-inputs", 422, "The inputs or axis sizes don't fit the model")
    INVALID_WEIGHTS = ("invalid-weights", 422, "The weights or inputs don't fit the model")
    TIMED_OUT = ("timed-out", 422, "The conversion ran out of time")
    OUT_OF_MEMORY = ("out-of-memory", 422, "The conversion ran out of memory")
    OUT_OF_DISK = ("out-of-disk", 422, "The conversion is too large for the server's disk")
    CRASHED = ("crashed", 500, "The conversion crashed")

    def __init__(self, slug: str, status: int, title: str) -> None:
        self.uri = f"urn:unonnx:{slug}"
        self.status = status
        self.title = title

    def problem(self, detail: str, **members: Any) -> Problem:
        return Problem(
            type=self.uri, title=self.title, status=self.status, detail=detail, **members
        )


class BundleFile(BaseModel):
    path: str
    size: int
    sha256: str


class Upload(BaseModel):
    role: Role
    name: str
    size: int
    sha256: str


class Conversion(BaseModel):
    """`status` says whether a bundle was made; `verdict` says whether it is right."""

    id: str
    name: str = Field(description="The file name of the uploaded model, or of the updated one.")
    kind: Literal["conversion", "update"] = Field(
        default="conversion", description="An update's `files` are a new ONNX file and its report."
    )
    target: Target
    options: Options
    uploads: list[Upload] = Field(default=[], description="The files that it was made from.")
    status: Status
    stage: str | None = Field(description="What the job is doing, or was doing when it stopped.")
    steps_done: int | None = Field(default=None, description="Of `steps_total`.")
    steps_total: int | None = Field(
        default=None, description="The steps of a running stage that counts them: a Cargo build."
    )
    waiting_for: str | None = Field(
        default=None, description="What a fault of the server makes a queued conversion wait for."
    )
    verdict: Verdict | None
    method: Method | None = Field(default=None, description="How a `match` was reached.")
    reason: str | None = Field(description="Why the verdict is what it is.")
    error: Problem | None
    files: list[BundleFile]
    reused_from: str | None = Field(
        default=None, description="The earlier, identical conversion whose bundle this is."
    )
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None

    @property
    def finished(self) -> bool:
        return self.status not in UNFINISHED


class ConversionPage(BaseModel):
    items: list[Conversion]
    next: str | None = Field(description="Pass it as `cursor` to get the next page.")


class Link(BaseModel):
    """It lets whoever has it read one conversion."""

    id: str
    created_at: datetime


class NewLink(Link):
    token: str = Field(description="Sent as a key is, it reads the conversion and its bundle.")
    page: str = Field(description="What follows the server's URL in the address to pass on.")


class Links(BaseModel):
    items: list[Link]


class WebhookSecret(BaseModel):
    secret: str = Field(description="`whsec_` and base64, as Standard Webhooks libraries take it.")


class WebhookDelivery(BaseModel):
    url: str
    status: WebhookStatus = Field(description="`waiting` for the conversion, `pending` after it.")
    attempts: int
    last_result: str | None = Field(description="How the last attempt ended, in words.")
    next_attempt_at: datetime | None
