"""What an update needs beyond a conversion: the stored bundle, and the new model's name."""

import zipfile
from pathlib import Path

from unonnx.store.records import Job


def unpack_bundle(archive: Path) -> Path:
    """It is no upload: a worker packed it, and checked its names then."""
    folder = archive.with_name("bundle")
    with zipfile.ZipFile(archive) as bundle:
        bundle.extractall(folder)
    archive.unlink()
    return folder


def new_name(job: Job, model: Path) -> str:
    """The one that was asked for, or else the original's, so that the new file can replace it."""
    if job.conversion.name != job.model.name:
        return job.conversion.name
    return model.name if model.suffix.lower() == ".onnx" else f"{model.stem}.onnx"
