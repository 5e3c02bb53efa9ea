"""Keep the phase of an empty frequency bin finite.

Exporters spell a spectrum's angle with atan(imaginary / real). Where the true value is zero,
onnxruntime's transform leaves rounding noise and so gives some angle. A more exact one gives 0 / 0,
and the NaN would spread through the rest of the model. PyTorch's own angle of zero is zero.
"""

from unonnx.codegen.ir import ops
from unonnx.codegen.ir.graph import Node, Value
from unonnx.codegen.passes.rewriting import Replacement, Rules, made_by


def _transform_of(value: Value) -> Node | None:
    while node := made_by(value, "index", "slice", "split", "reshape", "transpose", "cast"):
        value = node.operands[0]
    return made_by(value, "fourier")


def guard_phase(node: Node) -> Replacement:
    ratio = made_by(node.operands[0], "div")
    if not ratio:
        return None
    imaginary, real = ratio.operands
    transform = _transform_of(real)
    if not transform or transform is not _transform_of(imaginary):
        return None
    is_empty = ops.equal(real, 0) & ops.equal(imaginary, 0)
    return ops.unary("atan", imaginary / ops.where(is_empty, 1, real))


RULES: Rules = {"atan": [guard_phase]}
