"""What the pipeline and its child process say to each other, one JSON document a line."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel

from unonnx.errors import Blocker
from unonnx.options import Options, Target
from unonnx.report import HostFault, Report

# The child may run in another folder.
_Absolute = Annotated[Path, AfterValidator(Path.absolute)]


class NewWeights(BaseModel):
    weights: _Absolute | None
    """None for those in the bundle."""
    out: _Absolute
    """The new model's file, in an empty folder."""


class Job(BaseModel):
    """The child's work."""

    model: _Absolute
    bundle: _Absolute
    target: Target
    options: Options
    inputs: list[_Absolute]
    functions: list[_Absolute] = []
    examples: list[_Absolute] = []
    """Folders of inputs with their outputs, which came with the model."""
    data: list[str] = []
    """The names of the files that were uploaded as its external data."""
    quantized: _Absolute | None = None
    """Set by the child, when it has put this file's float form in the place of `model`."""
    report: Report | None = None
    """Set when the bundle exists already, and is only to be validated."""
    update: NewWeights | None = None
    """Set when a copy of the model is to get these weights, and to be validated in its place."""


class Event(BaseModel):
    """News from the child. One field is set."""

    stage: str | None = None
    progress: tuple[int, int] | None = None
    """How many of the stage's steps are done, and of how many."""
    generated: Report | None = None
    """The bundle is whole, and this is its report should validation never end."""
    finished: Report | None = None
    blockers: list[Blocker] | None = None
    usage_error: str | None = None
    host_fault: HostFault | None = None
    internal_error: str | None = None
