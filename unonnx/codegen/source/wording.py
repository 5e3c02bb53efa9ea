"""What else a variable may be called when its usual name is taken."""

from collections.abc import Iterator

from unonnx.codegen.ir import dims
from unonnx.codegen.ir.dtypes import BOOL, FLOATS
from unonnx.codegen.ir.graph import Node, Value
from unonnx.codegen.ir.ops import LAYERS

_LAYOUT = {"reshape", "transpose", "expand", "cast"}
# What each operator makes.
_RESULTS = {
    "abs": "magnitude",
    "add": "summed",
    "and": "combined",
    "attention": "context",
    "avg_pool": "pooled",
    "batch_norm": "normed",
    "clip": "clamped",
    "concat": "merged",
    "conv": "features",
    "conv_transpose": "upsampled",
    "cumsum": "running_sum",
    "div": "ratio",
    "embedding": "embedded",
    "equal": "is_equal",
    "exp": "exponential",
    "full": "filled",
    "gelu": "activated",
    "greater": "is_above",
    "greater_equal": "is_at_least",
    "group_norm": "normed",
    "index": "picked",
    "layer_norm": "normed",
    "less": "is_below",
    "less_equal": "is_at_most",
    "linear": "projected",
    "log": "logarithm",
    "matmul": "product",
    "max_pool": "pooled",
    "maximum": "larger",
    "minimum": "smaller",
    "mod": "remainder",
    "mul": "scaled",
    "neg": "negated",
    "normalize": "normalized",
    "not": "inverted",
    "or": "combined",
    "pow": "power",
    "relu": "activated",
    "rms_norm": "normed",
    "silu": "activated",
    "slice": "section",
    "sqrt": "root",
    "sub": "difference",
    "take": "gathered",
    "where": "chosen",
}
_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth")


def other_names(value: Value | None, usual: str) -> Iterator[str]:
    """By how the value was made, best first."""
    if value is None:
        return
    node, made = value.producer, value
    while node and node.op in _LAYOUT and node.operands[0].producer:
        made = node.operands[0]
        node = made.producer
    if value.is_list or node is None:
        return
    if node.op == "arange":
        yield from _axis_names(value, usual)
    elif len(node.outputs) > 1 and node.outputs.index(made) < len(_ORDINALS):
        yield f"{_ORDINALS[node.outputs.index(made)]}_{usual}"
    elif made.dtype == BOOL and value.dtype in FLOATS:
        yield "float_mask"
    elif node.op == "div" and value.dtype not in FLOATS:
        yield "quotient"
    elif word := _RESULTS.get(node.op):
        is_plain = usual in ("hidden", "indices", "residual") or word.startswith("is_")
        yield from [word] if is_plain else []
        yield from _after_layer(node, word) if node.op in LAYERS else ()
        if not word.startswith("is_"):
            yield f"{word}_{usual}" if word.endswith("ed") else f"{usual}_{word}"
    if value.dtype == BOOL and usual != "mask":
        yield "mask"


def _axis_names(positions: Value, usual: str) -> Iterator[str]:
    """Positions that are spread along one of the last two axes count rows or columns."""
    long = [axis - positions.rank for axis, size in enumerate(positions.shape) if size != 1]
    if positions.rank > 1 and long in ([-1], [-2]):
        yield "columns" if long == [-1] else "rows"
    atoms = filter(None, map(dims.as_atom, positions.shape))
    labels = (atom.label.removesuffix("_length") for atom in atoms)
    yield from (f"{label}_{usual}" for label in labels if label.replace("_", "").isalpha())


def _after_layer(node: Node, word: str) -> Iterator[str]:
    """By the layer that made it."""
    names = [part for part in node.origin.scope.labels() if part.replace("_", "").isalpha()]
    yield from (f"{name}_{word}" for name in names[-1:])
