"""Runs a bundle's delivered files in a process of their own, as a user would."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from unonnx.validation.errors import OutOfTime
from unonnx.validation.tensors import Tensors, read_safetensors

EXCERPT_LENGTH = 4000


class BundleFailed(Exception):
    """The bundle doesn't build or load, so it ran on nothing."""


@dataclass(frozen=True)
class Run:
    """Either the outputs, or why there are none."""

    outputs: Tensors | None = None
    error: str | None = None
    seconds: float | None = None
    device: str = "cpu"
    line: int | None = None
    """The last line of the model's source that the error passed through."""


class Runner(Protocol):
    """A fault of the machine raises HostFailed, and a passed deadline OutOfTime."""

    versions: dict[str, str]
    notes: list[str]

    def load(self, probed_source: str | None = None) -> None:
        """Get ready to run the bundle, or the bundle with this text for its source file."""

    def run(
        self, inputs: Tensors, deadline: float, journal: Path | None = None, timed: bool = False
    ) -> Run:
        """`deadline` is in seconds. `journal` is an empty folder, for probes to write into."""

    def decode(self, inputs: Tensors, deadline: float) -> Run:
        """Run a decoder's `step` on `step.input_ids`, and then on each of `step.next_ids`."""


def overdue_run(deadline: float) -> OutOfTime:
    return OutOfTime("The original model ran, but the bundle did not finish a run", deadline)


def finished_run(outputs: Path, seconds: float | None, device: str = "cpu") -> Run:
    if not outputs.exists():
        return Run(error="It wrote no outputs.", device=device)
    try:
        return Run(read_safetensors(outputs), None, seconds, device)
    except ValueError as error:
        return Run(error=f"Its outputs can't be read: {error}.", device=device)
    finally:
        outputs.unlink()
