"""The node tests of the ONNX standard, as cases."""

import warnings
from functools import cache

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

from tests.codegen.harness.cases import Case
from unonnx.codegen.frontend.loading import model_nodes
from unonnx.codegen.ir.dtypes import SUPPORTED

# The suite's own 1e-7 is below the rounding noise of float32 sums.
ATOL_FLOOR = 1e-5
_ORDINARY = {onnx.helper.np_dtype_to_tensor_dtype(dtype) for dtype in SUPPORTED}
_RANDOM = ("Random", "Bernoulli", "Multinomial")


def _array(data):
    return (
        onnx.numpy_helper.to_array(data) if isinstance(data, onnx.TensorProto) else np.asarray(data)
    )


def _is_core(test):
    """In the default domain, with ordinary tensors going in and out, and not random."""
    graph, nodes = test.model.graph, list(model_nodes(test.model))
    types = [entry.type.tensor_type.elem_type for entry in (*graph.input, *graph.output)]
    is_random = any(node.op_type.startswith(_RANDOM) for node in nodes)
    is_random |= "training_dropout" in test.name and "zero_ratio" not in test.name
    return set(types) <= _ORDINARY and not any(node.domain for node in nodes) and not is_random


@cache
def core_cases():
    with warnings.catch_warnings(action="ignore"):
        tests = load_model_tests(kind="node")
    cases = []
    for test in sorted(filter(_is_core, tests), key=lambda test: test.name):
        names = [entry.name for entry in test.model.graph.input]
        feeds = [dict(zip(names, map(_array, given), strict=True)) for given, _ in test.data_sets]
        expected = [list(map(_array, outputs)) for _, outputs in test.data_sets]
        name, atol = test.name.removeprefix("test_"), max(test.atol, ATOL_FLOOR)
        cases.append(Case(name, test.model, feeds, expected, test.rtol, atol))
    return cases
