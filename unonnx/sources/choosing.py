"""Which of the files of a folder, an archive or a repository is the model."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from unonnx.errors import refusal
from unonnx.wording import some_of

# A later kind beside an earlier one is a copy that was made of it.
_MODEL_ENDINGS = (".onnx", ".ort", ".onnx.gz")
_MOST_NAMED = 30


def is_clutter(path: PurePosixPath) -> bool:
    """Finder's resource forks, and its icons and the like, whose names end in a carriage return."""
    is_hidden = any(part == "__MACOSX" or part.endswith("\r") for part in path.parts)
    return is_hidden or path.name.startswith("._")


def the_model(paths: Sequence[PurePosixPath], place: str) -> PurePosixPath:
    """`place` begins the sentence that refuses none, or several."""
    for ending in _MODEL_ENDINGS:
        models = [path for path in paths if path.name.lower().endswith(ending)]
        if len(models) == 1:
            return models[0]
        if models:
            raise refusal(f"{place} holds several models; choose one of {_some_of(models)}.")
    if any(path.name == "data.pkl" for path in paths):
        raise refusal(
            "The file is not an ONNX model: it is a PyTorch checkpoint; export it to ONNX first."
        )
    contents = f"only {_some_of(paths)}" if paths else "it is empty"
    raise refusal(f"{place} holds no .onnx file: {contents}.")


def _some_of(paths: Sequence[PurePosixPath]) -> str:
    return some_of((repr(str(path)) for path in sorted(paths)), _MOST_NAMED)
