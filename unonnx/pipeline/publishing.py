"""Makes an updated model appear with its data and its report, whole or not at all."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pydantic import ValidationError

from unonnx.errors import UsageError
from unonnx.pipeline.digests import sha256_of
from unonnx.report import REPORT_FILE, Report


def report_beside(out: Path) -> Path:
    return out.with_name(f"{out.stem}.{REPORT_FILE}")


@contextmanager
def published(out: Path, sources: Sequence[Path], *, force: bool) -> Iterator[Path]:
    """Yield a path in an empty folder, whose files move beside `out` if the block succeeds.

    They replace those of an earlier update, and with `force` any file but one of `sources`.
    """
    try:
        _check_free([out], out, sources, force)
        nearest = next(path for path in out.absolute().parents if path.exists())
        temporary = tempfile.TemporaryDirectory(prefix=".unonnx-staging-", dir=nearest)
    except OSError as error:
        raise UsageError(f"Can't write {out}: {error.strerror}.") from None
    with temporary as name:
        folder = Path(name).absolute()
        yield folder / out.name
        files = (path for path in folder.rglob("*") if path.is_file())
        moves = {file: out.parent / file.relative_to(folder) for file in files}
        moves[folder / REPORT_FILE] = report_beside(out)
        try:
            _check_free(list(moves.values()), out, sources, force)
            # The model comes last, so that it never lies beside older data.
            for file in sorted(moves, key=lambda file: moves[file] == out):
                moves[file].parent.mkdir(parents=True, exist_ok=True)
                file.replace(moves[file])
        except OSError as error:
            raise UsageError(f"Can't write {out}: {error.strerror}.") from None


def _check_free(paths: Sequence[Path], out: Path, sources: Sequence[Path], force: bool) -> None:
    if out.is_dir() or out.name == REPORT_FILE:
        raise UsageError(f"{out} can't be the new model's file. Give a name such as tuned.onnx.")
    try:
        earlier = Report.model_validate_json(report_beside(out).read_bytes()).files
    except (OSError, ValidationError):
        earlier = {}
    for path in filter(os.path.lexists, paths):
        if path.exists() and any(source.exists() and path.samefile(source) for source in sources):
            raise UsageError(f"{path} is one of the files that the update is made from.")
        digest = earlier.get(path.relative_to(out.parent).as_posix())
        is_ours = path.is_file() and digest is not None and digest == sha256_of(path)
        if not (force or is_ours or (earlier and path == report_beside(out))):
            raise UsageError(f"{path} exists. Choose another name, or replace it with --force.")
