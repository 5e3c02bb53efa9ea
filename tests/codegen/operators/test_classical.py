"""The ai.onnx.ml domain, against onnxruntime."""

import numpy as np
from onnx import numpy_helper

from tests.codegen.classical_models import (
    MODES,
    THRESHOLDS,
    WIDTH,
    any_of,
    classifier,
    edge_rows,
    in_turn,
    ml_case,
    ml_model,
    ml_node,
    only,
    regressor,
)
from tests.codegen.harness.cases import Case
from tests.codegen.harness.suite import Suite

EDGES = edge_rows()
ROWS = np.random.default_rng(1).normal(size=(20, WIDTH)).astype(np.float32)
POSITIVE = (0.0, 0.125, 0.25)
NAN = np.nan
WHOLE = np.random.default_rng(2).choice([*range(-2, 9), NAN], (300, WIDTH)).astype(np.float32)


def tensor(numbers, dtype=np.float32):
    return numpy_helper.from_array(np.array(numbers, dtype))


def floats(count, seed=0):
    return np.random.default_rng(seed).normal(size=count).tolist()


def in_float64():
    node = regressor(modes=MODES, missing=(0, 1), count=12)
    for attribute in node.attribute:
        if attribute.name == "nodes_values":
            # Stored as float32, 0.1 would lie between the rows at and beside it.
            values = tensor(np.round(np.array(attribute.floats, float), 3), np.float64)
            attribute.Clear()
            attribute.name, attribute.type = "nodes_values_as_tensor", attribute.TENSOR
            attribute.t.CopyFrom(values)
    return node


def with_sets(dtype, **more):
    """Two trees that share a branch and leaves."""
    return ml_node(
        "TreeEnsemble",
        n_targets=2,
        tree_roots=[0, 2],
        nodes_modes=tensor([6, 1, 6, 6], np.uint8),
        nodes_featureids=[0, 1, 2, 1],
        nodes_splits=tensor([0, 0.1, 0, 0], dtype),
        nodes_truenodeids=[1, 0, 3, 2],
        nodes_trueleafs=[0, 1, 0, 1],
        nodes_falsenodeids=[3, 1, 1, 3],
        nodes_falseleafs=[1, 1, 0, 1],
        nodes_missing_value_tracks_true=[1, 1, 0, 0],
        membership_values=tensor([2, 5, -1, 3, 7, NAN, 0, NAN, 1, 2, NAN], dtype),
        leaf_targetids=[0, 1, 0, 1],
        leaf_weights=tensor([1, -2, 4, 8], dtype),
        **more,
    )


def two_classes(name, targets, weights=(-1, -0.25, 0.25, 0.5), count=4, **attributes):
    node = classifier([5, 7], targets, weights=weights, count=count, attributes=attributes)
    return ml_case(f"two_classes_{name}", node, EDGES)


def of_no_rows(name, node):
    full = ml_case(name, node, ROWS)
    outputs = full.references()[0]
    return Case(name, full.model, [{"x": ROWS[:0]}], [[output[:0] for output in outputs]])


def of_one_row(name, node):
    """The file fixes the batch at 1, and the bundle gets many rows."""
    many = ml_case(name, node, ROWS)
    model = ml_model([node], {"x": (np.float32, [1, WIDTH])}, " ".join(node.output))
    return Case(name, model, many.feeds, many.references())


