"""Check the form of a submission while its files stream to storage."""

import hashlib
import re
from collections.abc import AsyncIterator
from dataclasses import replace
from pathlib import PurePosixPath
from typing import get_args

from pydantic import ValidationError

from unonnx.app.form_schemas import OptionalRole
from unonnx.app.forms import Form
from unonnx.app.multipart import Part
from unonnx.app.problems import ProblemError, describe_faults, invalid_request
from unonnx.app.webhooks.targets import RefusedTarget, check_url
from unonnx.choices import target_named
from unonnx.config.networks import Networks
from unonnx.errors import UsageError
from unonnx.options import GENERATION_OPTIONS, Options
from unonnx.schemas import ProblemKind, Role
from unonnx.sources.filenames import MAX_FILES, path_fault
from unonnx.store.blobs import Blobs, upload_key
from unonnx.store.records import Submission, UploadedFile

_MAX_TEXT_BYTES = 2**16
_ROLES: dict[str, Role] = {role: role for role in get_args(Role)}
_REQUIRED = {"model": "the ONNX file", "weights": "the trained weights"}


async def receive(
    form: Form,
    parts: AsyncIterator[Part],
    blobs: Blobs,
    conversion_id: str,
    webhook_networks: Networks,
) -> Submission:
    fields, submission = form.schema["properties"], replace(form.start, uploads=[])
    seen, dropped = set(), set()
    async for part in parts:
        if part.field not in fields:
            known = ", ".join(fields)
            raise invalid_request(f"Unknown field {part.field!r}. The fields are: {known}.")
        if part.field in seen and fields[part.field]["type"] != "array":
            raise invalid_request(f"The field {part.field!r} was sent twice.")
        seen.add(part.field)

        if part.field == "webhook":
            submission.webhook = _checked_webhook(await _read_text(part), webhook_networks)
        elif part.field == "drop":
            dropped |= _dropped_roles(await _read_text(part))
        elif part.field not in _ROLES:
            _apply_setting(submission, part.field, await _read_text(part))
        elif part.filename:
            role = _ROLES[part.field]
            name = _checked_name(role, part.filename)
            key = _next_key(submission, conversion_id)
            submission.uploads.append(await _store(blobs, key, role, name, part.chunks))
        # A browser sends an empty part for a file input that was left blank.
        elif await anext((chunk async for chunk in part.chunks if chunk), b""):
            raise invalid_request(
                f"The field {part.field!r} must be a file with a name, "
                f"as `curl -F {part.field}=@FILE` sends it."
            )
    sent = {file.role for file in submission.uploads}
    if form.required and form.required not in sent:
        what = _REQUIRED[form.required]
        raise invalid_request(f"The field {form.required!r} is missing: send {what} in it.")
    if form.start.is_update:
        _keep_to_the_bundle(submission, form.start)
    elif "weights" in sent:
        raise invalid_request("Only an update takes 'weights'.")
    for file in form.start.uploads:
        if file.role not in dropped | sent:
            key = _next_key(submission, conversion_id)
            submission.uploads.append(await _copied(blobs, file, key))
    _check_layout(submission.uploads)
    if misfit := submission.options.misfit(submission.target):
        raise invalid_request(misfit)
    return submission


def _keep_to_the_bundle(submission: Submission, start: Submission) -> None:
    """An update takes the source as it was made."""
    made = {name: getattr(start.options, name) for name in GENERATION_OPTIONS}
    given = submission.options.model_fields_set & made.keys()
    changed = sorted(name for name in given if getattr(submission.options, name) != made[name])
    if submission.target != start.target or changed:
        what = changed[0] if changed else "target"
        raise invalid_request(f"An update can't change {what!r}. Convert the model again for that.")
    submission.options = submission.options.model_copy(update=made)


def _next_key(submission: Submission, conversion_id: str) -> str:
    if len(submission.uploads) == MAX_FILES:
        raise invalid_request(f"A conversion takes at most {MAX_FILES} files.")
    return upload_key(conversion_id, len(submission.uploads))


def _dropped_roles(text: str) -> set[str]:
    # Swagger UI joins the items of a list with commas.
    roles, known = set(text.split(",")) - {""}, get_args(OptionalRole)
    if not roles.issubset(known):
        raise invalid_request(f"The field 'drop' takes {', '.join(known)}, but got {text!r}.")
    return roles


async def _copied(blobs: Blobs, file: UploadedFile, key: str) -> UploadedFile:
    """Each conversion has its own files, so that either can be deleted alone."""
    try:
        await blobs.copy_upload(file.key, key, file.size)
    except FileNotFoundError:
        detail = f"{file.name!r} is not in its storage. Upload the files again."
        raise ProblemError(ProblemKind.UPLOADS_GONE.problem(detail)) from None
    return file.model_copy(update={"key": key})


def _apply_setting(submission: Submission, name: str, text: str) -> None:
    try:
        if name == "target":
            submission.target = target_named(text)
        elif name == "name":
            submission.name = _checked_model_name(text) if text else None
        elif text:
            submission.options = Options.model_validate_json(text, strict=True, by_name=False)
    except ValidationError as error:
        raise invalid_request(describe_faults(error.errors(), name)) from None
    except UsageError as error:
        raise invalid_request(str(error)) from None


def _checked_model_name(text: str) -> str:
    if _checked_name("model", text) != text or not text.lower().endswith(".onnx"):
        raise invalid_request(f"The name {text!r} must end in .onnx, and have no folder.")
    return text


def _checked_webhook(text: str, networks: Networks) -> str | None:
    try:
        return str(check_url(text, networks)) if text else None
    except RefusedTarget as refusal:
        raise invalid_request(f"The webhook {refusal}.") from None


async def _read_text(part: Part) -> str:
    content = b""
    async for chunk in part.chunks:
        content += chunk
        if len(content) > _MAX_TEXT_BYTES:
            raise invalid_request(f"The field {part.field!r} is over {_MAX_TEXT_BYTES} bytes.")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise invalid_request(f"The field {part.field!r} is not UTF-8.") from None


async def _store(
    blobs: Blobs, key: str, role: Role, name: str, chunks: AsyncIterator[bytes]
) -> UploadedFile:
    digest = hashlib.sha256()
    size = 0

    async def measured() -> AsyncIterator[bytes]:
        nonlocal size
        async for chunk in chunks:
            digest.update(chunk)
            size += len(chunk)
            yield chunk

    await blobs.write(key, measured())
    return UploadedFile(role=role, name=name, key=key, size=size, sha256=digest.hexdigest())


def _checked_name(role: Role, filename: str) -> str:
    """The path that a worker writes the file to, below a folder of its own."""
    # Only external data is looked up by path. For the others, some clients send their local one.
    path = PurePosixPath(filename if role == "data" else re.split(r"[/\\]", filename)[-1])
    if fault := path_fault(path):
        raise invalid_request(f"The file name {filename!r} in {role!r} {fault}.")
    return str(path)


def _check_layout(uploads: list[UploadedFile]) -> None:
    paths = [PurePosixPath(file.name) for file in uploads if file.role in ("model", "data")]
    taken = {folder for path in paths for folder in path.parents}
    for path in paths:
        if path in taken:
            raise invalid_request(f"The name {str(path)!r} is used by more than one file.")
        taken.add(path)
