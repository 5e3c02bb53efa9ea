"""Unpack an uploaded archive in a confined child, since the worker itself opens no upload."""

import sys
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from pydantic import BaseModel

from unonnx.errors import ConversionError, refusal
from unonnx.processes.lifetime import die_with_parent, read_child_lines
from unonnx.sources.archives import unpack

_CHILD = [sys.executable, "-P", "-m", "unonnx.worker.unpacking"]


class _Request(BaseModel):
    archive: Path
    folder: Path
    max_bytes: int


class _Answer(BaseModel):
    """One field is set. The size comes first, and before anything is unpacked."""

    size: int | None = None
    model: str = ""
    refusal: str | None = None


def unpack_upload(
    archive: Path,
    folder: Path,
    max_bytes: int,
    should_stop: Callable[[], bool],
    timeout: float,
    on_size: Callable[[int], None] = lambda size: None,
) -> Path:
    """Unpack the model's own folder into `folder`, and return the model's path."""
    request = _Request(archive=archive, folder=folder, max_bytes=max_bytes).model_dump_json()
    with closing(read_child_lines(_CHILD, request.encode(), should_stop, timeout)) as lines:
        while (answer := _Answer.model_validate_json(next(lines))).size is not None:
            on_size(answer.size)
    if answer.refusal is not None:
        raise refusal(answer.refusal)
    return folder / Path(answer.model).name


def _main() -> None:
    request = _Request.model_validate_json(sys.stdin.buffer.readline())
    die_with_parent()

    def send(answer: _Answer) -> None:
        sys.stdout.buffer.write(answer.model_dump_json().encode() + b"\n")
        sys.stdout.flush()

    try:
        model = unpack(
            request.archive,
            request.folder,
            request.max_bytes,
            lambda size: send(_Answer(size=size)),
        )
        send(_Answer(model=model.name))
    except ConversionError as error:
        send(_Answer(refusal=str(error)))


if __name__ == "__main__":
    _main()