class TestForests(Suite):
    cases = (
        *(
            ml_case(mode, regressor(modes=[mode], missing=(0, 1), count=12), EDGES)
            for mode in MODES[:4]
        ),
        ml_case(
            "all_modes_and_infinite_thresholds",
            regressor(
                modes=MODES, missing=(0, 1), thresholds=(*THRESHOLDS, np.inf, -np.inf), count=40
            ),
            EDGES,
        ),
        ml_case(
            "below_minus_infinity",
            regressor(modes=MODES[1:3], missing=(0, 1), thresholds=(0.0, -np.inf), count=8),
            EDGES,
        ),
        ml_case("float64_thresholds", in_float64(), edge_rows(np.float64)),
        ml_case("integers", classifier([3, 1, 2], only(0, 1, 2)), (ROWS * 2).astype(np.int64)),
        ml_case("only_leaves", regressor(depth=0), ROWS),
        ml_case("several_blocks", regressor(count=600, depth=1), EDGES),
        ml_case("first_weight_of_a_leaf", regressor(only(0, 0)), EDGES),
        *(
            ml_case(
                f"{aggregate}_of_sparse_targets",
                regressor(
                    any_of(0, 1, 2),
                    n_targets=3,
                    count=3,
                    attributes={"aggregate_function": aggregate, "base_values": [1.0, 2.0, 3.0]},
                ),
                EDGES,
            )
            for aggregate in ("AVERAGE", "MIN", "MAX")
        ),
        ml_case("sets", with_sets(np.float32), WHOLE, opset=5),
        ml_case(
            "sets_in_float64",
            with_sets(np.float64, aggregate_function=3, post_transform=1),
            WHOLE.astype(float),
            opset=5,
        ),
        ml_case(
            "probit",
            regressor(weights=(0.05, 0.1), attributes={"post_transform": "PROBIT"}),
            EDGES,
        ),
        ml_case(
            "boosted_classes",
            classifier(
                [4, 2, 9],
                in_turn(3),
                count=7,
                attributes={"post_transform": "SOFTMAX", "base_values": [0.5, 0.0, -0.5]},
            ),
            EDGES,
        ),
        ml_case(
            "classes_without_votes",
            classifier(
                [0, 1, 2], any_of(0, 1, 2), count=1, attributes={"post_transform": "SOFTMAX_ZERO"}
            ),
            EDGES,
        ),
        two_classes("probability", only(0), POSITIVE),
        two_classes("margin", only(0)),
        two_classes("logistic", only(0), post_transform="LOGISTIC", base_values=[0.25]),
        two_classes("logistic_of_positive_weights", only(0), POSITIVE, post_transform="LOGISTIC"),
        two_classes("two_bases", only(0), base_values=[0.25, 2.0], post_transform="SOFTMAX"),
        two_classes("second_only", only(1), POSITIVE, base_values=[0.25]),
        two_classes("both", only(0, 1), base_values=[0.25], post_transform="LOGISTIC"),
        two_classes("either", any_of(0, 1), count=2),
        two_classes("either_with_two_bases", any_of(0, 1), count=2, base_values=[0.25, 0.5]),
        of_no_rows("no_rows", classifier([0, 1, 2], in_turn(3))),
        of_one_row("fixed_batch", classifier([0, 1, 2], only(0, 1, 2), modes=MODES)),
    )


def linear(classes, labels, **more):
    numbers = {"coefficients": floats(classes * WIDTH), "intercepts": floats(classes, 1)}
    return ml_node(
        "LinearClassifier", "x", "label scores", classlabels_ints=labels, **numbers, **more
    )


def svm(classes, kernel, has_probabilities=False, offset=0, **more):
    pairs, sizes = classes * (classes - 1) // 2, [2 + at for at in range(classes)]
    return ml_node(
        "SVMClassifier",
        outputs="label scores",
        classlabels_ints=[10 - at for at in range(classes)],
        vectors_per_class=sizes,
        support_vectors=[number + offset for number in floats(sum(sizes) * WIDTH)],
        coefficients=floats((classes - 1) * sum(sizes), 1),
        rho=[number / 4 for number in floats(pairs, 2)],
        prob_a=floats(pairs, 3) * has_probabilities,
        prob_b=floats(pairs, 4) * has_probabilities,
        kernel_type=kernel,
        kernel_params=[0.3, 0.5, 3.0],
        **more,
    )


def svm_regressor(**more):
    vectors = {"n_supports": 4, "support_vectors": floats(4 * WIDTH), "coefficients": floats(4)}
    return ml_node("SVMRegressor", rho=[0.1], kernel_params=[0.3, 0.5, 2.0], **vectors | more)


