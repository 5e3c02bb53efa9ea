"""One conversion from start to end. Whatever touches the model runs in a child process."""

from unonnx.pipeline.process import Crashed, Stopped, TimedOut
from unonnx.pipeline.run import run_pipeline, validate_again, with_default_device

__all__ = [
    "Crashed",
    "Stopped",
    "TimedOut",
    "run_pipeline",
    "validate_again",
    "with_default_device",
]
