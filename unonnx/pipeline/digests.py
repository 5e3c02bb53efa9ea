"""The SHA-256 of a bundle's files, by which a later conversion tells whether they were edited."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from unonnx.report import REPORT_FILE


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def bundle_digests(bundle: Path, known: Mapping[str, str]) -> dict[str, str]:
    """Of every file but the report, which is where they are kept."""
    files = {
        path.relative_to(bundle).as_posix(): path
        for path in sorted(bundle.rglob("*"))
        # Generated code has run in this folder, and a link could name any file of the host.
        if path.is_file() and not path.is_symlink() and path != bundle / REPORT_FILE
    }
    return {name: known.get(name) or sha256_of(path) for name, path in files.items()}
