"""One conversion from start to end. `run_pipeline` leaves whatever touches the model to a child."""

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
