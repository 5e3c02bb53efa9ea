"""Wheels made from what is installed here, so that a test's pip needs no network."""

import zipfile
from importlib.metadata import distribution

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name


def make_wheelhouse(folder, names):
    """With the named packages and all that they need, and nothing else."""
    folder.mkdir()
    pending, done = list(names), set()
    while pending:
        if (name := canonicalize_name(pending.pop())) not in done:
            done.add(name)
            package = distribution(name)
            _repack(package, folder)
            needs = map(Requirement, package.requires or ())
            pending += (need.name for need in needs if not need.marker or need.marker.evaluate())
    return folder


def _repack(package, folder):
    name = canonicalize_name(package.name).replace("-", "_")
    with zipfile.ZipFile(folder / f"{name}-{package.version}-py3-none-any.whl", "w") as wheel:
        for file in package.files:
            if ".." not in file.parts and file.suffix != ".pyc":
                wheel.write(file.locate(), file)
