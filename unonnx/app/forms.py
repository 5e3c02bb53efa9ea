"""What each form takes, and what it starts from."""

import hashlib
from dataclasses import dataclass, field, replace
from typing import Any

from unonnx.app.form_schemas import FORM_SCHEMA, RERUN_SCHEMA, UPDATE_SCHEMA
from unonnx.app.problems import ProblemError
from unonnx.schemas import ProblemKind
from unonnx.store.records import Job, Submission, UploadedFile


@dataclass(frozen=True)
class Form:
    schema: dict[str, Any]
    # What holds unless the request says otherwise. Its files are another conversion's.
    start: Submission = field(default_factory=Submission)

    @property
    def required(self) -> str | None:
        """The file that has to be sent."""
        return next(iter(self.schema.get("required", ())), None)


CONVERSION_FORM = Form(FORM_SCHEMA)


def rerun_form(job: Job) -> Form:
    name = job.conversion.name if job.conversion.kind == "update" else None
    start = Submission(job.conversion.target, job.conversion.options, job.uploads, name=name)
    return Form(RERUN_SCHEMA, start)


def update_form(job: Job) -> Form:
    """The source that an update runs is always one that this service wrote."""
    if job.conversion.kind == "update":
        detail = "It is an update itself. Update its conversion, or run it again."
        raise ProblemError(ProblemKind.NO_BUNDLE.problem(detail))
    if job.bundle is None:
        detail = f"Its status is {job.conversion.status!r}, and an update needs its bundle."
        raise ProblemError(ProblemKind.NO_BUNDLE.problem(detail))
    listing = "".join(f"{file.sha256}  {file.path}\n" for file in job.bundle.files)
    bundle = UploadedFile(
        role="bundle",
        name="bundle.zip",
        key=job.bundle.key,
        size=job.bundle.size,
        sha256=hashlib.sha256(listing.encode()).hexdigest(),
    )
    start = rerun_form(job).start
    options = start.options.model_copy(update={"run_validation": True})
    return Form(UPDATE_SCHEMA, replace(start, options=options, uploads=[*job.uploads, bundle]))
