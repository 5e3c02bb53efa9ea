"""Random models against onnxruntime. Set RANDOM_GRAPHS to multiply how many are tried."""

import os
import tempfile
from pathlib import Path
from random import Random

import onnx
from hypothesis import HealthCheck, given, note, settings
from hypothesis import strategies as st

from tests.codegen.harness import Suite, convert, pytorch
from tests.codegen.random_graphs import case_of, random_graph

SCALE = int(os.environ.get("RANDOM_GRAPHS", "1"))


@settings(
    max_examples=60 * SCALE,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(st.randoms(use_true_random=False))
def test_pytorch_agrees_with_onnxruntime(random):
    case = case_of("drawn", random_graph(random))
    note(onnx.printer.to_text(case.model))
    with tempfile.TemporaryDirectory() as folder:
        bundle = convert(case.model, Path(folder), "pytorch", **case.options)
        note((bundle / "model.py").read_text())
        case.verify(pytorch.run(case, bundle))


class TestSeededBatch(Suite):
    cases = tuple(case_of(f"seed_{n}", random_graph(Random(n))) for n in range(16 * SCALE))
