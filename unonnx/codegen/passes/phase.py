"""Settle the phase of a spectrum where the graph leaves it to rounding noise.

Exporters spell a spectrum's angle with atan(imaginary / real). Where a part is truly zero,
onnxruntime's transform leaves noise, and the noise picks the angle. A more exact transform leaves
none, so these rewrites pick the angle that PyTorch gives, which is what the model was trained on.
"""

from unonnx.codegen.ir import ops
from unonnx.codegen.ir.dtypes import HALVES
from unonnx.codegen.ir.graph import Block, Node, Value
from unonnx.codegen.ir.naming import named
from unonnx.codegen.passes.rewriting import Replacement, Rules, made_by, rewrite

# Positive in float32, and far below the rounding error of any real spectrum.
_BARELY_POSITIVE = 1e-30


def _transform_of(value: Value) -> Node | None:
    while node := made_by(value, "index", "slice", "split", "reshape", "transpose", "cast"):
        value = node.operands[0]
    return made_by(value, "fourier")


def guard_phase(node: Node) -> Replacement:
    """An empty bin has the angle zero. As 0 / 0, its NaN would spread through the model."""
    ratio = made_by(node.operands[0], "div")
    if not ratio:
        return None
    imaginary, real = ratio.operands
    transform = _transform_of(real)
    if not transform or transform is not _transform_of(imaginary):
        return None
    is_empty = ops.equal(real, 0) & ops.equal(imaginary, 0)
    return ops.unary("atan", imaginary / ops.where(is_empty, 1, real))


def settle_half_turns(body: Block) -> None:
    """A negative real bin has the angle pi, where the test `imaginary > 0` would give -pi.

    The spectrum moves, and the test stays, so each step still agrees with the graph's own.
    """
    tested = {
        node.operands[0]
        for node in body.walk()
        if node.op == "greater" and node.operands[1].scalar == 0
    }
    ratios = (made_by(node.operands[0], "div") for node in body.walk() if node.op == "atan")
    imaginary_parts = tested & {ratio.operands[0] for ratio in ratios if ratio}
    sources = (_transform_of(part) for part in imaginary_parts if part.dtype not in HALVES)
    # Only a real signal has bins that are real whatever its values.
    transforms = {source for source in sources if source and len(source.operands) == 1}
    if transforms:
        rewrite(body, lambda node: _above_the_real_axis(node) if node in transforms else None)


def _above_the_real_axis(transform: Node) -> Value:
    spectrum = ops.like(transform, transform.inputs, transform.output.dtype)
    axis, length = transform.attrs["axis"], transform.attrs["length"]
    with ops.function("prefer_positive_pi"):
        real = named(ops.index(spectrum, -1, 0), "real")
        imaginary = named(ops.index(spectrum, -1, 1), "imaginary")
        is_half_turn = ops.equal(imaginary, 0) & ops.binary("less", real, 0)
        if not isinstance(length, int) or length.bit_count() == 1:
            # For a power of two, onnxruntime's first bin is exact too, so its angle is -pi.
            count, later_axes = real.shape[axis], real.rank - 1 - axis
            bins = ops.reshape(ops.arange(0, count), [count, *[1] * later_axes])
            is_half_turn &= ops.binary("greater", bins, 0)
        return ops.stack([real, ops.where(is_half_turn, _BARELY_POSITIVE, imaginary)], -1)


RULES: Rules = {"atan": [guard_phase]}
