"""What people do with a classical model's bundle besides running it."""

import numpy as np
import pytest
import torch
from onnx import helper
from safetensors.numpy import load_file

from tests.codegen.classical_models import (
    MODES,
    WIDTH,
    classifier,
    edge_rows,
    in_turn,
    ml_model,
    ml_node,
    regressor,
)
from tests.codegen.harness.bundles import convert, source_of
from tests.codegen.harness.pytorch import as_tuple, import_bundle
from tests.codegen.operators.test_classical import svm

ROWS = {"x": (np.float32, ["N", WIDTH])}
NODES = {
    "forest": classifier([4, 2, 9], in_turn(3), modes=MODES, missing=(0, 1), count=6),
    "svm": svm(2, "RBF", has_probabilities=True),
    "encoder": ml_node("OneHotEncoder", cats_int64s=[7, 5], zeros=0),
}


def alone(node, inputs=ROWS):
    return ml_model([node], inputs, " ".join(node.output))


def module_of(model, folder):
    return import_bundle(convert(model, folder, "pytorch"))


@pytest.mark.parametrize("name", NODES)
def test_it_runs_on_other_devices_and_in_other_types(tmp_path, name):
    module = module_of(alone(NODES[name]), tmp_path)
    (x,) = module.example_inputs()
    shapes = [y.shape for y in as_tuple(module.load()(x))]
    for device, dtype in (("meta", torch.float32), ("cpu", torch.float64), ("cpu", torch.bfloat16)):
        outputs = as_tuple(module.load(device=device, dtype=dtype)(x.to(device, dtype)))
        assert [y.shape for y in outputs] == shapes
        assert (outputs[-1].device.type, outputs[-1].dtype) == (device, dtype)


def test_a_forest_is_exported_for_any_number_of_rows(tmp_path):
    model, x = module_of(alone(NODES["forest"]), tmp_path).load(), torch.tensor(edge_rows())
    exported = torch.export.export(model, (x[:3],), dynamic_shapes=[{0: torch.export.Dim("rows")}])
    torch.testing.assert_close(exported.module()(x), model(x))


def test_only_the_leaves_of_a_forest_are_trained(tmp_path):
    model = module_of(alone(regressor()), tmp_path).load()
    model(torch.zeros(5, WIDTH)).sum().backward()
    assert [name for name, _ in model.named_parameters()] == ["leaves"]
    assert model.leaves.grad.sum() == 5 * 4


def test_weights_follow_the_nodes_and_not_the_depth_or_the_classes(tmp_path):
    """Each tree is a chain of 60 branches, and votes for one of 50 classes."""
    numbers, count = np.tile(np.arange(121), 50), 50 * 121
    trees, is_leaf = np.arange(count) // 121, (numbers % 2 == 1) | (numbers == 120)
    arrays = {
        "nodes_treeids": trees,
        "nodes_nodeids": numbers,
        "nodes_modes": np.where(is_leaf, "LEAF", "BRANCH_LEQ"),
        "nodes_featureids": 0 * numbers,
        "nodes_values": numbers / 2,
        "nodes_truenodeids": numbers + 1,
        "nodes_falsenodeids": numbers + 2,
        "target_treeids": trees[is_leaf],
        "target_nodeids": numbers[is_leaf],
        "target_ids": trees[is_leaf],
        "target_weights": 1.0 * (numbers + trees)[is_leaf],
    }
    lists = {name: array.tolist() for name, array in arrays.items()}
    model = alone(ml_node("TreeEnsembleRegressor", n_targets=50, **lists))
    bundle = convert(model, tmp_path, "pytorch")
    assert sum(x.size for x in load_file(bundle / "weights.safetensors").values()) < 5 * count
    scores = import_bundle(bundle).load()(torch.tensor([[59.0, 0, 0], [60, 0, 0]]))
    assert torch.equal(scores, torch.tensor([[119.0], [120]]) + torch.arange(50))


def test_a_node_for_each_tree_gives_one_class():
    nodes = [regressor(depth=2 + seed, seed=seed) for seed in range(3)]
    for number, node in enumerate(nodes):
        node.output[0] = f"y{number}"
    nodes.append(helper.make_node("Sum", ["y0", "y1", "y2"], ["y"]))
    source = source_of(ml_model(nodes, ROWS, "y"))
    assert source.count("class Forest") == 1 and "self.forests = nn.ModuleList(" in source


@pytest.mark.parametrize(
    ("dtype", "declared", "below"), [(np.float32, None, 0.099999994), (np.float64, 11, 0.1)]
)
def test_float64_thresholds_in_files_that_onnxruntime_rejects(tmp_path, dtype, declared, below):
    """float32's 0.1 is above float64's. skl2onnx declares float64 results for such inputs."""
    values = helper.make_tensor("", 11, [3], [0.1, 0, 0])
    own = {"nodes_values": None, "nodes_values_as_tensor": values, "target_weights": [1.0, 2.0]}
    model = alone(regressor(count=1, depth=1, attributes=own), {"x": (dtype, ["N", WIDTH])})
    if declared:
        model.graph.output[0].type.tensor_type.elem_type = declared
    x = np.array([below, np.nextafter(dtype(below), 1)], dtype)[:, None].repeat(WIDTH, 1)
    y = module_of(model, tmp_path).load()(torch.tensor(x)).detach().numpy()
    np.testing.assert_array_equal(y, np.array([[1], [2]], dtype), strict=True)


def test_example_inputs_hold_known_categories(tmp_path):
    nodes = [
        helper.make_node("Concat", ["a", "b"], ["both"], axis=1),
        ml_node("ArrayFeatureExtractor", "both first", "a_again"),
        ml_node("ArrayFeatureExtractor", "both others", "b_again"),
        ml_node("OneHotEncoder", "a_again", "y", cats_int64s=[7, 5], zeros=0),
        ml_node("OneHotEncoder", "b_again", "z", cats_int64s=[9], zeros=0),
    ]
    inputs = {"a": (np.int64, ["N", 1]), "b": (np.int64, ["N", 3])}
    module = module_of(ml_model(nodes, inputs, "y z", {"first": [0], "others": [3, 1]}), tmp_path)
    assert all(y.sum(-1).all() for y in module.load()(*module.example_inputs()))
