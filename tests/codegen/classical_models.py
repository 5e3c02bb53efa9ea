"""Models of the ai.onnx.ml domain, built from random trees."""

import itertools

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.codegen.harness.cases import Case

ML = "ai.onnx.ml"
MODES = [f"BRANCH_{name}" for name in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
THRESHOLDS = (-1.0, 0.0, 0.1, 0.5, 2.0)
WIDTH = 3


def ml_node(operator, inputs="x", outputs="y", **attributes):
    """Names are separated by spaces. Attributes that are None or empty lists are left out."""
    given = {
        name: value
        for name, value in attributes.items()
        if value is not None and not (isinstance(value, list) and not value)
    }
    return helper.make_node(operator, inputs.split(), outputs.split(), domain=ML, **given)


def ml_model(nodes, inputs, outputs, weights=None, opset=3):
    """`inputs` maps names to a dtype and a shape."""
    graph = helper.make_graph(
        nodes,
        "g",
        [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(np.dtype(kind)), shape
            )
            for name, (kind, shape) in inputs.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in outputs.split()],
        [numpy_helper.from_array(np.asarray(x), name) for name, x in (weights or {}).items()],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid(ML, opset)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def ml_case(name, node, x, opset=3, **more):
    """One node, on the rows `x` and on the first of them."""
    x = np.asarray(x, np.float32) if isinstance(x, list) else x
    shape = ["N", *x.shape[1:]] if x.ndim > 1 else x.shape
    model = ml_model([node], {"x": (x.dtype, shape)}, " ".join(node.output), opset=opset)
    return Case(name, model, [{"x": x}, {"x": x[:1]}][: min(x.ndim, 2)], **more)


def edge_rows(dtype=np.float32, count=300):
    """Each feature is at or beside a threshold, or isn't finite."""
    at = np.array([*THRESHOLDS, np.inf, -np.inf], dtype)
    values = np.concatenate(
        [at, np.nextafter(at, np.inf), np.nextafter(at, -np.inf), at[:2] * np.nan]
    )
    return np.random.default_rng(0).choice(values, (count, WIDTH))


def random_trees(
    prefix,
    targets,
    *,
    modes=MODES[:1],
    missing=(0,),
    thresholds=THRESHOLDS,
    weights=(-1, -0.25, 0.125, 0.5),
    count=4,
    depth=3,
    seed=0,
):
    """The attributes of a classifier's ("class") or a regressor's ("target") trees.

    `targets(random, tree)` lists what one leaf votes for.
    """
    random, nodes, votes = np.random.default_rng(seed), [], []

    def grow(tree, number, left, numbers):
        if not left or (number and random.random() < 0.2):
            nodes.append((tree, number, "LEAF", 0, 0.0, 0, 0, 0))
            votes.extend(
                (tree, number, t, float(random.choice(weights))) for t in targets(random, tree)
            )
            return
        children = next(numbers), next(numbers)
        test = (
            str(random.choice(modes)),
            int(random.integers(WIDTH)),
            float(random.choice(thresholds)),
        )
        nodes.append((tree, number, *test, *children, int(random.choice(missing))))
        for child in children:
            grow(tree, child, left - 1, numbers)

    for tree in range(count):
        grow(tree, 0, depth, itertools.count(1))
    of_nodes = "treeids nodeids modes featureids values truenodeids falsenodeids"
    names = [f"nodes_{name}" for name in (*of_nodes.split(), "missing_value_tracks_true")]
    names += [f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    columns = (*zip(*nodes, strict=True), *zip(*votes, strict=True))
    return dict(zip(names, map(list, columns), strict=True))


def only(*targets):
    return lambda random, tree: targets


def in_turn(count):
    """As boosting does."""
    return lambda random, tree: [tree % count]


def any_of(*targets):
    return lambda random, tree: [int(random.choice(targets))]


def regressor(targets=None, inputs="x", n_targets=1, attributes=None, **trees):
    made = random_trees("target", targets or only(0), **trees)
    return ml_node(
        "TreeEnsembleRegressor", inputs, n_targets=n_targets, **made | (attributes or {})
    )


def classifier(labels, targets, inputs="x", outputs="label scores", attributes=None, **trees):
    made = random_trees("class", targets, **trees) | (attributes or {})
    key = "classlabels_strings" if isinstance(labels[0], str) else "classlabels_int64s"
    return ml_node("TreeEnsembleClassifier", inputs, outputs, **made, **{key: labels})


def zip_map(labels, scores="scores", maps="maps"):
    key = "classlabels_strings" if isinstance(labels[0], str) else "classlabels_int64s"
    return ml_node("ZipMap", scores, maps, **{key: labels})


def typed(model):
    """With the types of its outputs declared, as exporters do."""
    return onnx.shape_inference.infer_shapes(model)
