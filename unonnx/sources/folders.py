"""A model in a folder, and the examples that ONNX's model zoo ships beside one."""

import os
import re
from pathlib import Path, PurePosixPath

from unonnx.errors import UsageError, refusal
from unonnx.sources.choosing import is_clutter, the_model
from unonnx.sources.filenames import MAX_FILES


def model_in(folder: Path) -> Path:
    def fail(error: OSError) -> None:
        raise UsageError(f"Can't read {error.filename}: {error.strerror}.")

    paths: list[PurePosixPath] = []
    for parent, folders, files in os.walk(folder, onerror=fail):
        # Such as .git and .venv, which may hold other models.
        folders[:] = [name for name in folders if not name.startswith(".")]
        paths += (PurePosixPath(Path(parent, name).relative_to(folder)) for name in files)
        if len(paths) > MAX_FILES:
            raise refusal(f"The folder holds more than {MAX_FILES} files; name the model's file.")
    return folder / the_model([path for path in paths if not is_clutter(path)], "The folder")


def examples_beside(model: Path) -> list[Path]:
    """The folders `test_data_set_N`, in the order of their numbers."""
    found = [
        path
        for path in model.parent.iterdir()
        if re.fullmatch(r"test_data_set_[0-9]+", path.name) and path.is_dir()
    ]
    return sorted(found, key=lambda path: (len(path.name), path.name))


def example_files(example: Path, side: str = "(input|output)") -> list[Path]:
    """Its files `input_N.pb` or `output_N.pb`, in the order of their numbers."""
    found = [path for path in example.iterdir() if re.fullmatch(rf"{side}_[0-9]+\.pb", path.name)]
    return sorted(found, key=lambda path: (len(path.name), path.name))
