"""One conversion from start to end. `run_pipeline` leaves whatever touches the model to a child."""

from unonnx.pipeline.run import run_pipeline, run_update, validate_again, with_default_device
from unonnx.processes.failures import Crashed, HostFailed
from unonnx.processes.lifetime import Stopped, TimedOut

__all__ = [
    "Crashed",
    "HostFailed",
    "Stopped",
    "TimedOut",
    "run_pipeline",
    "run_update",
    "validate_again",
    "with_default_device",
]
