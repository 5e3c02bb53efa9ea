"""Makes a bundle appear in the user's folder whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from unonnx.errors import UsageError
from unonnx.pipeline.digests import sha256_of
from unonnx.report import REPORT_FILE

_PREFIX = ".unonnx-staging-"
_ADVICE = (
    "Choose another folder, or overwrite the bundle's files in it with --force "
    "(force=True in Python)."
)


class _Listing(BaseModel):
    """The one part of a report that matters here, so that any version's report will do."""

    files: dict[str, str] = Field(min_length=1)


@contextmanager
def staged(out: Path, *, force: bool) -> Iterator[Path]:
    """Yield an empty folder, whose files move to `out` if the block succeeds.

    They take the place of an earlier bundle that is as it was generated, and with `force` of any
    file of the same name. No other file is ever touched.
    """
    try:
        _check_usable(out, force)
        # The nearest existing folder is on the same file system as `out`, so files move by
        # renaming, and a refusal leaves no new parent folders behind.
        nearest = next(path for path in (out, *out.absolute().parents) if path.exists())
        temporary = tempfile.TemporaryDirectory(prefix=_PREFIX, dir=nearest)
    except OSError as error:
        raise UsageError(f"Can't write to {out}: {error.strerror}.") from None
    with temporary as folder:
        # A level down, since a temporary folder is readable by its owner alone.
        bundle = Path(folder).absolute() / "bundle"
        bundle.mkdir()
        yield bundle
        try:
            _publish(bundle, out, force)
        except OSError as error:
            raise UsageError(f"Can't write to {out}: {error.strerror}.") from None


def _check_usable(out: Path, force: bool) -> None:
    if not out.exists():
        return
    if not out.is_dir():
        raise UsageError(f"{out} is a file, but the bundle needs a folder.")
    is_empty = all(path.name.startswith(_PREFIX) for path in out.iterdir())
    if not (force or is_empty or _replaceable(out, force)):
        raise UsageError(f"{out} is not empty, and holds no earlier bundle. {_ADVICE}")


def _replaceable(out: Path, force: bool) -> set[Path]:
    """The files of an unedited earlier bundle. An edited one is an error unless forced."""
    try:
        listed = _Listing.model_validate_json((out / REPORT_FILE).read_bytes()).files
    except (OSError, ValidationError):
        return set()
    present = {name: digest for name, digest in listed.items() if os.path.lexists(out / name)}
    edited = [name for name, digest in present.items() if not _is_unedited(out, name, digest)]
    if not edited:
        return {out / name for name in (*present, REPORT_FILE)}
    if force:
        return set()
    raise UsageError(f"The bundle in {out} has edits in {', '.join(edited)}. {_ADVICE}")


def _is_unedited(out: Path, name: str, digest: str) -> bool:
    # The list may come from a server, so it must not lead out of the folder, by a link either.
    path = out.resolve() / name
    is_inside = os.path.realpath(path) == str(path) and path.is_relative_to(out.resolve())
    return is_inside and path.is_file() and sha256_of(path) == digest


def _publish(bundle: Path, out: Path, force: bool) -> None:
    if not out.exists():
        out.parent.mkdir(parents=True, exist_ok=True)
        bundle.rename(out)
        return
    # The folder was checked at the start, but a conversion can take minutes.
    earlier = _replaceable(out, force)
    # Sorted, so that a folder comes before its files.
    moves = {source: out / source.relative_to(bundle) for source in sorted(bundle.rglob("*"))}
    for source, destination in moves.items():
        may_replace = force or source.is_dir() or destination in earlier
        if destination.exists() and not (may_replace and destination.is_dir() == source.is_dir()):
            raise UsageError(f"{destination} is in the way of the bundle. Nothing was written.")
    for source, destination in moves.items():
        if source.is_dir():
            destination.mkdir(exist_ok=True)
        else:
            source.replace(destination)
    for stale in earlier.difference(moves.values()):
        stale.unlink()
        for folder in stale.relative_to(out).parents[:-1]:
            with suppress(OSError):  # It holds other files.
                (out / folder).rmdir()
