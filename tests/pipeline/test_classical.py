"""Classical models: their strings and maps, and faults that only their edges show."""

import numpy as np
import onnx
import pytest
import torch
from onnx import helper
from onnx.numpy_helper import from_array
from safetensors.numpy import load_file, save_file

from tests.codegen.classical_models import (
    WIDTH,
    any_of,
    classifier,
    ml_model,
    ml_node,
    only,
    regressor,
    typed,
    zip_map,
)
from tests.codegen.harness.pytorch import import_bundle
from tests.pipeline.models import edit, generate_beside
from tests.support import require_program
from unonnx import ConversionError

ROWS = {"x": (np.float32, ["N", WIDTH])}
LABELS = ["zebra", '<=50K "or so"', "émü\\\n"]
COLUMNS = {"age": (np.float32, [None, 1]), "sex": (object, [None, 1]), "port": (object, [None, 1])}


def saved(folder, nodes, inputs=ROWS, outputs="y", weights=None, opset=3):
    onnx.save(typed(ml_model(nodes, inputs, outputs, weights, opset)), folder / "model.onnx")
    return folder / "model.onnx"


def with_labels(folder):
    nodes = [classifier(LABELS, only(0, 1, 2)), zip_map(LABELS)]
    return saved(folder, nodes, outputs="label maps")


def by_columns(folder, zeros=1):
    """As scikit-learn's ColumnTransformer is exported."""
    nodes = [
        ml_node(
            "Imputer", "age", "known", imputed_value_floats=[30.0], replaced_value_float=np.nan
        ),
        ml_node("Scaler", "known", "scaled", offset=[30.3], scale=[-0.07]),
        helper.make_node("Concat", ["sex", "port"], ["words"], axis=1),
        ml_node("ArrayFeatureExtractor", "words first", "own"),
        ml_node("OneHotEncoder", "own", "hot", cats_strings=["f", "m"], zeros=zeros),
        ml_node("LabelEncoder", "port", "code", keys_strings=["C", "S"], values_floats=[1.0, 3.0]),
        ml_node("FeatureVectorizer", "scaled hot code", "x", inputdimensions=[1, 1, 1]),
        regressor(count=12),
    ]
    return saved(folder, nodes, COLUMNS, weights={"first": [0]})


def wrong_edges(report):
    assert report.verdict == "mismatch", report.reason
    wrong = (s for s in report.input_sets if any(o.verdict == "mismatch" for o in s.outputs))
    return {each.edge for each in wrong}


def test_string_labels_are_positions_in_classes(tmp_path, check):
    bundle = generate_beside(model := with_labels(tmp_path))
    assert tuple(LABELS) == import_bundle(bundle).CLASSES
    assert "positions in `CLASSES`" in (bundle / "README.md").read_text()
    report = check(model, bundle, layers=True)
    assert (report.verdict, report.reference) == ("match", "onnxruntime")
    assert {step.verdict for step in report.input_sets[0].layers} == {"match"}

    edit(bundle, '"zebra"', '"horse"')
    report = check(model, bundle)
    assert report.verdict == "mismatch"
    assert "CLASSES in model.py is not the model's list" in report.reason


def test_stored_labels_are_compared(tmp_path, check):
    model = saved(tmp_path, [classifier(LABELS, only(1), weights=(0.5,))], outputs="label")
    (folder := tmp_path / "test_data_set_0").mkdir()
    onnx.save_tensor(from_array(np.zeros((1, WIDTH), np.float32)), folder / "input_0.pb")
    bundle = generate_beside(model)
    for label, verdict in ((LABELS[1], "match"), (LABELS[0], "inconclusive")):
        onnx.save_tensor(from_array(np.array([label], object)), folder / "output_0.pb")
        assert check(model, bundle, examples=[folder]).verdict == verdict


def test_labels_and_maps_in_burn(tmp_path, check):
    require_program("cargo")
    bundle = generate_beside(model := with_labels(tmp_path), "burn")
    assert check(model, bundle, "burn").verdict == "match"
    edit(bundle, '"zebra"', '"horse"')
    assert check(model, bundle, "burn").verdict == "mismatch"


def test_classifiers_share_one_list_of_classes(tmp_path, check):
    nodes = [
        classifier(["no", "yes"], only(0), outputs="a a_scores"),
        classifier(["yes", "maybe"], only(0, 1), outputs="b b_scores", seed=1),
        helper.make_node("Concat", ["a", "b"], ["y"], axis=0),
    ]
    bundle = generate_beside(model := saved(tmp_path, nodes))
    assert import_bundle(bundle).CLASSES == ("no", "yes", "maybe")
    assert check(model, bundle).verdict == "match"


@pytest.mark.parametrize(
    "encoders",
    [
        {"cats_strings": ["a", "b", "a"], "cats_int64s": [3, 1, 2], "default_string": "?"},
        {"classes_strings": ["a", "b", "c"]},
    ],
)
def test_the_first_opsets_encoders_work_both_ways(tmp_path, check, encoders):
    operator = "CategoryMapper" if "cats_strings" in encoders else "LabelEncoder"
    nodes = [ml_node(operator, "word", "code", **encoders), ml_node(operator, "n", **encoders)]
    inputs = {"word": (object, ["N"]), "n": (np.int64, ["N"])}
    model = saved(tmp_path, nodes, inputs, "code y", opset=1)
    report = check(model, generate_beside(model))
    assert report.verdict == "match"
    assert "unknown categories" in [each.name for each in report.input_sets]


