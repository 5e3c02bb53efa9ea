"""Check the form of `POST /v1/conversions` while its files stream to storage."""

import hashlib
import re
from collections.abc import AsyncIterator
from pathlib import PurePosixPath
from typing import Any, get_args

from pydantic import TypeAdapter, ValidationError

from unonnx.app.multipart import Part
from unonnx.app.problems import describe_faults, invalid_request
from unonnx.app.webhooks.targets import MAX_URL_LENGTH, RefusedTarget, check_url
from unonnx.config.networks import Networks
from unonnx.options import Options, Target
from unonnx.sources.filenames import MAX_FILES, path_fault
from unonnx.store.blobs import Blobs, upload_key
from unonnx.store.records import Role, Submission, UploadedFile

_MAX_TEXT_BYTES = 2**16
_ROLES: dict[str, Role] = {role: role for role in get_args(Role)}

_FILE = {"type": "string", "format": "binary", "contentMediaType": "application/octet-stream"}
# The route reads its own body, so FastAPI can't work this out.
FORM_SCHEMA: dict[str, Any] = {
    "type": "object",
    "required": ["model"],
    "additionalProperties": False,
    "properties": {
        "model": _FILE | {"description": "The ONNX file, or a zip of it and its external data."},
        "target": {"type": "string", "enum": list(get_args(Target)), "default": "pytorch"},
        "data": {
            "type": "array",
            "items": _FILE,
            "description": "External data files, each named as the model names it.",
        },
        "inputs": {
            "type": "array",
            "items": _FILE,
            "description": "Input sets to validate with: `.npz` or `.safetensors`.",
        },
        "functions": {
            "type": "array",
            "items": _FILE,
            "description": "ONNX functions that define custom operators: `.onnx` or `.onnxtxt`.",
        },
        "options": Options.model_json_schema(),
        "webhook": {
            "type": "string",
            "maxLength": MAX_URL_LENGTH,
            "description": "A URL that gets a signed POST when the conversion ends.",
        },
    },
}


async def receive(
    parts: AsyncIterator[Part], blobs: Blobs, conversion_id: str, webhook_networks: Networks
) -> Submission:
    submission = Submission()
    seen = set()
    async for part in parts:
        if part.field not in FORM_SCHEMA["properties"]:
            known = ", ".join(FORM_SCHEMA["properties"])
            raise invalid_request(f"Unknown field {part.field!r}. The fields are: {known}.")
        if part.field in seen and part.field not in ("data", "inputs", "functions"):
            raise invalid_request(f"The field {part.field!r} was sent twice.")
        seen.add(part.field)

        if part.field == "webhook":
            submission.webhook = _checked_webhook(await _read_text(part), webhook_networks)
        elif part.field not in _ROLES:
            _apply_setting(submission, part.field, await _read_text(part))
        elif part.filename:
            if len(submission.uploads) == MAX_FILES:
                raise invalid_request(f"A conversion takes at most {MAX_FILES} files.")
            role = _ROLES[part.field]
            name = _checked_name(role, part.filename)
            key = upload_key(conversion_id, len(submission.uploads))
            submission.uploads.append(await _store(blobs, key, role, name, part.chunks))
        # A browser sends an empty part for a file input that was left blank.
        elif await anext((chunk async for chunk in part.chunks if chunk), b""):
            raise invalid_request(
                f"The field {part.field!r} must be a file with a name, "
                f"as `curl -F {part.field}=@FILE` sends it."
            )
    _check_layout(submission.uploads)
    if misfit := submission.options.misfit(submission.target):
        raise invalid_request(misfit)
    return submission


def _apply_setting(submission: Submission, name: str, text: str) -> None:
    try:
        if name == "target":
            submission.target = TypeAdapter(Target).validate_python(text)
        elif text:
            submission.options = Options.model_validate_json(text, strict=True, by_name=False)
    except ValidationError as error:
        raise invalid_request(describe_faults(error.errors(), name)) from None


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
        return content.decode()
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
    if not any(file.role == "model" for file in uploads):
        raise invalid_request("The field 'model' is missing: send the ONNX file in it.")
    paths = [PurePosixPath(file.name) for file in uploads if file.role in ("model", "data")]
    taken = {folder for path in paths for folder in path.parents}
    for path in paths:
        if path in taken:
            raise invalid_request(f"The name {str(path)!r} is used by more than one file.")
        taken.add(path)
