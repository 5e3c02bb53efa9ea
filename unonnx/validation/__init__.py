"""Runs a bundle's delivered files against the original model."""

import os

# onnxruntime reports its use to Microsoft unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


class NotRun(Exception):
    """Validation can't start, through no fault of the bundle."""
