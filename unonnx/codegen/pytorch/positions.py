"""Find the arithmetic on positions, which 16 bits can't hold: bfloat16 has no 257."""

from collections.abc import Set
from dataclasses import replace
from enum import IntEnum

from unonnx.codegen.ir import dims
from unonnx.codegen.ir.dtypes import BOOL, FLOAT32, FLOATS, is_pinned
from unonnx.codegen.ir.graph import Block, Node, Value
from unonnx.codegen.ir.paths import path_of

LAYOUT = {"concat", "expand", "flip", "index", "reshape", "slice", "split", "stack", "subscript"}
LAYOUT |= {"tile", "transpose"}
_WAVES = ("sin", "cos")
# Where a small error in a position becomes a large one.
_SENSITIVE = {*_WAVES, "tan", "floor", "ceil", "round", "mod", "fmod", "log", "log1p", "exp", "pow"}
_SENSITIVE |= {"cumsum", "div", "less", "less_equal", "greater", "greater_equal"}
_OPAQUE = ("custom", "dequantize", "fake_quantize", "block_linear", "int8_linear", "random")
# A number from here on hides something, and has to follow the type of what it hides.
_MASKING = 65504


class _Source(IntEnum):
    """The last of these that went into a value."""

    CONSTANTS = 0
    COUNTS = 1
    INPUTS = 2
    WEIGHTS = 3


def position_arithmetic(body: Block, trainable: Set[Value]) -> set[Node]:
    nodes = list(body.walk())
    rates = {node: _frequencies(node) for node in nodes if node.op in _WAVES}
    frequencies = set(rates.values())
    sources = dict.fromkeys(body.inputs, _Source.INPUTS)

    def source(value: Value) -> _Source:
        if value.dtype not in FLOATS or value.sizes is not None:
            return _Source.COUNTS
        if not value.is_free:
            return sources.get(value, _Source.WEIGHTS)
        is_learned = value in trainable and value not in frequencies
        return _Source.WEIGHTS if is_learned or _is_masking(value.scalar) else _Source.CONSTANTS

    pending = []
    for node in nodes:
        found = max(map(source, node.operands), default=_Source.COUNTS)
        if _is_opaque(node):
            found = _Source.WEIGHTS
        sources.update(dict.fromkeys(node.outputs, found))
        # A float input may be a position too, such as a diffusion model's time step.
        if found < _Source.WEIGHTS and (rate := rates.get(node)):
            _freeze(rate)
            pending.append(node)
        elif found == _Source.COUNTS and _is_sensitive(node):
            pending.append(node)
    chosen: set[Node] = set()
    while pending:
        if (node := pending.pop()) not in chosen:
            chosen.add(node)
            pending += [x.producer for x in node.operands if x.dtype == FLOAT32 and x.producer]
    return chosen


def _is_masking(number: object) -> bool:
    return isinstance(number, float) and number <= -_MASKING


def _is_opaque(node: Node) -> bool:
    values = (*node.operands, *node.outputs)
    if node.blocks or node.op in _OPAQUE or any(x.is_list or is_pinned(x.dtype) for x in values):
        return True
    is_pixels = node.op == "cast" and node.operands[0].dtype.name in ("int8", "uint8")
    return is_pixels or _is_masking(node.attrs.get("value"))


def _is_sensitive(node: Node) -> bool:
    if not any(x.dtype == FLOAT32 for x in node.operands):
        return False
    if node.op == "cast":
        return node.output.dtype not in (*FLOATS, BOOL)
    is_distance = node.op in ("sub", "equal") and not any(x.is_free for x in node.operands)
    return is_distance or node.op in _SENSITIVE


def _unmoved(value: Value) -> Value:
    while value.producer and value.producer.op in LAYOUT:
        value = value.producer.operands[0]
    return value


def _frequencies(wave: Node) -> Value | None:
    """The stored vector that the angle of a sine or cosine is a multiple of."""
    product = _unmoved(wave.operands[0]).producer
    if not product or product.op not in ("mul", "div", "matmul", "linear", "einsum"):
        return None
    for value in map(_unmoved, product.operands):
        is_vector = value.size in value.shape and dims.less(1, value.size) == 1
        if value.is_stored and is_vector:
            return value
    return None


def _freeze(frequencies: Value) -> None:
    """An exporter's folded table looks like a weight, but for its name."""
    stored = frequencies.constant
    if stored and stored.is_weight and not path_of(frequencies):
        frequencies.constant = replace(stored, is_weight=False)