class TestLinearModels(Suite):
    cases = (
        ml_case("softmax", linear(3, [4, 2, 9], post_transform="SOFTMAX"), ROWS.astype(float)),
        ml_case("one_score", linear(1, [5, 7]), ROWS),
        ml_case("one_vector", linear(3, [0, 1, 2]), ROWS[0]),
        ml_case("one_logistic_score", linear(1, [5, 7], post_transform="LOGISTIC"), ROWS),
        ml_case(
            "regressor",
            ml_node("LinearRegressor", coefficients=floats(6), intercepts=[1.0, 2.0], targets=2),
            ROWS,
        ),
        ml_case("svm_of_two", svm(2, "SIGMOID"), ROWS),
        ml_case("svm_of_two_logistic", svm(2, "LINEAR", post_transform="LOGISTIC"), ROWS),
        ml_case("svm_of_four", svm(4, "POLY"), ROWS),
        ml_case("svm_probabilities_of_two", svm(2, "RBF", True), ROWS),
        ml_case("svm_probabilities_of_five", svm(5, "RBF", True), ROWS),
        ml_case("svm_far_from_the_origin", svm(3, "RBF", offset=1e4), ROWS + 1e4),
        ml_case(
            "svm_without_vectors",
            ml_node(
                "SVMClassifier",
                outputs="label scores",
                classlabels_ints=[5, 7],
                coefficients=floats(6),
                rho=[0.1],
                kernel_params=[0.0] * 3,
            ),
            ROWS,
        ),
        ml_case("svm_regressor", svm_regressor(kernel_type="POLY"), ROWS),
        ml_case("one_class", svm_regressor(kernel_type="RBF", one_class=1), ROWS),
        of_no_rows("no_rows", svm(3, "RBF", True)),
        of_one_row("fixed_batch", svm(3, "RBF", True)),
    )


INTEGERS = np.array([[1, -3, 7], [2**40, 0, 2], [-(2**63), 2**63 - 1, 1]])
SPOILED = [[1.7, NAN, -0.5], [0, 0, 0], [-1, -2, -3], [2, 1, 0]]


class TestFeatures(Suite):
    cases = (
        ml_case("scaler", ml_node("Scaler", offset=floats(3), scale=floats(3, 1)), ROWS),
        ml_case("scaler_of_integers", ml_node("Scaler", offset=[0.5], scale=[2.0]), INTEGERS),
        *(ml_case(norm, ml_node("Normalizer", norm=norm), SPOILED) for norm in ("MAX", "L1", "L2")),
        ml_case(
            "imputer",
            ml_node("Imputer", imputed_value_floats=floats(3), replaced_value_float=NAN),
            SPOILED,
        ),
        ml_case(
            "imputer_of_integers",
            ml_node("Imputer", imputed_value_int64s=[9], replaced_value_int64=1),
            INTEGERS,
        ),
        ml_case("binarizer", ml_node("Binarizer", threshold=0.1), np.nan_to_num(EDGES)),
        ml_case("one_hot", ml_node("OneHotEncoder", cats_int64s=[1, 0, -2, 1]), SPOILED),
        ml_case(
            "one_hot_of_known",
            ml_node("OneHotEncoder", cats_int64s=[7, 1, -3], zeros=0),
            INTEGERS[:1],
        ),
        ml_case(
            "near_keys",
            ml_node("LabelEncoder", keys_int64s=[2, -3, 1, 2], values_floats=floats(4)),
            INTEGERS,
        ),
        ml_case(
            "far_keys",
            ml_node("LabelEncoder", keys_int64s=[2**40, 1], values_int64s=[5, 6], default_int64=9),
            INTEGERS,
        ),
        *(
            ml_case(
                f"key_nan_in_opset_{opset}",
                ml_node("LabelEncoder", keys_floats=[NAN, 1.7, 0.0], values_int64s=[5, 6, 7]),
                SPOILED,
                opset,
            )
            for opset in (2, 4)
        ),
        ml_case(
            "keys_as_tensors",
            ml_node(
                "LabelEncoder",
                keys_tensor=tensor([1.7, 2], float),
                values_tensor=tensor([0.1, 0.2], float),
                default_tensor=tensor([0.3], float),
            ),
            np.array(SPOILED),
            opset=4,
        ),
        Case(
            "picked_and_joined",
            ml_model(
                [
                    ml_node("ArrayFeatureExtractor", "x columns", "picked"),
                    ml_node("ArrayFeatureExtractor", "labels n", "row"),
                    ml_node("FeatureVectorizer", "picked x", inputdimensions=[1, 5]),
                ],
                {"x": (np.float32, ["N", WIDTH]), "n": (np.int64, ["N", 1])},
                "y row",
                {"columns": [2, 0], "labels": [5, 7, 9]},
            ),
            [{"x": ROWS[:2], "n": np.array([[2], [0]])}],
        ),
    )
