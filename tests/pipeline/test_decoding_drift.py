"""A cached step whose layers are all right may drift as far as the proved sets do."""

from types import SimpleNamespace

import numpy as np
import pytest

from unonnx.report import InputSetResult
from unonnx.validation.compare import compare
from unonnx.validation.layers.settling import Settlement


def _run(edge, distance, method="end_to_end"):
    output = compare("logits", np.float32([1, 2]), np.float32([1, 3]))
    output.distance = distance
    return InputSetResult(name="", seed=0, inputs={}, edge=edge, method=method, outputs=[output])


@pytest.mark.parametrize(
    ("edge", "distance", "method", "is_usual"),
    [
        ("decoding", 0.03, "layer_by_layer", True),
        ("decoding", 0.06, "layer_by_layer", False),
        ("decoding", 0.03, "end_to_end", False),
        ("one", 0.03, "layer_by_layer", False),
    ],
)
def test_only_proved_drift_is_usual(edge, distance, method, is_usual):
    result = _run(edge, distance)
    report = SimpleNamespace(input_sets=[_run(None, 0.05, method), result])
    settlement = Settlement(report, result, {}, {}, None, None)
    assert settlement._is_usual_drift(result.outputs[0]) == is_usual
