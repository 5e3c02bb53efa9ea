"""Makes a bundle appear in the user's folder whole or not at all."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from unonnx.errors import UsageError

_PREFIX = ".unonnx-staging-"


@contextmanager
def staged(out: Path, *, force: bool) -> Iterator[Path]:
    """Yield an empty folder, whose files move to `out` if the block succeeds.

    With `force` they replace files of the same name. No other file is ever touched.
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
    if not force and any(not path.name.startswith(_PREFIX) for path in out.iterdir()):
        raise UsageError(
            f"{out} is not empty. Choose another folder, or overwrite the bundle's files in it "
            "with --force (force=True in Python)."
        )


def _publish(bundle: Path, out: Path, force: bool) -> None:
    if not out.exists():
        out.parent.mkdir(parents=True, exist_ok=True)
        bundle.rename(out)
        return
    # Sorted, so that a folder comes before its files.
    moves = {source: out / source.relative_to(bundle) for source in sorted(bundle.rglob("*"))}
    for source, destination in moves.items():
        # The folder was checked at the start, but a conversion can take minutes.
        if destination.exists() and not (force and destination.is_dir() == source.is_dir()):
            raise UsageError(f"{destination} is in the way of the bundle. Nothing was written.")
    for source, destination in moves.items():
        if source.is_dir():
            destination.mkdir(exist_ok=True)
        else:
            source.replace(destination)
