"""What torch's 4-bit kernel makes of a MatMulNBits, so that the reference can round alike."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from unonnx.validation.compare import rms
from unonnx.validation.tensors import Array

# Sums taken in another order fall on the other side of a tie at about one element in 10,000.
_MOST_TIE_SHARE = 0.01
# The gap between neighbouring bfloat16 numbers, at most, over their size.
_STEP = 2**-7
_BIAS_MARGIN = 4


def in_bfloat16(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    """The input, the scales and the product are rounded. Zero points and the bias are not."""
    x, weight, scales, zero_points, _, bias = [*node.input, "", "", ""][:6]
    nodes: list[onnx.NodeProto] = []

    def add(operator: str, *operands: str, **settings: Any) -> str:
        result = f"{node.output[0]} step {len(nodes)}"
        nodes.append(helper.make_node(operator, operands, [result], **settings))
        return result

    def product(*operands: str) -> str:
        result = add(node.op_type, *operands)
        nodes[-1].domain = node.domain
        nodes[-1].attribute.extend(node.attribute)
        return result

    def rounded(name: str) -> str:
        return add("Cast", add("Cast", name, to=TensorProto.BFLOAT16), to=TensorProto.FLOAT)

    y = rounded(product(rounded(x), weight, rounded(scales)))
    if zero_points:
        shift = add("Sub", product(x, weight, scales, zero_points), product(x, weight, scales))
        y = add("Add", y, shift)
    if bias:
        add("Add", y, bias)
    nodes[-1].output[0] = node.output[0]
    return nodes


def with_ties_of(actual: Array, rounded: Array) -> Array:
    """`rounded`, but for a few elements that `actual` has at the next bfloat16 number."""
    with np.errstate(invalid="ignore"):
        error = np.abs(actual - rounded).ravel()
        # A bias may leave an element smaller than the product that was rounded.
        sizes = np.abs(rounded).ravel() + _BIAS_MARGIN * rms(rounded[np.isfinite(rounded)])
        near = np.flatnonzero(error <= _STEP * sizes)
    count = max(1, int(_MOST_TIE_SHARE * error.size))
    ties = near[np.argsort(error[near])[-count:]]
    result = rounded.copy()
    result.flat[ties] = actual.flat[ties]
    return result
