"""The processes in which the reference and a PyTorch bundle run."""

from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Self

from unonnx.options import Target
from unonnx.processes.environment import TORCH_VARIABLES
from unonnx.processes.helper import Helper

_REFERENCE, _TORCH = "reference_script", "running.torch_script"
_preloaded: dict[str, Callable[[], object]] = {}


def preload_helpers() -> None:
    """Have the helpers start as forks. `Helpers.start` must then come before any thread."""
    for name in (_REFERENCE, _TORCH):
        # Without its library, the process that is started instead will say what is wrong.
        with suppress(ImportError, OSError):
            _preloaded[name] = import_module(f"{__package__}.{name}").main


class Helpers:
    """Their imports take seconds, so they are started early and kept for several bundles."""

    def __init__(self) -> None:
        self.reference = Helper(_path_of(_REFERENCE), {})
        self.torch = Helper(_path_of(_TORCH), TORCH_VARIABLES)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.reference.stop()
        self.torch.stop()

    def start(self, target: Target) -> None:
        if target == "pytorch":
            self.torch.start(_preloaded.get(_TORCH))
        self.reference.start(_preloaded.get(_REFERENCE))


def _path_of(module: str) -> Path:
    return Path(__file__).parent.joinpath(*module.split(".")).with_suffix(".py")
