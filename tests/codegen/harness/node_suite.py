"""The node tests of the ONNX standard, as cases."""

import warnings
from functools import cache

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

from tests.codegen.harness.cases import Case
from unonnx.codegen.frontend.inputs import containers_of, declared_rank
from unonnx.codegen.frontend.loading import model_nodes
from unonnx.codegen.ir.dtypes import SUPPORTED

# The suite's own 1e-7 is below the rounding noise of float32 sums.
ATOL_FLOOR = 1e-5
_ORDINARY = {onnx.helper.np_dtype_to_tensor_dtype(dtype) for dtype in SUPPORTED}
_RANDOM = ("Random", "Bernoulli", "Multinomial")


def _array(data):
    if data is None or isinstance(data, list):
        return data and list(map(_array, data))
    return (
        onnx.numpy_helper.to_array(data) if isinstance(data, onnx.TensorProto) else np.asarray(data)
    )


def _is_core(test):
    """In the default domain, with tensors of ordinary types going in and out, and not random."""
    graph, nodes = test.model.graph, list(model_nodes(test.model))
    types = [containers_of(entry.type).tensor.elem_type for entry in (*graph.input, *graph.output)]
    is_random = any(node.op_type.startswith(_RANDOM) for node in nodes)
    is_random |= "training_dropout" in test.name and "zero_ratio" not in test.name
    return set(types) <= _ORDINARY and not any(node.domain for node in nodes) and not is_random


def _open_shapes(model, feed):
    """What `--inputs` would say of sequences that have no declared rank."""
    return {
        entry.name: [None] * feed[entry.name][0].ndim
        for entry in model.graph.input
        if entry.type.HasField("sequence_type") and declared_rank(entry.type) is None
    }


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
        options = {"shape": shapes} if (shapes := _open_shapes(test.model, feeds[0])) else {}
        cases.append(Case(name, test.model, feeds, expected, test.rtol, atol, options=options))
    return cases
