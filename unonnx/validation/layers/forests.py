"""What rounding may and may not excuse in a forest."""

import numpy as np
import onnx
from onnx import numpy_helper

from unonnx.validation.classical.paths import FORESTS
from unonnx.validation.layers.flat_graph import Part
from unonnx.validation.noise import nudged
from unonnx.validation.tensors import Array

_COMPARING = frozenset({*FORESTS, "Binarizer", "Imputer", "LabelEncoder", "OneHotEncoder"})
# Their results are the same to the last bit wherever they run.
_EXACT = _COMPARING - set(FORESTS) | frozenset(
    {"ArrayFeatureExtractor", "Cast", "Concat", "FeatureVectorizer", "Flatten", "Gather"}
    | {"Identity", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"}
)
# Of a weight's size: what adding up a few thousand votes in another order can change.
_TILT = 1e-5
_MOST_TILTS = 16


def compared_inputs(part: Part) -> set[str]:
    """Those that meet thresholds as they are, so that both sides must take the same branches."""
    names: set[str] = set()
    for node in reversed([each.proto for each in part.nodes]):
        if node.op_type in _COMPARING or (node.op_type in _EXACT and names & set(node.output)):
            names.update(node.input)
    return names & part.inputs.keys()


def tilt_count(node: onnx.NodeProto) -> int:
    labels = (len(a.ints) for a in node.attribute if a.name == "classlabels_int64s")
    return min(max(labels, default=0), _MOST_TILTS)


def tilt(node: onnx.NodeProto, favoured: int) -> None:
    """Change a classifier's weights by a rounding error, so that one class wins its ties.

    Round weights stay. Their sums are exact in any order, and a wrong rule for ties still shows.
    """
    given = {attribute.name: attribute for attribute in node.attribute}
    signs = np.where(np.array(given["class_ids"].ints) % _MOST_TILTS == favoured, 1, -1)

    def tilted(weights: Array) -> Array:
        is_round = nudged(weights, seed=0, sign=1) == weights
        moved = weights + _TILT * signs * np.abs(weights)
        return np.where(is_round, weights, moved).astype(weights.dtype)

    if stored := given.get("class_weights_as_tensor"):
        stored.t.CopyFrom(numpy_helper.from_array(tilted(numpy_helper.to_array(stored.t))))
    else:
        listed = given["class_weights"].floats
        listed[:] = tilted(np.array(listed, np.float32)).tolist()
