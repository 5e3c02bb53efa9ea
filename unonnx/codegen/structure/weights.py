"""Which stored tensors belong to layers, and which of the rest are trained."""

from collections.abc import Sequence

import numpy as np

from unonnx.codegen.ir import ops
from unonnx.codegen.ir.builder import FOLD_LIMIT
from unonnx.codegen.ir.derivation import is_traceable
from unonnx.codegen.ir.dtypes import FLOATS, Array
from unonnx.codegen.ir.graph import Block, Node, Value
from unonnx.codegen.ir.ops import quantized
from unonnx.codegen.ir.ops.recurrent import GATES
from unonnx.codegen.ir.paths import path_of

_NO_GRADIENT = {"floor", "ceil", "round", "sign"}
# A gradient passes to their first operand. Scales stay as they were calibrated.
_QUANTIZING = {"quantize", "saturate", "fake_quantize", "dequantize", "dynamic_quantize"}
_QUANTIZING |= {"block_linear", "int8_linear"}
_TABLE_NAMES = ("running_mean", "running_var", "inv_freq", "_cached", "mask", ".pe")
_GRID_NAMES = ("anchors", "anchor_grid", "strides", "cos_cache", "sin_cache")
_SLOT_NAMES = ("weight", "bias", "running_mean", "running_var")
# Training never leaves this many elements, not all equal, at multiples of a half.
_FEWEST_ON_GRID = 8


def weight_slots(node: Node) -> list[Value | None]:
    """The inputs that a layer would store: all but the first, unless the node says otherwise."""
    return node.inputs[node.attrs.get("first_weight", 1) :]


def is_layer(node: Node) -> bool:
    """Whether the node has the makings of a layer. Its weights may yet be tied elsewhere."""
    if node.op not in ops.LAYERS:
        return False
    weights = [weight for weight in weight_slots(node) if weight]
    if not all(weight.is_stored for weight in weights):
        return False
    if node.op in ("linear", "embedding"):  # A fixed matrix, such as a filter bank, is a table.
        return weights[0].is_weight or weights[0].size == 1
    return bool(weights) or node.op.endswith("pool")


def fits_layer(node: Node) -> bool:
    """Whether the targets' own layer would train the node's weights, and keep their paths."""
    if not is_layer(node):
        return False
    # Such as ones that the graph fills in. Trained, they would have no place in the file.
    if node.op not in quantized.LINEAR and not all(map(_is_in_file, _trained_slots(node))):
        return False
    if node.op in GATES:
        return True
    named = [
        (path, slot)
        for weight, slot in zip(weight_slots(node), _SLOT_NAMES, strict=False)
        if weight and (path := path_of(weight))
    ]
    is_one_module = len({path.parent for path, _ in named}) <= 1
    has_slot_names = all(path.name == slot and path.parent for path, slot in named)
    return is_one_module and has_slot_names and not _counts_up(node)


def _trained_slots(layer: Node) -> list[Value]:
    slots = weight_slots(layer)[: 2 if layer.op == "batch_norm" else None]
    return [weight for weight in slots if weight]


def _is_in_file(value: Value) -> bool:
    return value.constant is not None and is_traceable(value.constant.load)


def _counts_up(layer: Node) -> bool:
    """A projection on 0, 1, 2... takes the mean of a distribution, and isn't trained."""
    if layer.op not in ("conv", "linear") or len(layer.operands) != 2:
        return False
    weight = layer.operands[1]
    assert weight.constant
    size = weight.size
    if not isinstance(size, int) or size not in weight.shape or not 4 <= size <= FOLD_LIMIT:
        return False
    return np.array_equal(weight.constant.load().ravel(), np.arange(size))


def has_path(node: Node) -> bool:
    """Whether the node, or one inside it, reads a weight whose key is settled."""
    return any(path_of(value) for inner in node.walk() for value in inner.operands)


def layer_key(node: Node) -> tuple[object, ...]:
    """Equal for the nodes that run one and the same layer."""
    return (node.op, *weight_slots(node), *node.attrs.values())


def weights_of(node: Node) -> tuple[Value, ...]:
    """The weights that a node reads, leaving aside its nested nodes."""
    if is_layer(node):
        return tuple(weight for weight in weight_slots(node) if weight)
    return tuple(value for value in node.operands if value.is_weight)


def holds_state(node: Node) -> bool:
    """Whether the node, or one inside it, gives its module a field of the model's own."""
    return any(is_layer(inner) or weights_of(inner) for inner in node.walk())


def gradient_reach(outputs: Sequence[Value]) -> set[Value]:
    """The values that a gradient from these reaches."""
    reached: set[Value] = set()
    pending = list(outputs)
    while pending:
        value = pending.pop()
        if value in reached or value.dtype not in FLOATS:
            continue
        reached.add(value)
        if (node := value.producer) and node.op not in _NO_GRADIENT:
            operands = node.operands[:3] if node.op == "batch_norm" else node.operands
            if node.op in _QUANTIZING:
                is_frozen = node.op == "dequantize" and operands[0].is_stored
                operands = [] if is_frozen or value is not node.output else operands[:1]
            elif node.origin.operator.startswith("QLinear"):  # What it stores is a scale.
                operands = [operand for operand in operands if not operand.is_stored]
            pending += [*operands, *(out for block in node.blocks for out in block.outputs)]
    return reached


def trainable_weights(body: Block) -> set[Value]:
    """The parameters. Each can go back into the file."""
    return set(filter(_is_in_file, reached_weights(body)))


def reached_weights(body: Block) -> set[Value]:
    """Weights that a gradient from the outputs reaches, and that don't look like fixed tables."""
    reached = gradient_reach(body.outputs)
    layers = (v.producer for v in reached if v.producer and is_layer(v.producer))
    in_layers = {weight for node in layers if not _counts_up(node) for weight in weights_of(node)}
    stored = {value for value in reached if value.is_stored}
    stored -= {v for v in stored if v.constant and v.constant.name.endswith("inv_freq")}
    # A norm that is written as a function has parameters wherever a layer would have.
    norms = (node for node in body.walk() if node.op == "layer_norm" and is_layer(node))
    stored.update(weight for node in norms if not fits_layer(node) for weight in weights_of(node))
    return {v for v in stored if v in in_layers or (v.is_weight and not _is_table(v))}


def _is_table(value: Value) -> bool:
    assert value.constant
    if value.constant.name.endswith(_TABLE_NAMES + _GRID_NAMES):
        return True
    array = value.constant.load()
    if not array.size:
        return True
    with np.errstate(invalid="ignore"):
        least, most = float(array.min()), float(array.max())
    if not -1e4 < least <= most < 1e4:  # Additive masks, infinities and NaN.
        return True
    is_varied = least < most and array.size >= _FEWEST_ON_GRID
    is_mask = value.rank > 1 and (least, most) == (0, 1)
    return (is_varied or is_mask) and all(map(_is_on_grid, (array.flat[:64], array)))


def _is_on_grid(array: Array) -> bool:
    doubled = array.astype(np.float32) * 2
    return bool((doubled == doubled.round()).all())
