"""Whether a quantised file's stored ranges still hold its activations, once its weights changed."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx

from unonnx.validation.reference import Reference
from unonnx.validation.tensors import Tensors

# The share of a tensor's elements by which more of them may be cut off than were before.
_ALLOWED_RISE = 0.02


def outgrown_ranges(before: Mapping[str, float], after: Mapping[str, float]) -> dict[str, float]:
    return {name: share for name, share in after.items() if share > before[name] + _ALLOWED_RISE}


def saturation(model: Path, reference: Reference, sets: Sequence[Tensors]) -> dict[str, float]:
    """For each activation with a stored range, the share of its codes at the range's ends."""
    proto = onnx.load(model, format="protobuf", load_external_data=False)
    stored = {tensor.name for tensor in proto.graph.initializer}
    stored |= {node.output[0] for node in proto.graph.node if node.op_type == "Constant"}
    # For each tensor of codes, its zero point.
    taps = {
        node.output[0]: zero_point
        for node in proto.graph.node
        if (zero_point := _zero_point_of(node)) in stored and not stored.issuperset(node.input)
    }
    if not taps or not sets:
        return {}
    outputs = {entry.name for entry in proto.graph.output}
    for name in dict.fromkeys([*taps, *taps.values()]).keys() - outputs:
        proto.graph.output.add(name=name)
    tapped, shares = reference.beside(proto), dict.fromkeys(taps, 0.0)
    for inputs in sets:
        values = tapped.run(inputs)
        for name, zero_point in taps.items():
            codes = values[name]
            if codes.dtype.kind in "iu" and codes.size:
                limits = np.iinfo(codes.dtype)
                # An end that stands for 0 does the work of a Relu.
                ends = [end for end in (limits.min, limits.max) if end not in values[zero_point]]
                shares[name] += float(np.isin(codes, ends).mean()) / len(sets)
    return shares


def _zero_point_of(node: onnx.NodeProto) -> str:
    """Of its result, if that is codes."""
    positions = {"QuantizeLinear": 2, "QLinearConv": 7, "QGemm": 8, "QLinearConcat": 1}
    if node.op_type in positions:
        return next(iter(node.input[positions[node.op_type] :]), "")
    return node.input[-1] if node.op_type.startswith("QLinear") else ""