def test_string_inputs_are_positions_in_categories(tmp_path, check):
    bundle = generate_beside(model := by_columns(tmp_path))
    assert sorted(import_bundle(bundle).CATEGORIES) == ["C", "S", "f", "m"]
    np.savez(tmp_path / "real.npz", age=[[3.0], [60]], sex=[["m"], ["?"]], port=[[b"S"], [b"C"]])
    report = check(model, bundle, inputs=[tmp_path / "real.npz"])
    assert report.verdict == "match"
    assert {each.edge for each in report.input_sets} == {None, "threshold", "nonfinite", "category"}


def test_an_unknown_category_raises_where_the_original_does(tmp_path, check):
    bundle = generate_beside(model := by_columns(tmp_path, zeros=0))
    assert check(model, bundle).verdict == "match"
    unknown = torch.tensor([[-1]])
    with pytest.raises(ValueError, match="unknown category"):
        import_bundle(bundle).load()(torch.ones(1, 1), unknown, unknown)


@pytest.mark.parametrize("direction", [-np.inf, np.inf])
@pytest.mark.parametrize("is_scaled", [False, True])
def test_one_threshold_that_is_off_by_its_last_bit(tmp_path, check, direction, is_scaled):
    scaler = ml_node("Scaler", "x", "scaled", offset=[0.1, 0.0, 0.05], scale=[-0.3, 0.7, 0.4])
    forest = regressor(inputs="scaled" if is_scaled else "x", thresholds=(0.3, 0.7, -0.9), count=9)
    bundle = generate_beside(model := saved(tmp_path, [scaler, forest][not is_scaled :]))
    weights = load_file(bundle / "weights.safetensors")
    weights["thresholds"][0] = np.nextafter(weights["thresholds"][0], direction)
    save_file(weights, bundle / "weights.safetensors")
    report = check(model, bundle)
    assert "threshold" in wrong_edges(report) and None not in wrong_edges(report)
    assert report.divergence.operator == "TreeEnsembleRegressor"


def test_a_missing_value_that_goes_the_wrong_way(tmp_path, check):
    bundle = generate_beside(model := saved(tmp_path, [regressor(missing=(0, 1))]))
    edit(bundle, "-math.inf", "math.inf")
    assert wrong_edges(check(model, bundle)) == {"nonfinite"}


def with_votes(folder, labels, weight, count):
    """Each leaf gives its whole weight to one class, as those of a random forest do."""
    is_binary = len(labels) == 2
    targets = only(0) if is_binary else any_of(*labels)
    weights = (0.0, weight) if is_binary else (weight,)
    return saved(
        folder, [classifier(labels, targets, weights=weights, count=count)], outputs="label"
    )


@pytest.mark.parametrize(
    ("labels", "old", "new"),
    [
        ([0, 1], "> 0.5", "> 0.500001"),
        ([0, 1, 2, 3], "scores.argmax", "(scores + torch.tensor([0, 1e-6, 2e-6, 0])).argmax"),
    ],
)
def test_rounding_may_decide_a_tied_vote(tmp_path, check, labels, old, new):
    bundle = generate_beside(model := with_votes(tmp_path, labels, 0.05, 20))
    edit(bundle, old, new)
    report = check(model, bundle)
    assert report.verdict == "match"
    assert ["tied_votes"] in [each.leeway for each in report.input_sets]
    assert not any(each.set_aside for each in report.input_sets)


def test_a_wrong_rule_for_exact_ties(tmp_path, check):
    bundle = generate_beside(model := with_votes(tmp_path, [0, 1], 0.25, 4))
    edit(bundle, "> 0.5", ">= 0.5")
    assert "threshold" in wrong_edges(check(model, bundle))


def test_the_number_of_features_is_found(tmp_path, check):
    node = ml_node("LinearRegressor", coefficients=[0.5] * 10, intercepts=[1.0, 2.0], targets=2)
    model = saved(tmp_path, [node], {"x": (np.float32, [None, None])})
    assert check(model, generate_beside(model)).verdict == "match"


def test_support_vectors_far_from_ordinary_inputs(tmp_path, check):
    vectors = np.random.default_rng(0).normal(50, 1, 4 * WIDTH).tolist()
    numbers = {"coefficients": [1.0, -2.0, 3.0, 1.0], "rho": [0.5], "kernel_params": [0.3, 0, 0]}
    svm = ml_node(
        "SVMRegressor", n_supports=4, support_vectors=vectors, kernel_type="RBF", **numbers
    )
    bundle = generate_beside(model := saved(tmp_path, [svm]))
    assert check(model, bundle).verdict == "match"
    edit(bundle, "-0.3", "-0.31")
    assert wrong_edges(check(model, bundle)) == {"support_vector"}


@pytest.mark.parametrize(
    ("node", "reason"),
    [
        (helper.make_node("Identity", ["sex"], ["y"]), "repeats strings of the inputs"),
        (helper.make_node("Equal", ["sex", "port"], ["y"]), "works on the text of strings"),
        (helper.make_node("Cast", ["sex"], ["y"], to=1), "export the model without the steps"),
        (ml_node("DictVectorizer", "age", string_vocabulary=["a"]), "pass the matrix"),
        (regressor(inputs="age", attributes={"nodes_featureids": [0]}), "differ in length"),
        (regressor(inputs="age"), "its trees read 3 features"),
        (
            regressor(inputs="age", depth=1, count=1, attributes={"nodes_truenodeids": [0, 0, 0]}),
            "cycle",
        ),
        (
            regressor(inputs="age", depth=1, count=1, attributes={"target_nodeids": [1, 9]}),
            "no node 9",
        ),
    ],
)
def test_refusals(tmp_path, node, reason):
    inputs = {name: COLUMNS[name] for name in node.input}
    onnx.save(ml_model([node], inputs, "y"), tmp_path / "model.onnx")
    with pytest.raises(ConversionError, match=reason):
        generate_beside(tmp_path / "model.onnx")
