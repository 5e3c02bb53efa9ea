"""From whatever a user names on their own machine to a model's file."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from unonnx.choices import StrPath, readable_file
from unonnx.errors import ConversionError
from unonnx.locations import find_location, location_fault
from unonnx.sources import hub
from unonnx.sources.archives import MAX_MODEL_BYTES, unpack
from unonnx.sources.external_data import external_data_files, locations_in
from unonnx.sources.folders import examples_beside, model_in
from unonnx.sources.packings import is_packed, packing_of


@dataclass(frozen=True)
class Source:
    model: Path
    examples: list[Path] = field(default_factory=list)
    origin: Path | None = None
    """The user's file, if `model` is a temporary one that was made of it."""

    def files(self) -> list[Path]:
        """The model and its data, where the user keeps them."""
        kept = self.origin or self.model
        data = (find_location(kept.parent, name) for name in locations_in(self.model))
        return [kept, *(kept.parent / name for name in data)]


def located(given: StrPath) -> Source:
    """The file as it lies on disk, which may be an archive or a link."""
    if isinstance(given, str) and given.startswith(hub.SCHEME):
        return Source(hub.download(given))
    if isinstance(given, str | os.PathLike) and given != "" and os.path.isdir(given):
        model = readable_file(model_in(Path(given)))
        return Source(model, examples_beside(model))
    return Source(readable_file(given))


@contextmanager
def opened(given: StrPath, *, for_upload: bool = False) -> Iterator[Source]:
    """A plain model with its external data beside it, in a temporary folder if need be.

    An upload leaves an archive for the server to unpack, and reads through links itself.
    """
    source = located(given)
    with ExitStack() as folders:

        def folder() -> Path:
            return Path(folders.enter_context(tempfile.TemporaryDirectory()))

        model = source.model
        if not model.is_file():  # A pipe can be read only once.
            pass
        elif is_packed(model):
            if not for_upload or _is_one_file(model):
                model = unpack(model, folder(), MAX_MODEL_BYTES if for_upload else _limit())
                if _is_one_file(source.model):
                    _copy_data(model, source.model)
                source = Source(model, source.examples or examples_beside(model), source.model)
        elif not for_upload and _has_linked_data(model):
            # onnx refuses links as external data, and onnxruntime does for a part of a model.
            copy = Path(shutil.copyfile(model, folder() / model.name))
            _copy_data(copy, model)
            source = Source(copy, source.examples, model)
        yield source


def _limit() -> int:
    # Imported late, since a small install of the client lacks pydantic-settings.
    from unonnx.config.settings import load_settings

    return load_settings().max_unpacked_bytes


def _is_one_file(packed: Path) -> bool:
    """Whoever unpacks a damaged one says what is wrong with it."""
    with suppress(Exception):
        return packing_of(packed) == "compressed"
    return False


def _has_linked_data(model: Path) -> bool:
    # The compiler words the faults, with those that only it can see.
    with suppress(ConversionError):
        return model.is_symlink() and bool(external_data_files(model))
    return False


def _copy_data(model: Path, origin: Path) -> None:
    """Bring along the data that lies beside `origin`. What can't be is refused as missing."""
    for written in locations_in(model):
        location = find_location(origin.parent, written)
        if location_fault(origin, location) is None and ".." not in Path(location).parts:
            (model.parent / location).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(origin.parent / location, model.parent / location)
