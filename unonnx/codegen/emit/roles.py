"""What to call values."""

from unonnx.codegen.ir.dtypes import BOOL, FLOATS
from unonnx.codegen.ir.graph import Model, Node, Value

_LAYOUT = {"reshape", "transpose", "expand", "cast", "slice", "index", "flip", "wrap_indices"}
_HINTS = {
    "arange": "positions",
    "argmax": "best",
    "argmin": "best",
    "argsort": "order",
    "concat": "joined",
    "cos": "cos",
    "make_list": "items",
    "mean": "mean",
    "nonzero": "found",
    "pad": "padded",
    "random": "noise",
    "reduce_max": "highest",
    "reduce_min": "lowest",
    "sigmoid": "gate",
    "hard_sigmoid": "gate",
    "sin": "sin",
    "softmax": "weights",
    "split": "part",
    "sum": "total",
}


def find_roles(model: Model) -> dict[Value, str]:
    """Names that say what a value is for."""
    roles: dict[Value, str] = {}
    for node in model.body.walk():
        if node.op == "attention":
            for value, role in zip(node.inputs, ("query", "key", "value", "mask"), strict=True):
                if value:
                    roles.setdefault(value, role)
    roles.update(zip(model.body.outputs, model.output_names, strict=True))
    roles.update(zip(model.body.inputs, model.input_names, strict=True))
    return roles


def hint_for(value: Value) -> str:
    """A name for when the usual one is taken."""
    node: Node | None = value.producer
    for _ in range(8):
        if node is None or node.op not in _LAYOUT:
            break
        node = node.operands[0].producer
    if value.is_list:
        return "items"
    if node and node.op in _HINTS:
        return _HINTS[node.op]
    return "mask" if value.dtype == BOOL else "hidden" if value.dtype in FLOATS else "indices"
