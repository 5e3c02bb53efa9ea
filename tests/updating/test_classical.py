"""Classical models keep their numbers in attributes, and those go back too."""

import numpy as np
import onnx
import pytest

from tests.codegen.classical_models import (
    WIDTH,
    any_of,
    classifier,
    in_turn,
    ml_model,
    only,
    regressor,
    typed,
    zip_map,
)
from tests.codegen.operators.test_classical import linear, svm, svm_regressor, with_sets

WEIGHTS = (-1.1, -0.3, 0.2, 0.7)
BASES = {"base_values": [0.1, 0.2, -0.3]}
LAYER = {"linear.weight", "linear.bias"}
# The nodes, and the parameters of their bundle.
MODELS = {
    "linear": ([linear(3, [0, 1, 2], post_transform="SOFTMAX")], LAYER),
    "svm_regressor": ([svm_regressor(kernel_type="POLY")], LAYER),
    "svm_of_two": ([svm(2, "RBF", True)], {*LAYER, "prob_a", "prob_b"}),
    "svm_of_three": ([svm(3, "RBF")], {"bias"}),
    "regressor": ([regressor(only(0, 1), n_targets=2, weights=WEIGHTS)], {"leaves"}),
    "boosted": (
        [
            classifier(list("abc"), in_turn(3), count=6, weights=WEIGHTS, attributes=BASES),
            zip_map(list("abc")),
        ],
        {"leaves", "base_values"},
    ),
    "renamed_by_its_labels": (
        [
            classifier(["b", "a"], only(0), weights=WEIGHTS, attributes={"base_values": [0.1]}),
            zip_map(["a", "b"]),
        ],
        {"leaves", "base_values"},
    ),
    "sparse_votes": (
        [classifier([0, 1, 2], any_of(0, 1, 2), weights=WEIGHTS, attributes=BASES)],
        {"base_values"},
    ),
    "probabilities": (
        [classifier([0, 1], only(0), weights=(0.0, 0.1), attributes={"base_values": [0.1]})],
        {"base_values"},
    ),
}


def model_of(nodes, dtype=np.float32, opset=3):
    read = {name for node in nodes for name in node.input}
    outputs = [name for node in nodes for name in node.output if name not in read]
    return typed(ml_model(nodes, {"x": (dtype, ["N", WIDTH])}, " ".join(outputs), opset=opset))


@pytest.mark.parametrize("name", MODELS)
def test_every_parameter_goes_back(tuning, name):
    nodes, parameters = MODELS[name]
    tuned = tuning(model_of(nodes))
    assert dict(tuned.module.named_parameters()).keys() == parameters
    tuned.check_round_trip()


def test_weights_that_are_a_tensor_of_float64(tuning):
    node = with_sets(np.float64)
    for attribute in node.attribute:
        if attribute.name == "leaf_targetids":
            attribute.ints[:] = [0] * 4
        elif attribute.name == "n_targets":
            attribute.i = 1
        elif attribute.name == "leaf_weights":
            attribute.t.CopyFrom(onnx.numpy_helper.from_array(np.array(WEIGHTS)))
    tuning(model_of([node], np.float64, opset=5)).check_round_trip()
