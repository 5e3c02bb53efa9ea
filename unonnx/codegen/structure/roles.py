"""What to call values."""

import re
from typing import NamedTuple

from unonnx.codegen.ir.dtypes import BOOL, FLOATS
from unonnx.codegen.ir.graph import Block, Model, Node, Value
from unonnx.codegen.ir.naming import RoleName
from unonnx.codegen.passes.rewriting import made_by

_LAYOUT = {"reshape", "transpose", "expand", "cast", "slice", "index", "flip", "wrap_indices"}
# What exporters call an output that the model doesn't name.
_MADE_UP = re.compile(r"\d+|onnx::.*|/.*|[a-z_]+[._]\d+")
# A value that waits for this many steps before it is joined to others is a skip connection.
_FAR = 4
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
    "suppress_overlaps": "selected",
    "frames": "frames",
    "fourier": "spectrum",
    "interpolate": "resized",
    "grid_sample": "samples",
    "quantize": "codes",
    "saturate": "codes",
    "integer_matmul": "sums",
    "integer_conv": "sums",
}


class Role(NamedTuple):
    """A name that says what a value is for. One that `stays` is worth a line of its own."""

    name: str
    stays: bool = False


def find_roles(model: Model) -> dict[Value, Role]:
    roles: dict[Value, Role] = {}
    for port, value in model.input_values():
        roles.setdefault(value, Role(port.name))
    for port, value in model.output_values():
        if not _MADE_UP.fullmatch(port.name):
            roles.setdefault(value, Role(port.name))
    for node in model.body.walk():
        if node.op == "dynamic_quantize":
            for value, name in zip(node.outputs, ("codes", "scale", "zero_point"), strict=True):
                roles.setdefault(value, Role(name))
        if node.op in _LAYOUT and (hint := hint_for(node.output)) in ("cos", "sin"):
            for value in (node.operands[0], node.output):
                roles.setdefault(value, Role(hint))
        if node.op in _LAYOUT and node.output.dtype in FLOATS and _is_mask(node.output):
            roles.setdefault(node.output, Role("mask"))
        if node.op == "wrap_indices" and (role := roles.get(node.operands[0])):
            roles.setdefault(node.output, Role(role.name, stays=True))
        for value in node.outputs:
            if isinstance(value.name, RoleName):
                roles.setdefault(value, Role(value.name))
        if node.op == "attention":
            for operand, name in zip(node.inputs, ("query", "key", "value", "mask"), strict=False):
                if operand:
                    if made_by(operand, "if"):  # One name, so that a branch can leave it as it is.
                        roles.pop(operand, None)
                    roles.setdefault(operand, Role(name, stays=True))
                    _name_earlier_forms(operand, name, roles)
    return roles


def _name_earlier_forms(value: Value, name: str, roles: dict[Value, Role], depth: int = 10) -> None:
    """A query is one before it is reshaped or rotated, too, and a key before it joins the cache."""
    node = value.producer
    if not node or not depth or node.op == "index":
        return
    if node.op == "if":
        for block in node.blocks:
            _name_form(block.outputs[node.outputs.index(value)], name, roles, depth - 1)
        return
    if node.op in (*_LAYOUT, "concat", "cut_to"):
        earlier = node.operands[-1 if node.op == "concat" else 0]
    elif node.op in ("add", "mul") and name in ("query", "key") and _is_rotation(node):
        earlier = node.operands[0]
    else:
        return
    _name_form(earlier, name, roles, depth - 1)


def _name_form(value: Value, name: str, roles: dict[Value, Role], depth: int) -> None:
    if not value.is_free and value not in roles:
        roles[value] = Role(name)
        _name_earlier_forms(value, name, roles, depth)


def _is_mask(value: Value) -> bool:
    while value.dtype != BOOL and value.producer and value.producer.op in _LAYOUT:
        value = value.producer.operands[0]
    return value.dtype == BOOL


def _is_rotation(node: Node) -> bool:
    """x * cos, or a sum that starts with it."""
    product = node.operands[0].producer if node.op == "add" else node
    return bool(product and product.op == "mul" and hint_for(product.operands[1]) == "cos")


def names_by_use(block: Block) -> dict[Value, list[str]]:
    """Names that values get from what reads them: a layer of the block, or a skip connection."""
    names: dict[Value, list[str]] = {}
    made_at = {value: at for at, node in enumerate(block.nodes) for value in node.outputs}
    from_layers = {v for n in block.nodes if n.op in ("call", "repeat", "relu") for v in n.outputs}
    for at, node in enumerate(block.nodes):
        name = node.origin.scope.name
        is_named_layer = node.op in ("linear", "conv") and name.replace("_", "").isalpha()
        for value in node.operands:
            if value.dtype not in FLOATS or value.is_list or value.is_free:
                continue
            if is_named_layer and value in block.inputs:
                names.setdefault(value, []).append(f"{name.removesuffix('_proj')}_input")
            elif (
                node.op == "concat" and value in from_layers and at - made_at.get(value, at) > _FAR
            ):
                names.setdefault(value, []).append("skip")
    return names


def hint_for(value: Value) -> str:
    """A name for when the usual one is taken."""
    node: Node | None = value.producer
    for _ in range(8):
        if node is None or node.op not in _LAYOUT:
            break
        node = node.operands[0].producer
    if value.is_list:
        return "items"
    if node and node.op == "dequantize" and node.operands[0].is_stored:
        return "weight"
    if node and node.op in _HINTS:
        return _HINTS[node.op]
    return "mask" if value.dtype == BOOL else "hidden" if value.dtype in FLOATS else "indices"
