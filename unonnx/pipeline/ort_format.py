"""A file in onnxruntime's own format, which only onnxruntime can read."""

import os
from pathlib import Path

from unonnx.errors import refusal
from unonnx.processes.failures import fault_of_error

# onnxruntime reports its use to Microsoft unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime


def saved_as_onnx(model: Path, folder: Path) -> Path:
    saved = folder / "model.onnx"
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    options.optimized_model_filepath = str(saved)
    options.add_session_config_entry("session.load_model_format", "ORT")
    options.add_session_config_entry("session.disable_prepacking", "1")
    try:
        onnxruntime.InferenceSession(model.read_bytes(), options, ["CPUExecutionProvider"])
    except Exception as error:  # Its exceptions have no common base.
        if fault_of_error(error):
            raise
        raise refusal(
            f"onnxruntime {onnxruntime.__version__} can't load this .ort file; use the .onnx file "
            f"that it was made from. {error}"
        ) from None
    return saved
