"""Tiny models that each stand for a kind of fault that converters have. See their `about.txt`."""

from pathlib import Path

import onnx

from tests.codegen.harness import Case, Suite
from unonnx.validation.tensors import read_tensors


def _load(folder):
    model = onnx.load(folder / "model.onnx")
    expected = read_tensors(folder / "expected.npz")
    outputs = [expected[entry.name] for entry in model.graph.output]
    return Case(folder.name, model, [read_tensors(folder / "inputs.npz")], [outputs])


class TestHardCases(Suite):
    in_bulk = False  # These are linted as a user gets them.
    cases = tuple(map(_load, sorted((Path(__file__).parent / "hard_cases").iterdir())))
